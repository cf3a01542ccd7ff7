"""What pods held when they were seen between two snapshots, since they may have gone by the second."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from otel_dra.allocation.inventory import Inventory
from otel_dra.allocation.resolve import Resolution
from otel_dra.allocation.values import Allocation
from otel_dra.allocation.vendors import Vendors
from otel_dra.node.api.view import ApiView, Name
from otel_dra.node.containers import Containers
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
        self._of_pods: dict[str, Sighting] = {}
        """By UID, those that are yet to be used."""
        self._of_the_node: list[Sighting] = []

    def add(self, edges: Edges | None) -> None:
        spans = edges.spans if edges else {}
        self._of_pods |= {uid: span.sighting for uid, span in spans.items() if span.sighting}

    def add_unbooked(self, snapshot: Snapshot) -> None:
        """A snapshot that is not booked is a sighting of all its pods. The first and the last are kept."""
        if kubelet := snapshot.kubelet:
            containers, api, mig = snapshot.containers, snapshot.api, snapshot.mig_instances
            self._of_the_node[1:] = [
                Sighting(kubelet=kubelet, containers=containers, api=api, mig_instances=mig)
            ]

    def take(
        self,
        snapshot: Snapshot,
        edges: Edges | None,
        inventory: Inventory,
        last: Resolution,
        resolve: Resolve,
    ) -> list[Sighted]:
        """Resolves each, but for those of pods that started after the snapshot read the node."""
        of_pods, self._of_pods = self._of_pods, {}
        found = []
        for uid, sighting in of_pods.items():
            span = edges.spans.get(uid) if edges else None
            if (
                span
                and not span.gone
                and next(reversed(list(span.runs)), "") not in snapshot.containers.by_id
            ):
                self._of_pods[uid] = sighting
            else:
                then = _resolve(sighting, snapshot.api, inventory, last, resolve)
                found.append(Sighted([a for a in then.allocations if a.holder.pod_uid == uid], then))
        while self._of_the_node:
            then = _resolve(self._of_the_node.pop(), snapshot.api, inventory, last, resolve)
            found.append(Sighted(list(then.allocations), then))
        return found


def _resolve(
    sighting: Sighting, api_now: ApiView | None, inventory: Inventory, last: Resolution, resolve: Resolve
) -> Resolution:
    names = {(pod.namespace, pod.name) for pod in sighting.kubelet.pods}
    then = Snapshot(
        time=0,
        monotonic=0.0,
        kubelet=sighting.kubelet,
        containers=sighting.containers,
        api=sighting.api and _completed(sighting.api, api_now or ApiView(), names, sighting.containers),
        mig_instances=sighting.mig_instances,
    )
    return resolve(then, inventory, [a for a in last.allocations if a.holder.pod_name in names])


def _completed(then: ApiView, now: ApiView, names: Collection[Name], containers: Containers) -> ApiView:
    """With the answers that have come since. No more are awaited, and a pod that ran was not finished."""
    running = containers.pod_uids or ()
    pods = {name: now.pods[name] for name in names if name in now.pods and now.pods[name].uid in running}
    pods |= then.pods
    return replace(
        then,
        pods={
            name: replace(pod, finished=False) if pod.uid in running else pod for name, pod in pods.items()
        },
        claims={**now.claims, **then.claims},
        pools=then.pools or now.pools,
        awaited=frozenset(),
    )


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
