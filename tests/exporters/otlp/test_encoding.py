from hypothesis import given
from hypothesis import strategies as st
from opentelemetry.exporter.otlp.proto.common.log_encoder import encode_logs
from opentelemetry.exporter.otlp.proto.common.metrics_encoder import encode_metrics
from opentelemetry.logs import LogRecord, SeverityNumber
from opentelemetry.sdk.logs import ReadableLogRecord
from opentelemetry.sdk.metrics import export as sdk
from opentelemetry.sdk.resources import Resource

from otel_dra.exporters.otlp.encoding import Encoder
from otel_dra.exporters.otlp.frames import FramePacker, unpack_events, unpack_frame
from otel_dra.exporters.otlp.series import Tracker
from otel_dra.exporters.otlp.settings import MIN_REQUEST_BYTES, OtlpSettings
from otel_dra.exporters.sdk import SCOPE
from otel_dra.model.attributes import Attributes
from otel_dra.model.batch import Batch, Event, Histogram, Point
from otel_dra.model.metric import Metric
from otel_dra.simulator.sink import decode_logs, decode_metrics
from tests.support.delivery import COUNTER, GAUGE, HISTOGRAM, LEVEL, RESOURCE, T0, event, point

STOCK_RESOURCE = Resource(dict(RESOURCE.items))
CUMULATIVE = sdk.AggregationTemporality.CUMULATIVE
HELD = {"k8s.pod.name": "p", "k8s.namespace.name": "n", "dra.claim.name": "c", "k8s.pod.label.team": "t"}

attribute_sets = st.dictionaries(st.text(min_size=1, max_size=5), st.text(max_size=5), max_size=3).map(
    Attributes.of
)


def encode(*cycles, delta=False, **settings):
    """The requests for the last of these cycles of points."""
    packer, tracker = FramePacker(RESOURCE, ""), Tracker(delta, {})
    encoder = Encoder(OtlpSettings(**settings), delta)
    for number, points in enumerate(cycles, 1 - len(cycles)):
        live, ended = tracker.observe(unpack_frame(packer.metrics(Batch("metrics", T0 + number, points))))
        bodies = [body for body, _ in (*encoder.live(live), *encoder.ended(ended))]
    return bodies


def encode_events(events, **settings):
    frame = unpack_events(FramePacker(RESOURCE, "").events(Batch("logs", T0 + 1, events=events)))
    return [body for body, _ in Encoder(OtlpSettings(**settings), False).events(frame)]


def decoded(bodies):
    return [one for body in bodies for one in decode_metrics(body)]


@given(st.dictionaries(attribute_sets, st.floats(0, 1e18), min_size=1, max_size=4))
def test_metrics_equal_the_stock_encoders_also_when_the_request_is_reused(values):
    def ours(values):
        numbers = [
            Point(m, v, a, start=5 * (m is not GAUGE)) for m in (GAUGE, COUNTER, LEVEL) for a, v in values
        ]
        return numbers + [Point(HISTOGRAM, Histogram((1.0,), (2, 3), v), a, start=5) for a, v in values]

    def numbers(start):
        return [sdk.NumberDataPoint(dict(a.items), start, T0, v) for a, v in values.items()]

    buckets = [
        sdk.HistogramDataPoint(dict(a.items), 5, T0, 5, v, (2, 3), (1.0,), None, None)
        for a, v in values.items()
    ]
    data = {
        GAUGE: sdk.Gauge(numbers(None)),
        COUNTER: sdk.Sum(numbers(5), CUMULATIVE, True),
        LEVEL: sdk.Sum(numbers(5), CUMULATIVE, False),
        HISTOGRAM: sdk.Histogram(buckets, CUMULATIVE),
    }
    scope = sdk.ScopeMetrics(
        SCOPE, [sdk.Metric(m.name, m.description, m.unit, d) for m, d in data.items()], ""
    )
    stock = encode_metrics(sdk.MetricsData([sdk.ResourceMetrics(STOCK_RESOURCE, [scope], "")]))
    (body,) = encode(ours([(a, 0) for a in values]), ours(values.items()))
    assert type(stock).FromString(body) == stock


def test_events_equal_the_stock_encoders():
    details = {"code": 79, "seconds": 1.5, "complete": False, "id": "x", "pod": "forged"}
    (body,) = encode_events([Event("xid", T0, "Lost.", Attributes.of({"pod": "p"}), None, "ERROR", details)])
    record = LogRecord(
        timestamp=T0,
        observed_timestamp=T0 + 1,
        severity_text="ERROR",
        severity_number=SeverityNumber.ERROR,
        body="Lost.",
        attributes={"pod": "p"} | details | {"pod": "p"},
        event_name="xid",
    )
    stock = encode_logs([ReadableLogRecord(record, STOCK_RESOURCE, SCOPE)])
    assert type(stock).FromString(body) == stock


@given(st.sampled_from(["points", "resource"]), st.integers(1, 150), st.integers(0, 2048), st.integers(1, 40))
def test_requests_stay_within_the_limit_and_lose_nothing(layout, count, length, pods):
    sets = [{"id": n, "text": "x" * length, "k8s.pod.name": f"{n % pods}" * 200} for n in range(count)]
    wide = Histogram(tuple(map(float, range(30))), (1,) * 31, 1.0)
    points = [point(m, v, T0, **each) for each in sets for m, v in ((COUNTER, 1), (HISTOGRAM, wide))]
    settings = {"layout": layout, "max_request_bytes": MIN_REQUEST_BYTES}
    metrics = encode(points, **settings)
    logs = encode_events([event(str(each["id"]), **each) for each in sets], **settings)
    assert max(map(len, metrics + logs)) <= MIN_REQUEST_BYTES
    assert len({(p.name, p.attributes["id"]) for p in decoded(metrics)}) == 2 * count
    assert [int(e.body) for body in logs for e in decode_logs(body)] == list(range(count))


def test_the_resource_layout_lifts_the_pod_and_leaves_claim_and_team():
    held, free = decoded(encode([point(GAUGE, 1, **HELD), point(GAUGE, 2, id="free")], layout="resource"))
    (logged,) = decode_logs(encode_events([event("x", **HELD)], layout="resource")[0])
    for each in (held, logged):
        assert each.resource == dict(RESOURCE.items) | {"k8s.pod.name": "p", "k8s.namespace.name": "n"}
        assert each.attributes == {"dra.claim.name": "c", "k8s.pod.label.team": "t"}
    assert free.resource == dict(RESOURCE.items)


def test_under_delta_an_up_down_counter_is_a_gauge_unless_a_sum_is_asked_for():
    (gauge,) = decoded(encode([point(LEVEL, 1)], delta=True))
    (total,) = decoded(encode([point(LEVEL, 1)], delta=True, up_down_counters="sum"))
    assert (gauge.instrument, total.instrument, total.temporality) == ("gauge", "updowncounter", "cumulative")


def test_another_programs_metric_keeps_its_name_instrument_and_unit():
    metric = Metric("DCGM_FI_DEV_TOTAL_ENERGY_CONSUMPTION", "gauge", "", "", verbatim="counter")
    (sent,) = decoded(encode([point(metric, 5)], delta=True))
    assert (sent.name, sent.instrument, sent.unit, sent.value) == (metric.name, "gauge", "", 5)


def test_a_points_own_time_is_kept():
    assert decoded(encode([Point(GAUGE, 1, time=T0 - 9)]))[0].time == T0 - 9


def test_text_that_is_not_utf8_and_huge_numbers_cost_nothing_else():
    (sent,) = decoded(encode([point(GAUGE, 2**70, name="a\udcff")]))
    assert (sent.attributes, sent.value) == ({"name": "a\\udcff"}, 2.0**70)
    for huge in (2**63, 2**70):
        (logged,) = decode_logs(encode_events([Event("e", T0, "b", details={"n": huge})])[0])
        assert logged.attributes == {"n": float(huge)}
