"""What is queued for a cycle. These layouts are stored, so a change to one needs a new storage format.

A frame of metrics is a table of series and a column of values. The table seldom changes, so it is packed
once, and a frame takes a twentieth of the room of the request that it becomes.
"""

from __future__ import annotations

import zlib
from collections.abc import Mapping, Sequence
from typing import Any

from msgspec import Struct, msgpack

from otel_dra.model.attributes import Attributes, Items
from otel_dra.model.batch import Batch, Histogram, Severity
from otel_dra.model.metric import Instrument

Value = float | tuple[float, ...]
"""A histogram is its bucket counts and then its sum."""
Bounds = tuple[float, ...] | None

SEQUEL = "+"
"""Ends the name of a stream whose counters go on from another's, which sends what they counted before."""


class Descriptor(Struct, frozen=True, array_like=True, cache_hash=True):
    name: str
    instrument: Instrument
    unit: str
    description: str


class Series(Struct, frozen=True, gc=False):
    metric: Descriptor
    attributes: Attributes
    origin: int
    """`Point.start`."""
    bounds: Bounds


class Table(Struct, frozen=True):
    resource: Items
    series: Sequence[Series]


class _PackedTable(Struct, array_like=True):
    resource: Items
    metrics: list[Descriptor]
    attributes: list[Items]
    rows: list[tuple[int, int, int, Bounds]]


class Frame(Struct, frozen=True, array_like=True):
    stream: str
    """Frames of one stream follow on from each other. An agent without the storage starts its own."""
    time: int
    table: bytes
    values: list[Value]
    times: dict[int, int]
    """By row, for the points that have a time of their own."""
    provisional: bool = False
    """It was made before the storage was had, so an earlier stream's frames may yet be sent after it."""


class StoredEvent(Struct, frozen=True, array_like=True):
    name: str
    time: int
    severity: Severity
    body: str
    attributes: Items
    details: Mapping[str, str | int | float | bool]


class EventFrame(Struct, frozen=True, array_like=True):
    resource: Items
    time: int
    events: list[StoredEvent]


class FramePacker:
    def __init__(self, resource: Attributes, stream: str) -> None:
        self._resource, self._stream = resource.items, stream
        self._rows: list[Any] | None = None
        self._table = b""

    def metrics(self, batch: Batch, provisional: bool = False) -> bytes:
        points = batch.points
        rows = [
            (p.metric, p.attributes, p.start, p.value.bounds if isinstance(p.value, Histogram) else None)
            for p in points
        ]
        if rows != self._rows:
            described = {
                m: Descriptor(m.name, m.instrument, m.unit, m.description) for m in {r[0] for r in rows}
            }
            series = [Series(described[metric], *rest) for metric, *rest in rows]  # type: ignore[arg-type]
            self._rows, self._table = rows, pack_table(Table(self._resource, series))
        values: list[Value] = [
            (*p.value.counts, p.value.sum) if isinstance(p.value, Histogram) else float(p.value)
            for p in points
        ]
        times = {row: p.time for row, p in enumerate(points) if p.time}
        return msgpack.encode(Frame(self._stream, batch.time, self._table, values, times, provisional))

    def events(self, batch: Batch) -> bytes:
        events = [
            StoredEvent(e.name, e.time, e.severity, e.body, e.attributes.items, dict(e.details))
            for e in batch.events
        ]
        return _compress(EventFrame(self._resource, batch.time, events))


def pack_table(table: Table) -> bytes:
    metrics: dict[Descriptor, int] = {}
    sets: dict[Attributes, int] = {}
    rows = [
        (
            metrics.setdefault(s.metric, len(metrics)),
            sets.setdefault(s.attributes, len(sets)),
            s.origin,
            s.bounds,
        )
        for s in table.series
    ]
    return _compress(_PackedTable(table.resource, list(metrics), [each.items for each in sets], rows))


def unpack_table(packed: bytes) -> Table:
    table = msgpack.decode(zlib.decompress(packed), type=_PackedTable)
    sets = [Attributes.ordered(items) for items in table.attributes]
    series = [Series(table.metrics[m], sets[a], origin, bounds) for m, a, origin, bounds in table.rows]
    return Table(table.resource, series)


def unpack_frame(payload: bytes) -> Frame:
    return msgpack.decode(payload, type=Frame)


def unpack_events(payload: bytes) -> EventFrame:
    return msgpack.decode(zlib.decompress(payload), type=EventFrame)


def _compress(value: Struct) -> bytes:
    try:
        packed = msgpack.encode(value)
    except (UnicodeEncodeError, OverflowError):
        packed = msgpack.encode(_encodable(value))
    return zlib.compress(packed, 1)


def _encodable(value: Any) -> Any:
    """A file or process name need not be UTF-8, and one such name must not cost the whole cycle."""
    if isinstance(value, str):
        return value.encode(errors="backslashreplace").decode()
    if isinstance(value, Struct):
        return [_encodable(getattr(value, field)) for field in value.__struct_fields__]
    if isinstance(value, dict):
        return {_encodable(key): _encodable(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [_encodable(each) for each in value]
    return float(value) if isinstance(value, int) and abs(value) >= 2**63 else value
