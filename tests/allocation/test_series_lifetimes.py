"""When the ledger's counters begin, end and go on."""

import pytest
from msgspec.structs import replace

from otel_dra.model.readings import GpuReading, Process
from tests.support.ledger import EPOCH, Books, board, claim, pod

A = pod("a", claim("c", "gpu-0"))
BILL = "dra.usage.gpu.time"
DAY = 24 * 3600
QUIET = [GpuReading(board(0), 0.0, processes=())]
HOST_AT_WORK = [GpuReading(board(0), 0.5, processes=[Process(on_host=True, utilization=0.5)])]


def billed(books):
    """Idle seconds by namespace, as reported."""
    return {point["k8s.namespace.name"]: value for point, value in books.series(BILL, dra_usage_state="idle")}


def hosts_series(books):
    return [
        (point.value, (point.start - EPOCH) / 1e9)
        for point in books.cycle.totals
        if point.metric.name == "dra.allocation.gpu.time"
        and point.attributes.get("dra.allocation.source") == "none"
    ]


def test_a_counter_starts_just_before_its_first_point_and_keeps_that_start():
    books = Books(QUIET).step(gpus=HOST_AT_WORK)
    assert hosts_series(books) == [(0, 9.999)]
    assert hosts_series(books.step()) == [(10, 9.999)]


def test_a_counter_that_lived_for_one_cycle_still_shows_its_value_before_it_ends():
    books = Books(QUIET).step(gpus=HOST_AT_WORK).step(gpus=QUIET)
    assert (hosts_series(books), hosts_series(books.step())) == ([(5, 9.999)], [])


@pytest.mark.parametrize(("pause", "expected"), [(320, (10, -0.001)), (321, (0, 360.999))])
def test_an_ended_counter_goes_on_only_if_it_returns_within_five_and_a_half_minutes(pause, expected):
    books = Books(HOST_AT_WORK).step().step(gpus=QUIET).step().step(pause)
    assert hosts_series(books) == []
    assert hosts_series(books.step(gpus=HOST_AT_WORK)) == [expected]


def test_a_bill_stays_for_a_day_after_its_last_holder():
    books = Books(pods=[A]).step().step(0, pods=[]).step(DAY - 10).step(9.5)
    assert billed(books) == {"team": 10}
    assert billed(books.step(0.5)) == {}


def test_a_new_holder_gives_the_bill_another_day():
    books = Books(pods=[A]).step().step(0, pods=[]).step(DAY - 10)
    books.step(0, pods=[A]).step().step(0, pods=[]).step(DAY - 1)
    assert billed(books) == {"team": 20}


def test_of_more_than_2000_bills_with_no_holder_the_oldest_end_early():
    def sharing(*namespaces):
        return [replace(pod("a", resources={"x/y": (f"GPU-0::{n}",)}), namespace=str(n)) for n in namespaces]

    # A namespace has three series, one for each state. The longest in use is not the first to end.
    books = Books(pods=sharing(*range(668))).step().step(pods=sharing(0, *range(2, 668))).step()
    books.step(pods=sharing(0, *range(3, 668))).step().step(pods=[]).step()
    namespaces = [point.get("k8s.namespace.name") for point, _ in books.series(BILL)]
    assert len(namespaces) - namespaces.count(None) == 2000
    assert [namespaces.count(name) for name in "012"] == [3, 0, 2]
