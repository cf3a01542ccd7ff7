"""What pods held when they were seen between two snapshots, since they may have gone by the second."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from otel_dra.allocation.inventory import Inventory
from otel_dra.allocation.resolve import Resolution
from otel_dra.allocation.values import Allocation
from otel_dra.allocation.vendors import Vendors
from otel_dra.node.edges import Edges, Sighting
from otel_dra.node.snapshot import Snapshot

Resolve = Callable[[Snapshot, Inventory, Sequence[Allocation]], Resolution]


class Sighted(NamedTuple):
    allocations: list[Allocation]
    """The pod's own."""
    resolution: Resolution
    """With those of the pods that named the same devices."""


class Sightings:
    def __init__(self) -> None:
        self._unused: dict[str, Sighting] = {}

    def add(self, edges: Edges | None) -> None:
        spans = edges.spans if edges else {}
        self._unused |= {uid: span.sighting for uid, span in spans.items() if span.sighting}

    def take(
        self,
        snapshot: Snapshot,
        edges: Edges | None,
        inventory: Inventory,
        last: Resolution,
        resolve: Resolve,
    ) -> list[Sighted]:
        """Resolves each, but for those of pods that started after the snapshot read the node."""
        sightings, self._unused = self._unused, {}
        found = []
        for uid, sighting in sightings.items():
            span = edges.spans.get(uid) if edges else None
            if (
                span
                and not span.gone
                and next(reversed(list(span.runs)), "") not in snapshot.containers.by_id
            ):
                self._unused[uid] = sighting
            else:
                found.append(_resolve(uid, sighting, inventory, last, resolve))
        return found


def _resolve(
    uid: str, sighting: Sighting, inventory: Inventory, last: Resolution, resolve: Resolve
) -> Sighted:
    then = Snapshot(
        time=0,
        monotonic=0.0,
        kubelet=sighting.kubelet,
        containers=sighting.containers,
        api=sighting.api,
        mig_instances=sighting.mig_instances,
    )
    names = {(pod.namespace, pod.name) for pod in sighting.kubelet.pods}
    resolution = resolve(then, inventory, [a for a in last.allocations if a.holder.pod_name in names])
    return Sighted([a for a in resolution.allocations if a.holder.pod_uid == uid], resolution)


def lasting_devices(now: Inventory, before: Collection[str]) -> Inventory:
    """Without MIG instances that are new: one may have taken the place of a sighted pod's."""
    if not before or all(device.id in before for device in now.devices):
        return now
    return Inventory((d for d in now.devices if not d.parent or d.id in before), now.remembered)


def with_stand_in(allocation: Allocation, inventory: Inventory, vendors: Vendors) -> Allocation:
    """A MIG instance that came and went unseen is billed by what its name says of it."""
    vendor = vendors.of_driver(allocation.driver)
    if allocation.status == "mig_not_found" and vendor:
        device = vendor.stand_in(allocation, inventory.of_vendor(vendor.name))
        if device:
            return replace(allocation, status="holds", device=device)
    return allocation
