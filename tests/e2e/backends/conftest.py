import pytest

from tests.e2e.backends import story
from tests.e2e.backends.replay import ROUTES


@pytest.fixture(scope="session")
def recordings(tmp_path_factory):
    with story.recorded(tmp_path_factory.mktemp("story")) as recordings:
        yield recordings


@pytest.fixture(params=ROUTES)
def recording(request, recordings):
    return recordings[request.param]
