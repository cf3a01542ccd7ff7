import gzip
import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from otel_dra.exporters.prometheus import exporter as exporter_module
from otel_dra.exporters.prometheus import page as page_module
from otel_dra.exporters.prometheus.exporter import PrometheusExporter
from otel_dra.exporters.prometheus.page import Renderer
from otel_dra.model.attributes import EMPTY, Attributes
from otel_dra.model.batch import Batch, Histogram, Point
from otel_dra.model.metric import Metric
from tests.support.prometheus import component_context, get, rows
from tests.support.waiting import wait_for

POWER = Metric("hw.power", "gauge", "W", "Power.\nA back\\slash.")
TIME = Metric("gpu.time", "counter", "s", "Time.")
WAIT = Metric("wait", "histogram", "s", "")
ENERGY = Metric("DCGM_ENERGY", "gauge", "", "", verbatim="counter")


def pod(name):
    return Attributes.of({"k8s.pod.name": name})


def render(*points, at=0, renderer=None):
    return (renderer or Renderer(EMPTY)).render(Batch("metrics", at * 10**9, points)).plain().decode()


@pytest.fixture
def exporter():
    exporter = PrometheusExporter(
        PrometheusExporter.Config("127.0.0.1:0"), component_context("prometheus", interval=60)
    )
    exporter.start()
    yield exporter
    exporter.close(0)


def test_families_are_grouped_and_named_by_the_otlp_translation():
    points = [Point(POWER, 1.5, pod("a")), Point(TIME, 2**60 + 1), Point(POWER, math.nan, pod("b"))]
    assert render(*points, Point(WAIT, Histogram((0.5, 2), (1, 0, 4), 9.0), pod("a"))).splitlines() == [
        "# HELP hw_power_watts Power.\\nA back\\\\slash.",
        "# TYPE hw_power_watts gauge",
        'hw_power_watts{k8s_pod_name="a"} 1.5',
        'hw_power_watts{k8s_pod_name="b"} NaN',
        "# HELP gpu_time_seconds_total Time.",
        "# TYPE gpu_time_seconds_total counter",
        "gpu_time_seconds_total 1152921504606846977",
        "# TYPE wait_seconds histogram",
        'wait_seconds_bucket{k8s_pod_name="a",le="0.5"} 1',
        'wait_seconds_bucket{k8s_pod_name="a",le="2"} 1',
        'wait_seconds_bucket{k8s_pod_name="a",le="+Inf"} 5',
        'wait_seconds_sum{k8s_pod_name="a"} 9',
        'wait_seconds_count{k8s_pod_name="a"} 5',
    ]


@given(st.text(min_size=1), st.floats(allow_nan=False))
def test_a_tenants_text_stays_one_label_value(text, value):
    ((labels, read),) = rows(render(Point(POWER, value, pod(text))))["hw_power_watts"]
    assert (labels, read) == ({"k8s_pod_name": text}, value)


def test_keys_that_translate_alike_share_one_label():
    attributes = Attributes.of({"label.a/b": "2", "label.a.b": "1", "9x": "3", "_y": "4"})
    ((labels, _),) = rows(render(Point(POWER, 1, attributes)))["hw_power_watts"]
    assert labels == {"label_a_b": "1;2", "key_9x": "3", "key_y": "4"}


def test_series_that_translate_alike_are_served_once():
    twin = Metric("hw_power_watts", "gauge", "", "", verbatim="gauge")
    text = render(Point(POWER, 1, pod("a")), Point(twin, 2, pod("a")), Point(twin, 3, pod("b")))
    assert [row.value for row in rows(text)["hw_power_watts"]] == [1, 3]
    assert text.count("# TYPE") == 1


def test_another_programs_family_keeps_its_name_type_and_label_order_and_gets_no_target_info():
    renderer = Renderer(component_context("prometheus").resource)
    point = Point(ENERGY, 5, Attributes.ordered([("gpu", "0"), ("UUID", "x")]))
    assert render(point, renderer=renderer) == '# TYPE DCGM_ENERGY counter\nDCGM_ENERGY{gpu="0",UUID="x"} 5\n'
    assert 'target_info{k8s_node_name="node-a"} 1\n' in render(point, Point(POWER, 1), renderer=renderer)


def test_an_ended_counter_stays_five_minutes_and_the_others_go_at_once():
    renderer = Renderer(EMPTY)
    render(*(Point(metric, 7, pod("a")) for metric in (POWER, TIME, ENERGY)), renderer=renderer)
    for at in (10, 309):
        assert rows(render(at=at, renderer=renderer)) == {
            "gpu_time_seconds_total": [({"k8s_pod_name": "a"}, 7)]
        }
    assert render(at=310, renderer=renderer) == ""


def test_a_counter_that_comes_back_is_served_once_and_can_end_again():
    renderer = Renderer(EMPTY)
    script = {0: [Point(TIME, 1)], 10: [], 200: [Point(TIME, 2)], 210: [], 400: []}
    pages = [rows(render(*points, at=at, renderer=renderer)) for at, points in script.items()]
    assert [[row.value for row in page["gpu_time_seconds_total"]] for page in pages] == [
        [1],
        [1],
        [2],
        [2],
        [2],
    ]


def test_a_clock_that_steps_back_does_not_keep_ended_counters():
    renderer = Renderer(EMPTY)
    render(Point(TIME, 1), at=9000, renderer=renderer)
    render(at=9010, renderer=renderer)
    assert render(at=20, renderer=renderer) == ""


def test_under_churn_the_oldest_ended_counters_go_first(exporter, monkeypatch, caplog):
    monkeypatch.setattr(page_module, "MAX_ENDED_SERIES", 3)
    for number in range(10):
        exporter.export(Batch("metrics", number, [Point(TIME, number, pod(f"p{number}"))]))
    served = rows(get(exporter.port).body.decode())["gpu_time_seconds_total"]
    assert sorted(row.value for row in served) == [6, 7, 8, 9]
    assert caplog.text.count("leave /metrics early") == 1


@pytest.mark.parametrize(
    ("accepted", "zipped"),
    [("gzip", True), ("br, GZIP;q=0.5", True), ("gzip;q=0", False), ("identity", False)],
)
def test_a_page_is_gzipped_only_if_asked(exporter, accepted, zipped):
    exporter.export(Batch("metrics", 0, [Point(POWER, 1)]))
    reply = get(exporter.port, headers={"Accept-Encoding": accepted})
    assert (reply.headers["Content-Encoding"] == "gzip") == zipped
    assert b"hw_power_watts 1\n" in (gzip.decompress(reply.body) if zipped else reply.body)
    assert reply.headers["Content-Type"].startswith("text/plain; version=0.0.4")


def test_a_page_is_refused_before_the_first_cycle_and_once_cycles_stop(exporter, monkeypatch):
    monkeypatch.setattr(exporter_module, "FIRST_PAGE_WAIT", 0)
    assert get(exporter.port).status == 503
    exporter.export(Batch("metrics", 0, [Point(POWER, 1)]))
    assert get(exporter.port).status == 200
    monkeypatch.setattr(exporter_module, "STALE_INTERVALS", 0)
    monkeypatch.setattr(exporter_module, "STALE_MARGIN", 0.05)
    wait_for(lambda: get(exporter.port).status == 503, "the page to go stale")
    assert get(exporter.port, "/health").status == 200


def test_health_and_home_are_as_dcgm_exporter_has_them(exporter):
    health = get(exporter.port, "/health")
    assert (health.body, health.headers["X-Registry-Available"]) == (b"OK", "true")
    assert health.headers["X-Content-Type-Options"] == "nosniff"
    assert b'href="./metrics"' in get(exporter.port, "/").body
