"""Points and events, and the batches in which they travel."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Literal

from msgspec import Struct

from otel_dra.model.attributes import EMPTY, Attributes
from otel_dra.model.metric import Metric
from otel_dra.model.subjects import Device

Signal = Literal["metrics", "logs"]
Severity = Literal["INFO", "WARN", "ERROR"]


class Histogram(Struct, frozen=True):
    bounds: tuple[float, ...]
    counts: tuple[int, ...]
    """Per bucket, not running totals, and one more than there are bounds."""
    sum: float


class Point(Struct, frozen=True, gc=False):
    """One value of the series `(metric, attributes)`. All times are nanoseconds since the epoch."""

    metric: Metric
    value: float | Histogram
    attributes: Attributes = EMPTY
    """All of them, the subject's included."""
    subject: Device | None = None
    start: int = 0
    """When a counter was 0. Left at 0, its origin is unknown, as for one that runs from driver load."""
    time: int = 0
    """Left at 0, the batch's time."""
    held_at: int = 0
    """Where set, the point gets the subject's holder at that time, not the present one."""


class Event(Struct, frozen=True):
    """Something that happened once. It travels as an OTLP log record."""

    name: str
    time: int
    body: str
    attributes: Attributes = EMPTY
    subject: Device | None = None
    severity: Severity = "INFO"
    details: Mapping[str, str | int | float | bool] = {}
    """Further attributes, typed, that describe this occurrence only."""


class Batch(Struct, frozen=True):
    """One cycle's points (signal `metrics`) or events (signal `logs`).

    An exporter gets every live series in every metrics batch, so a series that is missing has ended.
    """

    signal: Signal
    time: int
    points: Sequence[Point] = ()
    events: Sequence[Event] = ()
    kinds: frozenset[str] = frozenset()
    """What the pipeline's receivers watch, of `gpu` and `cpu`."""
