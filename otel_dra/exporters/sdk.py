"""Hands batches to any OpenTelemetry Python exporter."""

from __future__ import annotations

import contextlib
import pkgutil
import time
from importlib.metadata import entry_points
from typing import Any, Literal

from opentelemetry.logs import LogRecord, SeverityNumber
from opentelemetry.sdk.logs import ReadableLogRecord
from opentelemetry.sdk.metrics import ObservableCounter
from opentelemetry.sdk.metrics import export as sdk
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.util.instrumentation import InstrumentationScope

from otel_dra import __version__
from otel_dra.exporters.otlp.frames import Descriptor, FramePacker, unpack_events, unpack_frame
from otel_dra.exporters.otlp.series import Samples, Tracker
from otel_dra.exporters.sdk_log import LibraryLog
from otel_dra.model.batch import Batch, Signal
from otel_dra.model.errors import ConfigError, SourceError, StartError, nearest
from otel_dra.model.plugin import Context
from otel_dra.model.settings import Secret, Settings

SCOPE = InstrumentationScope("otel_dra", __version__)

_SIGNALS: tuple[Signal, ...] = ("metrics", "logs")


def _with_text_as(kind: type[str], value: Any, in_headers: bool = False) -> Any:
    if isinstance(value, dict):
        return {key: _with_text_as(kind, each, in_headers or key == "headers") for key, each in value.items()}
    if isinstance(value, list):
        return [_with_text_as(kind, each, in_headers) for each in value]
    # A header is text even where it looks like a number.
    return kind(value) if isinstance(value, str) or in_headers else value


class Choice(Settings, frozen=True):
    exporter: str | None = None
    """An entry point's name, such as `otlp_proto_grpc`, or `module:Class`."""
    arguments: dict[str, Any] = {}
    """For its constructor. Nobody knows which are secret, so all text is."""

    def __post_init__(self) -> None:
        self.arguments.update(_with_text_as(Secret, self.arguments))


class SdkSettings(Choice, frozen=True):
    metrics: Choice = Choice()
    logs: Choice = Choice()
    temporality: Literal["cumulative", "delta"] | None = None
    """By default, what the exporter prefers."""


class SdkExporter:
    """Hands metrics and events to any OpenTelemetry Python exporter, with no queue of its own."""

    Config = SdkSettings
    concurrent_signals = True
    """Each signal has an exporter of its own, so one that hangs need not hold up the other."""

    def __init__(self, config: SdkSettings, context: Context) -> None:
        self._config = config
        self._classes = {signal: found for signal in _SIGNALS if (found := _find(config, signal))}
        if not self._classes:
            known = _entry_points("metrics")
            wanted = config.exporter
            raise ConfigError(
                f'no installed exporter is named "{wanted}"; {nearest(wanted, known)}'
                if wanted
                else f"set exporter to module:Class or to one of: {', '.join(sorted(known))}"
            )
        self._arguments = {s: config.arguments | getattr(config, s).arguments for s in self._classes}
        self._resource = Resource(dict(context.resource.items))
        self._packer = FramePacker(context.resource, "")
        self._exporters: dict[Signal, Any] = {}
        self._log = LibraryLog(context, self._arguments)

    def start(self) -> None:
        self._log.attach()
        for signal, kind in self._classes.items():
            try:
                self._exporters[signal] = kind(**_with_text_as(str, self._arguments[signal]))
            except Exception as error:
                raise StartError(
                    f"cannot make {kind.__name__}: {self._quote(error)}; check arguments"
                ) from None
        # The SDK's own reader finds the preference here too.
        preferred = getattr(self._exporters.get("metrics"), "_preferred_temporality", None) or {}
        prefers_delta = preferred.get(ObservableCounter) is sdk.AggregationTemporality.DELTA
        self._delta = self._config.temporality == "delta" if self._config.temporality else prefers_delta
        self._tracker = Tracker(self._delta, {})

    def export(self, batch: Batch) -> None:
        if batch.signal not in self._exporters:
            raise SourceError(f"it has no exporter for {batch.signal}; set {batch.signal}.exporter")
        if batch.signal == "logs":
            self._hand_over("logs", self._log_records(batch))
            return
        everything = self._tracker.observe(unpack_frame(self._packer.metrics(batch)))
        accepted = False
        try:
            self._hand_over("metrics", self._metrics_data(*everything))
            accepted = True
        finally:
            for samples in everything:
                self._tracker.settle(samples, range(len(samples.values)), accepted)

    def close(self, deadline: float) -> None:
        for signal, exporter in self._exporters.items():
            limit = {"timeout_millis": max(deadline - time.monotonic(), 0) * 1000}
            with contextlib.suppress(Exception):
                exporter.shutdown(**(limit if signal == "metrics" else {}))

    def _hand_over(self, signal: Signal, data: object) -> None:
        name = self._classes[signal].__name__
        with self._log.collecting() as said:
            try:
                result = self._exporters[signal].export(data)
            except Exception as error:
                raise SourceError(f"{name} failed: {self._quote(error)}") from None
            if getattr(result, "name", "") == "FAILURE":
                why = f" ({said[-1]})" if said else ""
                raise SourceError(
                    f"{name} could not deliver {signal}{why}; check its arguments and its backend"
                )

    def _quote(self, error: Exception) -> str:
        return self._log.quote(f"{type(error).__name__}: {error}")

    def _metrics_data(self, *everything: Samples) -> sdk.MetricsData:
        points: dict[Descriptor, list[Any]] = {}
        for samples in everything:
            columns = zip(samples.table.series, samples.starts, samples.times, samples.values, strict=True)
            for series, start, moment, value in columns:
                if value is None:  # The SDK's points have no flags, so they cannot mark an end.
                    continue
                head = (dict(series.attributes.items), start, moment)
                if isinstance(value, tuple):
                    counts = [int(count) for count in value[:-1]]
                    point: Any = sdk.HistogramDataPoint(
                        *head, sum(counts), value[-1], counts, series.bounds or (), None, None
                    )
                else:
                    point = sdk.NumberDataPoint(*head, value)
                points.setdefault(series.metric, []).append(point)
        metrics = [sdk.Metric(m.name, m.description, m.unit, self._data(m, its)) for m, its in points.items()]
        return sdk.MetricsData(
            [sdk.ResourceMetrics(self._resource, [sdk.ScopeMetrics(SCOPE, metrics, "")], "")]
        )

    def _data(self, metric: Descriptor, points: list[Any]) -> sdk.Gauge | sdk.Sum | sdk.Histogram:
        monotonic = metric.instrument != "updowncounter"
        temporality = sdk.AggregationTemporality["DELTA" if self._delta and monotonic else "CUMULATIVE"]
        if isinstance(points[0], sdk.HistogramDataPoint):
            return sdk.Histogram(points, temporality)
        return sdk.Gauge(points) if metric.instrument == "gauge" else sdk.Sum(points, temporality, monotonic)

    def _log_records(self, batch: Batch) -> list[ReadableLogRecord]:
        records = (
            LogRecord(
                timestamp=event.time,
                observed_timestamp=batch.time,
                severity_text=event.severity,
                severity_number=SeverityNumber[event.severity],
                body=event.body,
                attributes={**event.details, **dict(event.attributes)},
                event_name=event.name,
            )
            for event in unpack_events(self._packer.events(batch)).events
        )
        return [ReadableLogRecord(record, self._resource, SCOPE) for record in records]


def _entry_points(signal: Signal) -> dict[str, str]:
    return {point.name: point.value for point in entry_points(group=f"opentelemetry_{signal}_exporter")}


def _find(config: SdkSettings, signal: Signal) -> Any:
    """The class for a signal. The shared name may be one that only the other signal has."""
    own: str | None = getattr(config, signal).exporter
    name = own or config.exporter or ""
    known = _entry_points(signal)
    if ":" not in name and name not in known:
        if own:
            raise ConfigError(f'{signal}.exporter: none is named "{own}"; {nearest(own, known)}')
        return None
    try:
        kind = pkgutil.resolve_name(known.get(name, name))
    except Exception as error:
        raise ConfigError(f'cannot load "{name}": {error}; check that its package is installed') from None
    if not isinstance(kind, type) or not hasattr(kind, "export"):
        raise ConfigError(f'"{name}" is not an exporter class')
    if own or name in known or issubclass(kind, sdk.MetricExporter) == (signal == "metrics"):
        return kind
    return None
