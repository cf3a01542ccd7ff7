import logging
import time
from typing import ClassVar

import pytest
from opentelemetry.sdk.metrics import ObservableCounter
from opentelemetry.sdk.metrics.export import AggregationTemporality, MetricExporter, MetricExportResult

from otel_dra.exporters.sdk import Choice, SdkExporter, SdkSettings
from otel_dra.model.batch import Batch, Histogram
from otel_dra.model.errors import ConfigError, SourceError, StartError
from otel_dra.service.config.types import printable
from otel_dra.simulator.sink import Sink
from tests.support.delivery import COUNTER, GAUGE, HISTOGRAM, LEVEL, RESOURCE, T0, context, event, point


class DeltaExporter(MetricExporter):
    values: ClassVar[list] = []

    def __init__(self, key, failures=0):
        super().__init__({ObservableCounter: AggregationTemporality.DELTA})
        if key != "right":
            raise ValueError(f"{key} is no key")
        self.failures = failures

    def export(self, metrics_data, **_):
        self.failures -= 1
        if self.failures >= 0:
            return MetricExportResult.FAILURE
        self.values.append(
            metrics_data.resource_metrics[0].scope_metrics[0].metrics[0].data.data_points[0].value
        )
        return MetricExportResult.SUCCESS

    def force_flush(self, timeout_millis=0):
        return True

    def shutdown(self, timeout_millis=0, **_):
        self.values.append("shut down")


def make(**settings):
    return SdkExporter(SdkSettings(**settings), context("sdk"))


@pytest.mark.parametrize("protocol", ["grpc", "http"])
def test_both_signals_arrive_through_the_stock_exporters(protocol):
    with Sink() as sink:
        paths = {
            s: Choice(arguments={"endpoint": f"{sink.http_endpoint}/v1/{s}"}) for s in ("metrics", "logs")
        }
        where = {"arguments": {"endpoint": sink.grpc_endpoint}} if protocol == "grpc" else paths
        exporter = make(exporter=f"otlp_proto_{protocol}", **where)
        exporter.start()
        histogram = Histogram((1.0,), (2, 3), 4.0)
        points = [
            point(GAUGE, 1, id="a"),
            point(COUNTER, 2, 5),
            point(LEVEL, 3),
            point(HISTOGRAM, histogram, 5),
        ]
        exporter.export(Batch("metrics", T0, points))
        exporter.export(Batch("logs", T0, events=[event("x", id="a")]))
        exporter.close(time.monotonic() + 30)
    assert [(p.instrument, p.value, p.start) for p in sink.points()] == [
        ("gauge", 1, 0),
        ("counter", 2, 5),
        ("updowncounter", 3, T0),
        ("histogram", histogram, 5),
    ]
    assert (sink.points()[0].attributes, sink.points()[0].resource) == ({"id": "a"}, dict(RESOURCE.items))
    assert [(e.name, e.body, e.attributes) for e in sink.events()] == [("test.event", "x", {"id": "a"})]


def test_a_class_gets_its_arguments_and_the_deltas_that_it_prefers_with_failures_folded_in():
    exporter = make(exporter=f"{__name__}:DeltaExporter", arguments={"key": "right", "failures": 1})
    exporter.start()
    with pytest.raises(SourceError, match="could not deliver metrics"):
        exporter.export(Batch("metrics", T0 + 1, [point(COUNTER, 2, T0)]))
    for total in (5, 6):
        exporter.export(Batch("metrics", T0 + total, [point(COUNTER, total, T0)]))
    with pytest.raises(SourceError, match="no exporter for logs"):
        exporter.export(Batch("logs", T0, events=[event("x")]))
    exporter.close(0)
    assert DeltaExporter.values == [5, 1, "shut down"]


def test_arguments_are_in_no_printed_config_and_no_error():
    config = SdkSettings(logs=Choice(arguments={"headers": {"pin": 1234}, "url": "hunter2", "timeout": 5}))
    assert printable(config)["logs"]["arguments"] == {
        "headers": {"pin": "[REDACTED]"},
        "url": "[REDACTED]",
        "timeout": 5,
    }
    with pytest.raises(StartError, match=r"\[REDACTED\] is no key"):
        make(exporter=f"{__name__}:DeltaExporter", arguments={"key": "hunter2"}).start()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({}, "set exporter to module:Class or to one of: console"),
        ({"exporter": "otlp_proto_grcp"}, 'did you mean "otlp_proto_grpc"'),
        ({"logs": Choice("consol")}, 'logs.exporter: .* did you mean "console"'),
        ({"exporter": "no_such_module:Exporter"}, "check that its package is installed"),
        ({"exporter": "os:getcwd"}, "is not an exporter class"),
    ],
)
def test_a_wrong_exporter_is_a_config_error(settings, message):
    with pytest.raises(ConfigError, match=message):
        make(**settings)


class TalkativeExporter(DeltaExporter):
    def export(self, metrics_data, **_):
        logging.getLogger("opentelemetry.exporter.test").error(
            "401: bad %s", "Bearer from/env, from-arguments"
        )
        return MetricExportResult.FAILURE

    def shutdown(self, timeout_millis=0, **_):
        logging.getLogger("opentelemetry.exporter.test").error("cannot stop with from/env")

    def __init__(self, headers):
        super().__init__("right")


def test_the_librarys_log_is_redacted_and_not_repeated(monkeypatch, caplog):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_HEADERS", "a=b,authorization=Bearer%20from%2Fenv")
    exporter = make(exporter=f"{__name__}:TalkativeExporter", arguments={"headers": "key=from-arguments"})
    exporter.start()
    for _ in range(2):
        with pytest.raises(SourceError, match=r"metrics \(401: bad \[REDACTED\], \[REDACTED\]\); check"):
            exporter.export(Batch("metrics", T0, [point(GAUGE, 1)]))
        exporter.close(0)
    said = [record.getMessage() for record in caplog.records if record.name == "otel_dra"]
    assert said == ["opentelemetry.exporter.test: cannot stop with [REDACTED]"]
    assert not logging.getLogger("opentelemetry").propagate
