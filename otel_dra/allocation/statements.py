"""What the ledger says of its accounts. These are values, so any thread may read them."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from msgspec import Struct

from otel_dra.allocation.values import Allocation, Holder
from otel_dra.model import keys
from otel_dra.model.attributes import Attributes
from otel_dra.model.batch import Event, Point
from otel_dra.model.catalog import allocation as catalog
from otel_dra.model.cpulist import format_cpu_list
from otel_dra.model.subjects import Device


class GpuStatement(Struct, frozen=True, kw_only=True):
    """One holder or other user of a device in the last interval. A figure that is unknown is None."""

    device: Device
    holder: Holder | None
    """None for the host."""
    attributes: Attributes
    """Of its series."""
    allocations: tuple[Allocation, ...] = ()
    """Empty for a user that does not hold the device."""
    utilization: float | None = None
    memory: int | None = None
    idle_for: float | None = None

    def points(self) -> Iterator[Point]:
        for metric, value in (
            (catalog.GPU_MEMORY_USAGE, self.memory),
            (catalog.GPU_UTILIZATION, self.utilization),
            (catalog.GPU_IDLE_DURATION, self.idle_for),
        ):
            if value is not None:
                yield Point(metric, value, self.attributes)


class CpuStatement(Struct, frozen=True, kw_only=True):
    """One holder with all of its exclusive CPUs, in the last interval."""

    holder: Holder
    allocations: tuple[Allocation, ...]
    """One for each claim, or the CPU manager's."""
    assigned: frozenset[int]
    drift: frozenset[int]
    intruders: Mapping[str, frozenset[int]]
    """The assigned CPUs on which each other container may run, by its id."""
    utilization: float | None
    idle_for: float | None


class Record(Struct, frozen=True, kw_only=True):
    """An allocation from its start, and once it has ended, with its totals."""

    id: str
    allocations: tuple[Allocation, ...]
    start: int
    adopted: bool
    end: int | None = None
    incomplete: bool = False
    totals: Mapping[str, float] = {}
    """By `<measure>.<state>`."""

    @property
    def time(self) -> int:
        return self.start if self.end is None else self.end

    def event(self) -> Event:
        """Its end event if it has ended, and else its start event."""
        details: dict[str, str | float] = {
            keys.ALLOCATION_ID: self.id,
            "dra.allocation.start_time": self.start / 1e9,
            "dra.allocation.adopted": self.adopted,
        }
        name, verb = catalog.START_EVENT, "holds"
        if self.end is not None:
            name, verb = catalog.END_EVENT, "released"
            details["dra.allocation.end_time"] = self.end / 1e9
            details["dra.allocation.incomplete"] = self.incomplete
            details |= {f"dra.allocation.{total}": amount for total, amount in self.totals.items()}
        first = self.allocations[0]
        info = Attributes.shared_by(allocation.info for allocation in self.allocations)
        return Event(
            name, self.time, f"{first.holder} {verb} {_what(first)}", info, first.device, details=details
        )


def _what(allocation: Allocation) -> str:
    if allocation.device:
        return allocation.device.id
    if allocation.cpus:
        return f"CPUs {format_cpu_list(allocation.cpus)}"
    return allocation.resource or f"claim {allocation.claim_name}"
