"""Prints what an exporter would be given."""

from __future__ import annotations

import json
import math
import sys
import threading
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Literal

from otel_dra.model.batch import Batch, Event, Histogram, Point
from otel_dra.model.plugin import Context
from otel_dra.model.settings import Settings
from otel_dra.model.text import printable_text

_stdout = threading.Lock()


class DebugSettings(Settings, frozen=True):
    verbosity: Literal["basic", "normal", "detailed"] | None = None
    """By default `basic` for text, as in the Collector, and `detailed` for JSON."""
    format: Literal["text", "json"] = "text"


class DebugExporter:
    """Prints metrics and events to standard output, as text or JSON lines."""

    Config = DebugSettings

    def __init__(self, config: DebugSettings, context: Context) -> None:
        self._json = config.format == "json"
        self._verbosity = config.verbosity or ("detailed" if self._json else "basic")
        self._id, self._resource = context.id, dict(context.resource.items)

    def export(self, batch: Batch) -> None:
        records = self._records(batch)
        lines = map(json.dumps, records) if self._json else map(printable_text, map(_line, records))
        text = "".join(f"{line}\n" for line in lines)
        with _stdout:
            encoding = sys.stdout.encoding or "utf-8"
            sys.stdout.write(text.encode(encoding, "backslashreplace").decode(encoding))
            sys.stdout.flush()

    def _records(self, batch: Batch) -> Iterator[dict[str, Any]]:
        detailed = self._verbosity == "detailed"
        summary: dict[str, Any] = {"type": "batch", "name": self._id, "signal": batch.signal}
        summary |= {"items": len(batch.points) + len(batch.events), "time": batch.time}
        yield summary | ({"resource": self._resource} if detailed else {})
        if self._verbosity != "basic":
            yield from (_point(point, batch.time, detailed) for point in batch.points)
            yield from (_event(event) for event in batch.events)


def _point(point: Point, time: int, detailed: bool) -> dict[str, Any]:
    metric, value = point.metric, point.value
    record: dict[str, Any] = {
        "type": "point",
        "name": metric.name,
        "attributes": dict(point.attributes.items),
    }
    if isinstance(value, Histogram):
        bounds = [_finite(bound) for bound in value.bounds]
        record["value"] = {"bounds": bounds, "counts": list(value.counts), "sum": _finite(value.sum)}
    else:
        record["value"] = _finite(value)
    if detailed:
        record |= {"instrument": metric.instrument, "unit": metric.unit}
        record |= {"start": point.start, "time": point.time or time}
    return record


def _event(event: Event) -> dict[str, Any]:
    details = {key: _finite(value) for key, value in event.details.items()}
    return {
        "type": "event",
        "name": event.name,
        "attributes": details | dict(event.attributes.items),
        "severity": event.severity,
        "body": event.body,
        "time": event.time,
    }


def _finite(value: object) -> object:
    """JSON has no NaN or infinity."""
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value


def _line(record: Mapping[str, Any]) -> str:
    attributes = f"{{{','.join(_pairs(record['attributes'].items()))}}}" if "attributes" in record else ""
    rest = _pairs(pair for pair in record.items() if pair[0] not in ("type", "name", "attributes"))
    return f"{record['type']} {record['name']}{attributes} {' '.join(rest)}"


def _pairs(pairs: Iterable[tuple[str, Any]]) -> list[str]:
    return [f"{key}={json.dumps(value, ensure_ascii=False)}" for key, value in pairs]
