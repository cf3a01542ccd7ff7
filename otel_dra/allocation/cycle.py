"""The result of one cycle, which every pipeline sees alike."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from msgspec import Struct

from otel_dra.allocation.inventory import Inventory
from otel_dra.allocation.resolve import Resolution
from otel_dra.allocation.values import Allocation
from otel_dra.model.batch import Event, Point
from otel_dra.model.readings import GpuReading, Readings
from otel_dra.node.snapshot import Snapshot


class Cycle(Struct, frozen=True, kw_only=True):
    """Processors only read it."""

    snapshot: Snapshot
    readings: Mapping[str, Readings]
    """By receiver id. A receiver that failed has empty ones."""
    inventory: Inventory
    gpus: Mapping[str, GpuReading]
    """By device id, with relayed activity filled in."""
    resolution: Resolution
    totals: Sequence[Point]
    """The ledger's series, with all their attributes."""
    events: Sequence[Event]
    """The ledger's events."""
    held_then: Mapping[tuple[str, int], Sequence[Allocation]]
    """By device id and time, for each receiver's event and each point with `held_at`."""
