import itertools

import pytest

from tests.support.nvml import Bench


@pytest.fixture
def bench(tmp_path):
    """Makes a receiver on a scenario, given as its top-level keys."""
    made, numbers = [], itertools.count()

    def make(settings=None, **scenario):
        made.append(Bench(tmp_path / str(next(numbers)), scenario, **(settings or {})))
        return made[-1]

    yield make
    for one in made:
        one.close()
