"""Samples and events as `opentelemetry-proto` requests of a bounded size."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from opentelemetry.proto.common.v1.common_pb2 import AnyValue, InstrumentationScope, KeyValue
from opentelemetry.proto.metrics.v1 import metrics_pb2 as pb

from otel_dra import __version__
from otel_dra.exporters.otlp.frames import Descriptor, EventFrame, Series, Table
from otel_dra.exporters.otlp.series import Samples
from otel_dra.exporters.otlp.settings import OtlpSettings
from otel_dra.model import keys
from otel_dra.model.attributes import Attributes, Items

SCOPE = InstrumentationScope(name="otel_dra", version=__version__)

# What Datadog and the Collector's Kubernetes processor look for on the resource.
LIFTED = frozenset({keys.NAMESPACE, keys.POD, keys.POD_UID, keys.CONTAINER, *keys.WORKLOADS.values()})

# Upper bounds on the bytes that frame a message, and that a point's times, flags and value take.
_FRAMING = 32
_NUMBERS = 48
_ANY_VALUE = {str: "string_value", bool: "bool_value", int: "int_value", float: "double_value"}


class _Part:
    """One request. `MetricsData` is on the wire what the export request is, and is quicker to import."""

    def __init__(self) -> None:
        self.message = pb.MetricsData()
        self.rows: list[int] = []
        self.points: list[Any] = []
        self.size = 0
        self.scopes: dict[Items, pb.ScopeMetrics] = {}
        self.metrics: dict[tuple[Items, Descriptor, bool], Any] = {}


class Encoder:
    """Keeps the requests of the live series, so a steady cycle only overwrites their times and values."""

    def __init__(self, config: OtlpSettings, delta: bool) -> None:
        self._lift = config.layout == "resource"
        self._cache_key = f"otlp {config.layout}"
        self._limit = config.max_request_bytes
        as_gauge = config.up_down_counters == "gauge" if config.up_down_counters else delta
        self._gauges = ("gauge", "updowncounter") if as_gauge else ("gauge",)
        self._delta = delta
        self._table: Table | None = None
        self._parts: list[_Part] = []

    def live(self, samples: Samples) -> Iterator[tuple[bytes, list[int]]]:
        """Each request, with the rows that are in it."""
        if samples.table is not self._table:
            self._table, self._parts = None, []  # Or both sets of requests would be in memory.
            self._table, self._parts = samples.table, self._lay_out(samples.table)
        return (_fill(part, samples) for part in self._parts)

    def ended(self, samples: Samples) -> Iterator[tuple[bytes, list[int]]]:
        return (_fill(part, samples) for part in self._lay_out(samples.table))

    def events(self, frame: EventFrame) -> Iterator[tuple[bytes, int]]:
        """Each request, with the number of events in it. They stay in order."""
        from opentelemetry.proto.logs.v1.logs_pb2 import LogRecord, LogsData, ResourceLogs, SeverityNumber

        request, size, count, last = LogsData(), 0, 0, None
        for event in frame.events:
            lifted, kept = self._split(event.attributes)
            identity = dict(event.attributes)
            details = [(key, value) for key, value in event.details.items() if key not in identity]
            record = LogRecord(
                time_unix_nano=event.time,
                observed_time_unix_nano=frame.time,
                severity_number=SeverityNumber.Value(f"SEVERITY_NUMBER_{event.severity}"),
                severity_text=event.severity,
                body=AnyValue(string_value=event.body),
                attributes=_key_values([*kept, *details]),
                event_name=event.name,
            )
            header = ResourceLogs()
            header.resource.attributes.extend(_resource(frame.resource, lifted))
            header.scope_logs.add(scope=SCOPE)
            cost = record.ByteSize() + header.ByteSize() + _FRAMING
            if count and size + cost > self._limit:
                yield request.SerializeToString(), count
                request, size, count, last = LogsData(), 0, 0, None
            if lifted != last:
                request.resource_logs.append(header)
            request.resource_logs[-1].scope_logs[0].log_records.append(record)
            size, count, last = size + cost, count + 1, lifted
        if count:
            yield request.SerializeToString(), count

    def _lay_out(self, table: Table) -> list[_Part]:
        groups: dict[Items, list[tuple[int, Series, bytes]]] = {}
        for row, series in enumerate(table.series):
            lifted, encoded = series.attributes.encoded.get(self._cache_key) or self._encode(
                series.attributes
            )
            groups.setdefault(lifted, []).append((row, series, encoded))
        parts = [_Part()] if groups else []
        for lifted, members in groups.items():
            header = pb.ResourceMetrics()
            header.resource.attributes.extend(_resource(table.resource, lifted))
            header.scope_metrics.add(scope=SCOPE)
            header_size = header.ByteSize() + _FRAMING
            for row, series, encoded in members:
                part, bounds = parts[-1], series.bounds
                key = (lifted, series.metric, bounds is not None)
                size = len(encoded) + _NUMBERS + (0 if bounds is None else 16 * len(bounds) + _FRAMING)
                points = part.metrics.get(key)
                if points is None or part.size + size > self._limit:
                    metric = self._metric(*key[1:])
                    size += metric.ByteSize() + _FRAMING
                    if part.rows and part.size + size + header_size > self._limit:
                        parts.append(part := _Part())
                    if lifted not in part.scopes:
                        part.message.resource_metrics.append(header)
                        part.scopes[lifted] = part.message.resource_metrics[-1].scope_metrics[0]
                        size += header_size
                    metrics = part.scopes[lifted].metrics
                    metrics.append(metric)
                    points = part.metrics[key] = getattr(
                        metrics[-1], str(metric.WhichOneof("data"))
                    ).data_points
                point = points.add()
                if bounds is None:
                    point.MergeFromString(encoded)
                else:
                    point.attributes.extend(pb.NumberDataPoint.FromString(encoded).attributes)
                    point.explicit_bounds.extend(bounds)
                    point.bucket_counts.extend([0] * (len(bounds) + 1))
                part.rows.append(row)
                part.points.append(point)
                part.size += size
        return parts

    def _metric(self, of: Descriptor, histogram: bool) -> pb.Metric:
        metric = pb.Metric(name=of.name, unit=of.unit, description=of.description)
        temporality = pb.AGGREGATION_TEMPORALITY_CUMULATIVE
        if self._delta and of.instrument != "updowncounter":
            temporality = pb.AGGREGATION_TEMPORALITY_DELTA
        if histogram:
            metric.histogram.aggregation_temporality = temporality
        elif of.instrument in self._gauges:
            metric.gauge.SetInParent()
        else:
            metric.sum.aggregation_temporality = temporality
            metric.sum.is_monotonic = of.instrument != "updowncounter"
        return metric

    def _encode(self, attributes: Attributes) -> tuple[Items, bytes]:
        lifted, kept = self._split(attributes.items)
        point = pb.NumberDataPoint()
        for key, value in kept:
            point.attributes.add(key=key).value.string_value = value
        encoded = attributes.encoded[self._cache_key] = lifted, point.SerializeToString()
        return encoded

    def _split(self, items: Items) -> tuple[Items, Items]:
        if not self._lift:
            return (), items
        return tuple(p for p in items if p[0] in LIFTED), tuple(p for p in items if p[0] not in LIFTED)


def _fill(part: _Part, samples: Samples) -> tuple[bytes, list[int]]:
    starts, times, values = samples.starts, samples.times, samples.values
    for row, point in zip(part.rows, part.points, strict=True):
        value = values[row]
        point.time_unix_nano = times[row]
        if start := starts[row]:
            point.start_time_unix_nano = start
        if isinstance(value, float):
            # Always a double: the Collector takes a change of type for a new series.
            point.as_double = value
        elif value is None:
            point.flags = pb.DATA_POINT_FLAGS_NO_RECORDED_VALUE_MASK
            # Prometheus marks `_sum` stale only if there is one, and some consumers need a number's type.
            setattr(point, "as_double" if isinstance(point, pb.NumberDataPoint) else "sum", 0.0)
        else:
            point.bucket_counts[:] = counts = [int(count) for count in value[:-1]]
            point.count, point.sum = sum(counts), value[-1]
    return part.message.SerializeToString(), part.rows


def _resource(resource: Items, lifted: Items) -> list[KeyValue]:
    return _key_values(list((dict(resource) | dict(lifted)).items()))


def _key_values(pairs: list[tuple[str, Any]]) -> list[KeyValue]:
    typed: list[tuple[str, Any]] = [(k, float(v) if type(v) is int and v >= 2**63 else v) for k, v in pairs]
    return [KeyValue(key=key, value=AnyValue(**{_ANY_VALUE[type(value)]: value})) for key, value in typed]
