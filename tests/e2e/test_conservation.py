"""The seeds that the quick tests have no time for."""

import pytest

from tests.support.bill import disk  # noqa: F401
from tests.support.ordeal import check_one_run


@pytest.mark.parametrize("seed", range(2, 22))
def test_every_second_that_the_node_was_up_is_billed_once(seed, tmp_path, disk, monkeypatch):  # noqa: F811
    check_one_run(seed, tmp_path / "storage", disk, monkeypatch)
