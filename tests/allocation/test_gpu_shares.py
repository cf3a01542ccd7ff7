"""Who pays for a GPU that has several holders or users, and who is called idle."""

import pytest

from otel_dra.model.readings import GpuReading, Process
from otel_dra.node.api.view import SliceDevice
from tests.support.ledger import Books, api, board, claim, instance, pod, process, result, running

A, B = (pod(name, claim("shared", "gpu-0")) for name in "ab")
UNPLACED = Process(utilization=0.1)
STRANGER = process("nameless", 0.2)


def gpu(busy, *processes):
    return [GpuReading(board(0), busy, processes=processes)]


def held_by(*pods):
    return Books(pods=pods, containers=running(*(each.name for each in pods)))


def test_no_more_than_the_interval_is_busy():
    assert held_by(A).step(gpus=gpu(1.5)).booked() == {("a", "busy"): 10}


def test_the_only_holder_with_processes_gets_the_busy_time_where_they_have_no_utilization():
    books = held_by(A, B).step(gpus=gpu(0.6, process("a"), process("a")))
    assert books.booked() == {("a", "busy"): 6, ("a", "idle"): 2, ("b", "idle"): 2}


def test_a_process_with_no_utilization_gets_nothing_beside_one_that_has_some():
    books = held_by(A, B).step(gpus=gpu(0.6, process("a", 0.3), process("b")))
    assert books.booked() == {("a", "busy"): 6, ("a", "idle"): 2, ("b", "idle"): 2}


def test_a_sole_holder_pays_for_unplaced_processes_but_not_for_another_containers():
    books = held_by(A).step(gpus=gpu(0.8, process("a", 0.1), STRANGER, UNPLACED))
    assert books.booked() == {("a", "busy"): 4, (None, "busy"): 4, ("a", "idle"): 2}


def test_of_several_holders_none_pays_for_unplaced_processes_or_is_called_idle_beside_them():
    books = held_by(A, B).step(gpus=gpu(0.8, process("a", 0.1), STRANGER, UNPLACED))
    assert books.booked() == {("a", "busy"): 2, (None, "busy"): 6, ("a", "idle"): 1, ("b", "idle"): 1}
    assert (books.gauge("utilization", "b"), books.gauge("idle_duration", "b")) == (None, None)


def test_a_holder_is_idle_while_only_another_container_works():
    books = held_by(A).step(gpus=gpu(0.2, STRANGER))
    assert (books.gauge("utilization", "a"), books.gauge("idle_duration", "a")) == (0, 10)


@pytest.mark.parametrize(("busy", "idle_for"), [(0.05, 0), (0.049, 10)])
def test_a_holder_is_idle_only_below_the_threshold(busy, idle_for):
    assert held_by(A).step(gpus=gpu(busy)).gauge("idle_duration", "a") == idle_for


@pytest.mark.parametrize(
    "reading",
    [gpu(0.05), gpu(0.06, process("a", 0.1), UNPLACED)],
    ids=["by itself", "with the holder's own"],
)
def test_unowned_work_that_reaches_the_threshold_restarts_the_idle_duration(reading):
    books = held_by(A, B).step()
    assert books.step(gpus=reading).gauge("idle_duration", "a") is None
    assert books.step(gpus=gpu(0.0)).gauge("idle_duration", "a") == 10


def test_a_newcomers_idleness_is_judged_by_the_time_that_it_was_there():
    both = {"pods": [A, B], "containers": running("a", "b", started=8)}
    assert held_by(A).step(gpus=gpu(0.02, process("b", 0.02)), **both).gauge("idle_duration", "b") == 0
    unowned = held_by(A).step(gpus=gpu(0.02), **both)
    assert [unowned.gauge("idle_duration", name) for name in "ab"] == [10, None]


def reserved_in_ten_seconds(books):
    ends = books.step().step(0, pods=[]).logged("end")
    return {end["k8s.pod.name"]: end["dra.allocation.gpu.reserved_time"] for end in ends}


def test_each_claim_reserves_an_even_part_and_each_of_its_containers_an_even_part_of_that():
    view = api({"shared": [result("gpu-0")], "own": [result("gpu-0")]})
    books = Books(pods=[A, B, pod("c", claim("own", "gpu-0"))], api=view)
    assert reserved_in_ten_seconds(books) == {"a": 2.5, "b": 2.5, "c": 5}


def test_one_container_reserves_no_more_than_the_whole_gpu():
    claims = {name: [result("gpu-0", consumed={"memory": 60})] for name in "xy"}
    view = api(claims, devices={"gpu-0": SliceDevice({}, {"memory": 80})})
    books = Books(pods=[pod("a", claim("x", "gpu-0"), claim("y", "gpu-0"))], api=view)
    assert reserved_in_ten_seconds(books) == {"a": 10}


@pytest.mark.parametrize(("slices", "held"), [(4, 7), (0, 4)])
def test_an_instance_weighs_its_part_of_the_boards_slices_or_of_seven_if_they_are_unknown(slices, held):
    readings = [GpuReading(board(0, mig_mode=True, slices=slices)), GpuReading(instance(0, 1, 2), 0.0)]
    books = Books(readings, pods=[pod("a", resources={"x/y": ("MIG-0-1",)})]).step(14)
    assert books.booked() == {("a", "idle"): held, (None, "free"): 14 - held}


def test_an_unheld_gpu_stays_free_when_the_kubelet_falls_silent():
    assert Books().step(pods=None).booked() == {(None, "free"): 10}
