"""An interval in which a GPU's holders come or go, where only its two ends were seen."""

import pytest

from otel_dra.model.readings import GpuReading
from tests.support.ledger import EPOCH, Books, board, claim, pod, process, running

A, B, C = (pod(name, claim("shared", "gpu-0")) for name in "abc")
RESERVED = "dra.usage.gpu.reserved_time"


def gpu(busy, *processes):
    return [GpuReading(board(0), busy, processes=processes)]


def held_by(*pods):
    return Books(pods=pods, containers=running(*(each.name for each in pods)))


def b_takes_over(books, second, reading):
    return books.step(pods=[B], containers=running("b", started=second, ended=["a"]), gpus=reading)


def ended_at(books):
    (end,) = (event for event in books.events if event.name == "dra.allocation.end")
    return (end.time - EPOCH) / 1e9


def test_with_no_process_data_two_holders_in_turn_are_busy_by_the_length_of_their_turns():
    books = b_takes_over(held_by(A), 4, gpu(0.5))
    assert books.booked() == {("a", "busy"): 2, ("a", "idle"): 2, ("b", "busy"): 3, ("b", "idle"): 3}


def test_with_no_process_data_a_handover_beside_a_third_holder_makes_no_one_busy():
    books = held_by(A, C).step(pods=[B, C], containers=running("b", "c", started=5), gpus=gpu(0.6))
    assert books.booked(dra_usage_state="busy") == {(None, "busy"): 6}


def test_with_no_reading_a_holder_still_makes_way_for_the_next():
    assert b_takes_over(held_by(A), 1, gpu(None)).booked() == {("a", "unknown"): 1, ("b", "unknown"): 9}


def test_a_holder_stays_for_as_long_as_it_worked_though_the_next_has_started():
    assert ended_at(b_takes_over(held_by(A), 2, gpu(0.4, process("a", 0.4)))) == 4


def test_between_two_holders_the_gpu_is_free_and_each_is_idle_for_the_rest_of_its_own_stay():
    books = b_takes_over(held_by(A), 8, gpu(0.3, process("a", 0.2), process("b", 0.1)))
    assert books.booked() == {
        ("a", "busy"): 2,
        ("a", "idle"): 3,
        (None, "free"): 3,
        ("b", "busy"): 1,
        ("b", "idle"): 1,
    }


@pytest.mark.parametrize(
    ("busy", "expected"),
    [
        (
            0.2,
            {("a", "busy"): 1, ("b", "busy"): 1, ("a", "idle"): 1.5, ("b", "idle"): 1.5, (None, "free"): 5},
        ),
        (0.8, {("a", "busy"): 4, ("b", "busy"): 4, (None, "free"): 2}),
    ],
)
def test_holders_that_leave_together_share_what_their_work_left_of_half_the_interval(busy, expected):
    books = held_by(A, B).step(pods=[], gpus=gpu(busy, process("a", 0.1), process("b", 0.1)))
    assert books.booked() == expected


@pytest.mark.parametrize(
    ("pace", "last", "end"),
    [(0.2, 0.05, 12.5), (0.19, 0.05, 15), (0.25, 0.5, 20)],
    ids=["at its pace", "in the middle if it was under 20% busy", "no later than it was found gone"],
)
def test_a_holder_leaves_when_its_last_busy_time_runs_out(pace, last, end):
    books = held_by(A).step(gpus=gpu(pace)).step(pods=[], gpus=gpu(last))
    assert (ended_at(books), books.booked(RESERVED)) == (end, {(None, None): end})


@pytest.mark.parametrize(("started", "held"), [(9.5, {("a", "idle"): 0.5}), (12, {})])
def test_a_holder_pays_from_its_containers_start_however_late(started, held):
    assert Books().step(pods=[A], containers=running("a", started=started)).booked(k8s_pod_name="a") == held


def test_beside_a_holder_that_stays_one_that_leaves_reserves_no_more_than_the_interval():
    books = held_by(A, B).step(gpus=gpu(0.25, process("a", 0.25)))
    books.step(pods=[B], gpus=gpu(0.5, process("a", 0.5)))
    assert (ended_at(books), books.logged("end")[0]["dra.allocation.gpu.reserved_time"]) == (20, 10)


def test_the_end_follows_the_busy_time_on_each_of_a_nodes_gpus():
    def both(first, second):
        return [GpuReading(board(0), first), GpuReading(board(1), second)]

    books = Books(both(0.5, 0.5), pods=[A, pod("b", claim("own", "gpu-1"))]).step()
    ends = books.step(pods=[], gpus=both(0.125, 0.375)).logged("end")
    assert [end["dra.allocation.end_time"] - EPOCH / 1e9 for end in ends] == [12.5, 17.5]
