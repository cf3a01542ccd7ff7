"""A MIG instance that comes or goes weighs its slices only while it exists."""

import pytest

from otel_dra.model.readings import GpuReading
from tests.support.ledger import EPOCH, Books, board, instance, pod, running

BOARD = GpuReading(board(0, mig_mode=True, slices=7))
PARTITIONED = [BOARD, GpuReading(instance(0, 1, 2))]
A = pod("a", resources={"x/y": ("MIG-0-1",)})


def on(books, device):
    return books.booked(hw_id=device)


@pytest.mark.parametrize(("before", "after"), [([BOARD], PARTITIONED), (PARTITIONED, [BOARD])])
def test_with_no_holder_it_comes_or_goes_in_the_middle_of_the_interval(before, after):
    books = Books(before).step(14, gpus=after)
    assert (on(books, "MIG-0-1"), on(books, "GPU-0")) == ({(None, "free"): 2}, {(None, "free"): 12})


def test_it_comes_with_its_holder():
    books = Books([BOARD]).step(14, gpus=PARTITIONED, pods=[A], containers=running("a", started=10.5))
    assert (on(books, "MIG-0-1"), on(books, "GPU-0")) == ({("a", "unknown"): 1}, {(None, "free"): 13})
    assert books.booked("dra.usage.gpu.reserved_time") == {(None, None): 1}


def test_it_goes_with_its_holder():
    books = Books(PARTITIONED, pods=[A]).step(14, gpus=[BOARD], pods=[])
    assert (on(books, "MIG-0-1"), on(books, "GPU-0")) == ({("a", "unknown"): 2}, {(None, "free"): 12})
    assert books.logged("end")[0]["dra.allocation.end_time"] == EPOCH / 1e9 + 7


def test_one_that_was_there_before_its_holder_is_free_until_the_holder_comes():
    books = Books(PARTITIONED).step(14, pods=[A], containers=running("a", started=10.5))
    assert on(books, "MIG-0-1") == {("a", "unknown"): 1, (None, "free"): 3}


def test_one_that_is_held_before_and_after_a_downtime_was_there_throughout():
    assert on(Books(PARTITIONED, pods=[A]).restart().step(14), "MIG-0-1") == {("a", "unknown"): 4}
