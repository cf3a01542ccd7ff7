"""Pods that came and went while the agent did not watch. The API server shows when, but not on which device.

Their device-plugin GPUs are billed as `unknown`, out of the time that the resource's GPUs had no holder.
Each GPU's own series keep that time as no one's. A claim's devices cannot be known, so it gets only events.
"""

from __future__ import annotations

import uuid
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass

from msgspec.structs import replace

from otel_dra.allocation.accounts import STATES, billed_as
from otel_dra.allocation.counters import Counters
from otel_dra.allocation.interval import Interval
from otel_dra.allocation.inventory import Inventory
from otel_dra.allocation.measures import RESERVED_TIME, TIME
from otel_dra.allocation.statements import Record
from otel_dra.allocation.values import Allocation
from otel_dra.allocation.vendors import Vendors
from otel_dra.model.catalog.allocation import USAGE_GPU_RESERVED_TIME
from otel_dra.model.subjects import Device
from otel_dra.node.api.view import Name, Pod

_SECOND = 10**9
"""The API server rounds its times down to this."""
_ROUNDING = 1e-6


@dataclass
class Unheld:
    """The part of an unwatched interval that was booked to no one, of one device."""

    device: Device
    size: float
    seconds: float


@dataclass
class MissedPods:
    interval: Interval
    counters: Counters
    inventory: Inventory
    vendors: Vendors
    unheld: Mapping[str, Unheld]

    def book(self, accounted_for: Collection[str]) -> list[Record]:
        """Returns the starts and ends of all but the pods with these UIDs, which had accounts."""
        records = []
        for name, pod in self._missed(accounted_for):
            start = max(pod.started, self.interval.time_at(0))
            end = max(min(pod.ended, self.interval.snapshot.time), start)
            for allocation, count in self._allocations(name, pod):
                id = str(uuid.uuid5(uuid.NAMESPACE_OID, repr((allocation.key, pod.uid, pod.started))))
                began = Record(id=id, allocations=(allocation,), start=start, adopted=True)
                totals = self._bill(allocation, count * (end - start) / 1e9) if count else {}
                records += [began, replace(began, end=end, incomplete=True, totals=totals)]
        return records

    def _missed(self, accounted_for: Collection[str]) -> list[tuple[Name, Pod]]:
        api = self.interval.snapshot.api
        since = max(self.interval.time_at(0), self.interval.last_booked)  # The clock may have been set back.
        return [
            (name, pod)
            for name, pod in (api.pods.items() if api else ())
            if pod.ended > since and pod.started + _SECOND > since and pod.uid not in accounted_for
        ]

    def _allocations(self, name: Name, pod: Pod) -> Iterator[tuple[Allocation, int]]:
        """Each with the number of ids that it had, or 0 if that is unknown."""
        for spec in pod.containers:
            if spec.role == "init" or not spec.id:
                continue
            holder = self.interval.directory.holder(name, pod.uid, spec.name)
            for claim in sorted({use.claim for use in spec.claims}):
                yield Allocation(holder=holder, source="dra", claim_namespace=name[0], claim_name=claim), 0
            for resource, count in spec.resources.items():
                if not spec.claims and self._offered(resource):
                    yield (
                        Allocation(holder=holder, source="device_plugin", kind="gpu", resource=resource),
                        count,
                    )

    def _ids(self, resource: str) -> tuple[str, ...]:
        kubelet = self.interval.snapshot.kubelet
        return kubelet.allocatable.get(resource, ()) if kubelet else ()

    def _offered(self, resource: str) -> list[Unheld]:
        """The devices behind a resource."""
        found = {}
        for vendor, parsed in filter(
            None, (self.vendors.parse_id(resource, id) for id in self._ids(resource))
        ):
            find = parsed.form.find
            device = find(parsed.match, self.inventory.of_vendor(vendor.name)) if find else None
            if device and device.id in self.unheld:
                found[device.id] = self.unheld[device.id]
        return list(found.values())

    def _bill(self, allocation: Allocation, id_seconds: float) -> dict[str, float]:
        devices = self._offered(allocation.resource)
        due = id_seconds * sum(one.size for one in devices) / len(self._ids(allocation.resource))
        billed = 0.0
        for one in devices:
            seconds = max(min(due - billed, one.seconds - _ROUNDING), 0.0)
            if seconds:
                one.seconds -= seconds
                billed += seconds
                nobodys, own = billed_as(one.device), allocation.holder.billed | billed_as(one.device)
                self.counters.add(TIME.usage, nobodys | STATES["unknown"], -seconds)
                self.counters.add(TIME.usage, own | STATES["unknown"], seconds)
                self.counters.add(USAGE_GPU_RESERVED_TIME, own, seconds)
        return {TIME.total("unknown"): billed, RESERVED_TIME: billed}
