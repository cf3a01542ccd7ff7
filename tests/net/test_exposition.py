import math

import pytest
from hypothesis import given
from hypothesis import strategies as st
from prometheus_client import CollectorRegistry, Gauge, generate_latest

from otel_dra.model.batch import Histogram
from otel_dra.net import exposition
from otel_dra.net.exposition import Sample, parse_page

BUCKETS = """# TYPE wait histogram
wait_bucket{op="a",le="0.5"} 1
wait_bucket{op="a",le="2"} 3
wait_bucket{op="a",le="+Inf"} 7
wait_sum{op="a"} 40.5
wait_count{op="a"} 7
"""


@given(st.lists(st.text(), min_size=2, max_size=2), st.floats(allow_nan=False))
def test_what_the_reference_client_writes_is_read_back(values, number):
    registry = CollectorRegistry()
    Gauge("g", "help", ["a", "b"], registry=registry).labels(*values).set(number)
    page = parse_page(generate_latest(registry))
    assert page.families["g"].samples == [Sample("g", tuple(zip("ab", values, strict=True)), number)]
    assert page.broken == 0


@given(st.binary() | st.text('x{}=",\\ #1e.le_bucket').map(str.encode))
def test_any_line_costs_only_itself(line):
    page = parse_page(b"first 1\n" + line + b"\nlast 2\n" + BUCKETS.encode())
    assert (page.families["first"].samples[0].value, page.families["last"].samples[-1].value) == (1, 2)
    assert len(page.histograms("wait")) == 1


def test_loose_spelling_is_read():
    page = parse_page(
        b'\xef\xbb\xbf# HELP a two\\nlines\r\n\ta { x = "}" , } \t-1.5E3  1700000000000 \r\nb{} NaN'
    )
    assert page.families["a"].help == "two\nlines"
    assert page.families["a"].samples == [Sample("a", (("x", "}"),), -1500, 1700000000 * 10**9)]
    assert math.isnan(page.families["b"].samples[0].value)


@pytest.mark.parametrize(
    "line",
    [
        b'a{x="1} 1',
        b'a{x="1",x="2"} 1',
        b"a{x=1} 1",
        b"a",
        b"a 1_0",
        b"a-1",
        b"a 1 2 3",
        b'a{x="\xff"} 1',
        b"<p>",
    ],
)
def test_a_broken_line_is_counted_and_named(line):
    page = parse_page(b"ok 1\n" + line)
    assert (list(page.families), page.broken, page.problem[:7]) == (["ok"], 1, "line 2:")


@pytest.mark.parametrize(
    ("lost", "expected"),
    [
        ("nothing", Histogram((0.5, 2), (1, 2, 4), 40.5)),
        ('"2"', Histogram((0.5,), (1, 6), 40.5)),
        ('"+Inf"', Histogram((0.5, 2), (1, 2, 4), 40.5)),
        ("_count", Histogram((0.5, 2), (1, 2, 4), 40.5)),
    ],
)
def test_a_histogram_survives_the_loss_of_a_line(lost, expected):
    (series,) = parse_page(BUCKETS.replace(lost, '"broken"').encode()).histograms("wait")
    assert (series.labels, series.value) == ((("op", "a"),), expected)


def test_a_histogram_whose_buckets_fall_is_counted():
    page = parse_page(BUCKETS.replace("} 3", "} 9").encode())
    assert (page.histograms("wait"), page.broken) == ([], 5)


def test_a_filter_names_the_family_and_not_its_parts():
    page = parse_page(BUCKETS.encode() + b"other{ 1", wanted=lambda name: name == "wait")
    assert (len(page.families["wait"].samples), page.broken) == (5, 0)


def test_limits_are_stated(monkeypatch):
    assert "over the limit" in parse_page(b"a" * (exposition.MAX_LINE_LENGTH + 1)).problem
    monkeypatch.setattr(exposition, "MAX_SAMPLES", 2)
    with pytest.raises(ValueError, match="limit of 2 samples"):
        parse_page(b"a 1\nb 1\nc 1\n")
