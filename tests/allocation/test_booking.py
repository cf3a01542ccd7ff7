"""The ledger can book several times for one report."""

import pytest

from otel_dra.model.batch import Event
from otel_dra.model.readings import GpuReading
from tests.support.ledger import EPOCH, Books, board, claim, pod, running

A = pod("a", claim("c", "gpu-0"))
HALF_BUSY = [GpuReading(board(0), 0.5)]


def busy(books):
    return [v for _, v in books.series("dra.allocation.gpu.time", k8s_pod_name="a", dra_usage_state="busy")]


def test_a_series_that_began_in_an_unreported_booking_is_still_first_sent_as_zero():
    books = Books(HALF_BUSY).book(pods=[A], containers=running("a", started=0)).book().step()
    assert busy(books) == [0]
    assert busy(books.step()) == [20]


def test_an_allocation_that_came_and_went_between_two_reports_has_its_series_and_events():
    books = Books(HALF_BUSY).book(pods=[A], containers=running("a", started=0)).book(0, pods=[]).step()
    assert [event.name for event in books.cycle.events] == ["dra.allocation.start", "dra.allocation.end"]
    assert [(r.start, r.end) for r in books.cycle.records] == [(EPOCH, None), (EPOCH, EPOCH + 10**10)]
    assert books.cycle.records[1].totals["gpu.time.busy"] == 5
    assert [busy(books), busy(books.step()), busy(books.step())] == [[0], [5], []]


def test_a_receivers_event_in_an_unreported_booking_is_reported_with_its_holder():
    xid = Event("nvidia.gpu.xid", EPOCH + 10**9, "", subject=board(0))
    books = Books(pods=[A]).book(events=[xid]).step(pods=[])
    assert list(books.cycle.readings["nvml"].events) == [xid]
    assert [a.holder.pod for a in books.cycle.held_then["GPU-0", xid.time]] == ["a"]
    assert list(books.step().cycle.readings["nvml"].events) == []


def test_gauges_and_accounts_are_those_of_the_last_booking():
    books = Books(HALF_BUSY, pods=[A]).book().step(gpus=[GpuReading(board(0), 0.0, memory_used=7)])
    (account,) = books.cycle.gpu_accounts
    assert (str(account.holder), account.utilization, account.memory, account.idle_for) == (
        "team/a/ctr",
        0,
        7,
        10,
    )
    assert [value for _, value in books.series("dra.allocation.gpu.utilization")] == [0]


def test_a_report_needs_a_booking():
    with pytest.raises(RuntimeError, match="nothing has been booked"):
        Books().ledger.report()
