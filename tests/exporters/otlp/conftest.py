import pytest

from tests.support.delivery import push, sink  # noqa: F401


@pytest.fixture(params=["grpc", "http"])
def protocol(request):
    return request.param
