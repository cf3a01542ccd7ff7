"""An allocation's start and end: their times, order, ids and totals."""

import pytest

from otel_dra.model.batch import Event
from otel_dra.model.readings import GpuReading
from tests.support.ledger import EPOCH, Books, board, claim, instance, pod, running

A, B = (pod(name, claim("shared", "gpu-0")) for name in "ab")


def story(books):
    return [
        (event.attributes.get("k8s.pod.name"), event.name.rpartition(".")[2], (event.time - EPOCH) / 1e9)
        for event in books.events
    ]


def test_a_holder_whose_container_has_not_started_begins_in_the_middle_of_the_interval():
    books = Books().step(pods=[A])
    assert (story(books), books.logged("start")[0]["dra.allocation.adopted"]) == ([("a", "start", 5)], False)
    assert books.booked() == {("a", "idle"): 5, (None, "free"): 5}


@pytest.mark.parametrize(("started", "start", "adopted"), [(3, 3, False), (-10, 0, False), (-11, 0, True)])
def test_a_holder_that_ran_before_the_last_interval_too_is_adopted_and_pays_for_only_this_one(
    started, start, adopted
):
    books = Books().step(pods=[A], containers=running("a", started=started))
    assert (story(books), books.logged("start")[0]["dra.allocation.adopted"]) == (
        [("a", "start", start)],
        adopted,
    )
    assert books.booked(k8s_pod_name="a") == {("a", "idle"): 10 - start}


def test_the_events_of_one_interval_come_oldest_first():
    books = Books().step(pods=[A]).step(pods=[A, B], containers=running("b", started=12))
    books.step(pods=[A, pod("c", claim("shared", "gpu-0"))], containers=running("c", started=21))
    assert story(books) == [("a", "start", 5), ("b", "start", 12), ("c", "start", 21), ("b", "end", 25)]


def test_an_id_is_the_same_for_the_same_allocation_and_for_no_other():
    def ids(holder=A, name="a@1", started=3):
        books = Books().step(pods=[holder], containers=running(name, started=started))
        return [start["dra.allocation.id"] for start in books.logged("start")]

    assert ids() == ids()
    assert len({*ids(), *ids(name="a@2"), *ids(started=4)}) == 3


def test_one_containers_two_gpus_are_two_allocations():
    gpus = [GpuReading(board(minor), 0.0) for minor in (0, 1)]
    books = Books(gpus).step(pods=[pod("a", claim("c", "gpu-0", "gpu-1"))])
    assert len({start["dra.allocation.id"] for start in books.logged("start")}) == 2


def test_the_bill_is_by_model_and_mig_profile():
    readings = [GpuReading(board(0, mig_mode=True, slices=7)), GpuReading(instance(0, 1, 3), 0.0)]
    books = Books(readings, pods=[pod("a", resources={"x/y": ("MIG-0-1",)})]).step(7)
    by_model = {"name": "dra.usage.gpu.time", "hw_model": "H100"}
    assert books.booked(**by_model, nvidia_mig_profile="3g.30gb") == {(None, "idle"): 3}
    assert books.booked(**by_model, nvidia_mig_profile=None) == {(None, "free"): 4}


@pytest.mark.parametrize(("second", "victims"), [(-5, ["a"]), (-15, [])])
def test_an_xid_names_an_adopted_holder_from_its_containers_start_on(second, victims):
    xid = Event("nvidia.gpu.xid", EPOCH + second * 10**9, "", subject=board(0))
    books = Books().step(pods=[A], containers=running("a", started=-11), events=[xid])
    assert [allocation.holder.pod for allocation in books.cycle.held_then["GPU-0", xid.time]] == victims
