import itertools
import math
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from otel_dra.allocation.accounts import Account
from otel_dra.allocation.cpu_placement import Placement
from otel_dra.allocation.cpu_split import STATES, Remainder, split_time
from otel_dra.allocation.values import Allocation, Holder
from otel_dra.model.attributes import EMPTY
from otel_dra.model.cpus import CpuReading, CpuTimes, Topology


def holder_of(*sets):
    holder = Holder(namespace="ns", pod="a")
    allocations = [Allocation(holder=holder, source="dra", cpus=frozenset(cpus)) for cpus in sets]
    cpus = frozenset().union(*sets)
    return Placement([Account((), EMPTY, allocations=(a,)) for a in allocations], cpus, frozenset("c"), cpus)


def reading(usage, *times, **fields):
    return CpuReading(claims={}, usage={"c": usage}, times=dict(enumerate(times)), **fields)


def totals(readings, seconds):
    """Of one CPU, over a run of readings."""
    placement, remainder = holder_of({0}), Remainder()
    parts = [split_time(placement, *pair, seconds, remainder)[0] for pair in itertools.pairwise(readings)]
    return {state: sum(part[state] for part in parts) for state in STATES}


def ticks(seconds):
    return math.floor(seconds * 100) / 100


amounts = st.floats(0, 25)


@given(st.lists(st.builds(CpuTimes, amounts, amounts, amounts), min_size=4, max_size=4), amounts, amounts)
def test_whatever_the_counters_say_each_claim_adds_up(times, usage, carried):
    before, remainder = reading(0, *[CpuTimes(0, 0, 0)] * 4), Remainder(carried / 10, carried - 10)
    parts = split_time(holder_of({0}, {1, 2, 3}), before, reading(usage, *times), 10, remainder)
    assert [sum(part.values()) for part in parts] == pytest.approx([10, 30])
    assert min(seconds for part in parts for seconds in part.values()) >= 0


@given(st.integers(0, 2**32), st.sampled_from([0.1, 1, 10]))
def test_rounded_columns_and_sampled_ticks_are_never_foreign(seed, seconds):
    chance, used, sampled, readings = random.Random(seed), 0.0, 0.0, []
    for cycle in range(100):
        busy = chance.random() * seconds
        used, sampled = used + busy, sampled + max(busy + chance.gauss(0, 0.03 * seconds**0.5), 0)
        tasks = sum(ticks(sampled * share) for share in (0.6, 0.1, 0.3))
        readings.append(reading(used, CpuTimes(tasks, 0, ticks((cycle + 1) * seconds - used))))
    assert totals(readings, seconds)["foreign"] == 0


def test_usage_that_lags_on_a_tickless_cpu_is_not_foreign_and_is_not_lost():
    lags, topology = [0, 0.9, 0.1, 0.99, 0, 0], Topology(tickless=frozenset({0}))
    readings = [
        reading(10 * n - lag, CpuTimes(10 * n, 0, 0), topology=topology) for n, lag in enumerate(lags)
    ]
    found = totals(readings, 10)
    assert found["foreign"] == 0
    assert found["busy"] == pytest.approx(50, abs=1)


def test_an_agent_that_stalls_between_its_two_reads_sees_no_foreign_time():
    skews = [0.4, 0, 0, 0.3, 0]
    readings = [reading(5 * n + s, CpuTimes(5 * n, 0, 5 * n), skew=s) for n, s in enumerate(skews)]
    assert totals(readings, 10)["foreign"] == 0


def test_a_trickle_of_foreign_time_below_the_rounding_adds_up():
    readings = [reading(0.5 * n, CpuTimes(0.51 * n, 0, 0.49 * n)) for n in range(101)]
    assert totals(readings, 1)["foreign"] == pytest.approx(1, abs=0.05)


def test_usage_goes_to_the_claim_whose_cpus_ran():
    before, now = reading(0, *[CpuTimes(0, 0, 0)] * 2), reading(9, CpuTimes(0, 0, 10), CpuTimes(9, 0, 1))
    assert [part["busy"] for part in split_time(holder_of({0}, {1}), before, now, 10, Remainder())] == [0, 9]


@pytest.mark.parametrize("now", [reading(1, CpuTimes(9, 0, 9)), reading(9, CpuTimes(9, 0, 1)), reading(9)])
def test_a_counter_that_falls_or_goes_is_no_reading(now):
    assert split_time(holder_of({0}), reading(5, CpuTimes(5, 0, 5)), now, 10, Remainder()) is None


@pytest.mark.parametrize(
    ("tasks", "idle", "foreign"),
    [(7, 3, 3), (4, 3, 2), (7, 6, 0)],
    ids=["the ticks show more", "the ticks show less", "only the ticks show any"],
)
def test_foreign_time_is_what_both_the_ticks_and_the_time_neither_idle_nor_kernel_show(tasks, idle, foreign):
    found = totals([reading(0, CpuTimes(0, 0, 0)), reading(2, CpuTimes(tasks, 2, idle))], 10)
    assert found == {"busy": 2, "kernel": 2, "foreign": foreign, "idle": 6 - foreign, "unknown": 0}
