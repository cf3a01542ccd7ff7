"""An account: what one container has used of one device or of one claim's CPUs, from start to end."""

from __future__ import annotations

import uuid
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from otel_dra.allocation.counters import Counters
from otel_dra.allocation.values import Allocation, Holder
from otel_dra.model import keys
from otel_dra.model.attributes import EMPTY, Attributes
from otel_dra.model.batch import Event
from otel_dra.model.catalog.allocation import END_EVENT, START_EVENT
from otel_dra.model.metric import Metric
from otel_dra.model.subjects import Device

STATES = {
    state: Attributes.of({keys.STATE: state})
    for state in ("busy", "idle", "unknown", "free", "kernel", "foreign")
}

Key = tuple[str, ...]
Phase = Literal["stays", "arrived", "left"]


class Measure(NamedTuple):
    """Something that is counted for the holder, for the bill and in the end event."""

    name: str
    per_holder: Metric
    usage: Metric


@dataclass(eq=False, slots=True)
class Account:
    key: Key
    attributes: Attributes
    """Of its series: the device's, the holder's and the claim's."""
    billed: Attributes = EMPTY
    device: Device | None = None
    allocations: tuple[Allocation, ...] = ()
    """Empty for an account without a grant, and for what no one holds."""
    phase: Phase = "stays"
    """In the interval that is being booked."""
    presence: float = 1.0
    """The fraction of that interval for which it held, which is an estimate unless it stays."""
    only_watched: bool = False
    """It has left because the API server said that it holds nothing."""
    id: str = ""
    """Empty until its start event, which waits while it is in doubt."""
    start: int = 0
    adopted: bool = False
    """It was there before the agent looked."""
    totals: dict[str, float] = field(default_factory=dict)
    """By `<measure>.<state>`."""
    idle_for: float = 0.0
    notes: dict[str, float] = field(default_factory=dict)
    """Other figures that must outlive a restart."""

    @property
    def holder(self) -> Holder:
        return self.allocations[0].holder

    @property
    def in_doubt(self) -> bool:
        return bool(self.allocations) and self.allocations[0].status == "claim_unverified"

    @property
    def cpus(self) -> frozenset[int]:
        return self.allocations[0].cpus or frozenset()

    def book(self, counters: Counters | None, measure: Measure, amounts: Mapping[str, float]) -> None:
        """Adds amounts by state. Without `counters` they are only noted, to be passed on later."""
        for state, amount in amounts.items():
            name = f"{measure.name}.{state}"
            self.totals[name] = self.totals.get(name, 0.0) + amount
            if counters is not None:
                counters.add(measure.per_holder, self.attributes | STATES[state], amount)
                counters.add(measure.usage, self.billed | STATES[state], amount)

    def describe(self, allocations: Iterable[Allocation]) -> None:
        """Takes the attributes from these. New ones start new series; the totals go on."""
        allocations = tuple(allocations)
        if allocations != self.allocations:
            self.allocations, self.device = allocations, allocations[0].device
            held = Attributes.shared_by(allocation.attributes for allocation in allocations)
            self.attributes = self.device.attributes | held if self.device else held
            self.billed = self.holder.billed | billed_as(self.device)

    def start_event(self) -> Event:
        self.id = str(uuid.uuid5(uuid.NAMESPACE_OID, repr((self.key, self.holder.pod_uid, self.start))))
        return self._event(START_EVENT, self.start, "holds", {})

    def end_event(self, end: int, *, incomplete: bool) -> Event:
        details = {
            "dra.allocation.end_time": end / 1e9,
            "dra.allocation.incomplete": incomplete,
            **{f"dra.allocation.{name}": total for name, total in self.totals.items()},
        }
        return self._event(END_EVENT, end, "released", details)

    def _event(self, name: str, time: int, verb: str, details: Mapping[str, float]) -> Event:
        info = Attributes.shared_by(allocation.info for allocation in self.allocations)
        what = self.device.id if self.device else f"CPUs {info.get(keys.CPUSET)}"
        known: dict[str, str | float] = {
            keys.ALLOCATION_ID: self.id,
            "dra.allocation.start_time": self.start / 1e9,
            "dra.allocation.adopted": self.adopted,
        }
        return Event(
            name, time, f"{self.holder} {verb} {what}", info, self.device, details={**known, **details}
        )


def account_key(allocation: Allocation) -> Key | None:
    """Attributes are left out, so that late detail does not start another account."""
    if allocation.device:
        return ("gpu", *allocation.holder.name, allocation.device.id)
    if allocation.cpus:
        return ("cpu", *allocation.holder.name, allocation.claim_name)
    return None


def billed_as(device: Device | None) -> Attributes:
    return Attributes.of({keys.HW_MODEL: device.model, keys.MIG_PROFILE: device.profile}) if device else EMPTY
