import math
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from otel_dra.exporters.otlp import series
from otel_dra.exporters.otlp.frames import FramePacker, unpack_frame
from otel_dra.exporters.otlp.series import Tracker
from otel_dra.model.batch import Batch, Histogram
from tests.support.delivery import COUNTER, GAUGE, HISTOGRAM, LEVEL, RESOURCE, SECOND, T0, point


class Follower:
    """Times are seconds after T0. The tracker is saved and restored at every step."""

    def __init__(self, delta):
        self.delta, self.saved, self.forgotten = delta, {}, 0

    def __call__(self, at, *points, fate="accepted"):
        tracker = Tracker(self.delta, self.saved)
        frame = unpack_frame(FramePacker(RESOURCE, "").metrics(Batch("metrics", T0 + at * SECOND, points)))
        sent = []
        for samples in tracker.observe(frame):
            for one, start, value in zip(samples.table.series, samples.starts, samples.values, strict=True):
                sent.append((one.attributes.get("id"), (start - T0) // SECOND if start else None, value))
            if fate != "skipped":
                tracker.settle(samples, range(len(samples.values)), fate == "accepted")
        self.saved, self.forgotten = tracker.saved(), self.forgotten + tracker.forgotten
        return sent


def counter(value, start=None, id="a"):
    return point(COUNTER, value, 0 if start is None else T0 + start * SECOND, id=id)


def test_an_ended_series_gets_exactly_one_staleness_mark():
    follow = Follower(delta=False)
    follow(1, point(GAUGE, 1, id="a"))
    assert follow(2) == [("a", None, None)]
    assert follow(3) == []


def test_a_staleness_mark_outlasts_a_dropped_cycle_unless_the_series_is_back():
    follow = Follower(delta=False)
    follow(1, point(GAUGE, 1, id="a"), point(GAUGE, 1, id="b"))
    follow(2, fate="skipped")
    assert follow(3, point(GAUGE, 2, id="b")) == [("b", None, 2), ("a", None, None)]


def test_a_counter_of_unknown_origin_keeps_one_start_until_it_falls():
    follow = Follower(delta=False)
    starts = [follow(at, counter(value))[0][1] for at, value in enumerate([900, 950, 3, 8], 1)]
    assert starts == [1, 1, 3, 3]


def test_an_up_down_counter_keeps_its_start_and_value_when_it_falls():
    follow = Follower(delta=True)
    follow(1, point(LEVEL, 9, id="a"))
    assert follow(2, point(LEVEL, 4, id="a")) == [("a", 1, 4)]


def test_neither_a_devices_past_nor_a_fall_makes_a_delta():
    follow = Follower(delta=True)
    values = [1e9, 1e9 + 5, 9e8, math.nan, 9e8 + 2]
    sent = [follow(at, counter(value))[0][1:] for at, value in enumerate(values, 1)]
    assert sent == [(1, 0), (1, 5), (2, 0), (3, 0), (4, 2)]


def test_a_new_counters_first_increment_is_a_delta():
    follow = Follower(delta=True)
    assert follow(10, counter(3, start=4)) == [("a", 4, 3)]
    assert follow(20, counter(2, start=15)) == [("a", 15, 2)]


def test_an_exporter_added_to_an_old_ledger_does_not_send_its_history_as_one_delta():
    follow = Follower(delta=True)
    assert follow(0, counter(1e6, start=-86400)) == [("a", 0, 0)]


@pytest.mark.parametrize("remembered", [0, 10])
def test_a_counter_that_ends_and_comes_back_is_not_counted_twice(monkeypatch, remembered):
    monkeypatch.setattr(series, "MAX_RETIRED", remembered)
    follow = Follower(delta=True)
    follow(1, counter(50, start=0))
    follow(2)
    assert follow(3, counter(51, start=0))[0][2] == (1 if remembered else 0)


def test_a_counter_that_lived_only_in_dropped_cycles_is_paid_before_it_is_ended():
    follow = Follower(delta=True)
    follow(1, counter(7, start=0), fate="skipped")
    assert follow(2) == [("a", 0, 7)]
    assert follow(3) == [("a", 2, None)]


def test_debts_of_ended_series_are_bounded_and_the_excess_is_counted(monkeypatch):
    monkeypatch.setattr(series, "MAX_ENDED", 3)
    follow = Follower(delta=True)
    for at in range(1, 11):
        follow(at, counter(1, start=at, id=str(at)), fate="skipped")
    paid = len(follow(11))
    assert (paid, paid + follow.forgotten) == (4, 10)


def test_histograms_become_deltas_bucket_by_bucket():
    follow = Follower(delta=True)
    follow(1, point(HISTOGRAM, Histogram((1.0,), (2, 1), 5.0), T0, id="a"))
    follow(2, point(HISTOGRAM, Histogram((1.0,), (3, 1), 5.5), T0, id="a"), fate="rejected")
    assert follow(3, point(HISTOGRAM, Histogram((1.0,), (3, 2), 8.5), T0, id="a")) == [("a", 1, (1, 1, 3.5))]


@given(st.booleans(), st.lists(st.integers(-1000, 1000), min_size=1, max_size=8))
def test_no_start_is_after_its_time_however_the_clock_steps(delta, times):
    follow = Follower(delta)
    for step, at in enumerate(times):
        sent = follow(at, counter(step, id="a"), counter(step, start=times[0], id="b"))
        assert all(start <= at for _, start, _ in sent)
        if delta and step:
            assert [value for _, _, value in sent] == [1, 1]
    assert all(start <= -2000 for _, start, _ in follow(-2000))


@given(
    st.lists(
        st.tuples(
            st.dictionaries(st.sampled_from("abc"), st.integers(0, 9)),
            st.sampled_from(["accepted", "rejected", "skipped"]),
        ),
        max_size=12,
    )
)
def test_accepted_deltas_add_up_to_the_totals_whatever_is_lost(cycles):
    follow, totals, received, starts = Follower(delta=True), Counter(), Counter(), {}
    for at, (rises, fate) in enumerate([*cycles, ({}, "accepted")], 1):
        totals.update(rises)
        sent = follow(at, *(counter(totals[id], starts.setdefault(id, at), id) for id in rises), fate=fate)
        if fate == "accepted":
            received.update({id: value or 0 for id, _, value in sent})
    assert +received == +totals
