"""A holder's memory is reported only where it is certain."""

import pytest

from otel_dra.model.readings import GpuReading, Process
from tests.support.ledger import Books, board, claim, pod, process, running

A, B = pod("a", claim("c", "gpu-0")), pod("b", claim("c", "gpu-0"))
DEVICE_MEMORY = 500


def memory(holders, *processes):
    books = Books([GpuReading(board(0), 0.0, None, DEVICE_MEMORY, processes)], pods=holders).step(
        containers=running("a", "b", "other")
    )
    return [books.gauge("memory.usage", name) for name in ("a", "b", "other")]


@pytest.mark.parametrize(
    ("unplaced", "of_b"),
    [(Process(memory=7), None), (Process(memory=None), None), (Process(memory=0), 0)],
    ids=["running", "of unknown size", "ended"],
)
def test_a_holder_with_no_process_has_no_memory_unless_an_unplaced_one_may_be_its_own(unplaced, of_b):
    assert memory([A, B], process("a"), Process(memory=0), unplaced) == [100, of_b, None]


def test_a_sole_holder_has_the_memory_of_unplaced_processes_too():
    assert memory([A], process("a"), Process(memory=7), process("other", memory=3)) == [107, None, 3]


def test_a_sole_holder_whose_processes_have_no_sizes_has_the_devices_memory():
    assert memory([A], process("a", memory=None), process("a"), Process()) == [DEVICE_MEMORY, None, None]


def test_the_devices_memory_is_not_a_holders_while_another_container_uses_some():
    assert memory([A], process("a", memory=None), process("other")) == [None, None, 100]


def test_the_devices_memory_is_not_that_of_one_of_several_holders():
    assert memory([A, B], process("a", memory=None)) == [None, 0, None]
