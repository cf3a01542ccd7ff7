"""Where each holder's CPUs are, and who else may run on them."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from otel_dra.allocation.accounts import Account
from otel_dra.allocation.resolve import Resolution
from otel_dra.allocation.values import Holder, same_uid
from otel_dra.model.batch import Point
from otel_dra.model.catalog import cpu as catalog
from otel_dra.model.cpus import CpuReading, Topology
from otel_dra.node.snapshot import Snapshot

Name = tuple[str, str, str]


@dataclass(eq=False)
class Placement:
    """One holder: a container with all of its claims, or the containers that share a pod-level set."""

    accounts: list[Account]
    assigned: frozenset[int]
    containers: frozenset[str] = frozenset()
    """The ids of those that run. With none, the holder can be neither wronged nor measured."""
    effective: frozenset[int] = frozenset()
    intruders: dict[str, frozenset[int]] = field(default_factory=dict)
    """The assigned CPUs on which each other container may run, by its id."""

    @property
    def holder(self) -> Holder:
        return self.accounts[0].holder

    @property
    def confined(self) -> bool:
        return bool(self.effective) and self.effective <= self.assigned

    @property
    def drift(self) -> frozenset[int]:
        return self.assigned ^ self.effective


def place(
    accounts: Sequence[Account], reading: CpuReading | None, snapshot: Snapshot
) -> dict[Name, Placement]:
    by_holder: dict[Name, list[Account]] = {}
    for account in sorted(accounts, key=lambda account: account.key):
        by_holder.setdefault(account.holder.name, []).append(account)
    effective = (reading.effective if reading else None) or {}

    placements = {}
    held_by: dict[int, list[Placement]] = {}
    for name, own in by_holder.items():
        holder = own[0].holder
        ids = {holder.container_id}
        if not holder.container:
            ids = {
                id for id, container in _of_pod(holder, snapshot) if (*name[:2], container) not in by_holder
            }
        running = frozenset(id for id in ids if id in effective)
        placement = placements[name] = Placement(
            own,
            frozenset[int]().union(*(account.cpus for account in own)),
            running,
            frozenset[int]().union(*(effective[id] for id in running)),
        )
        for cpu in placement.assigned if running else ():
            held_by.setdefault(cpu, []).append(placement)

    alike: dict[frozenset[int], list[str]] = {}
    for id, cpus in effective.items():
        alike.setdefault(cpus, []).append(id)
    for cpus, containers in alike.items():
        for placement in {placement for cpu in cpus for placement in held_by.get(cpu, ())}:
            others = (id for id in containers if id not in placement.containers)
            placement.intruders.update(dict.fromkeys(others, cpus & placement.assigned))
    return placements


def placement_points(
    placements: Mapping[Name, Placement], topology: Topology, resolution: Resolution
) -> Iterator[Point]:
    on_core: dict[int, set[Name]] = {}
    for name, placement in placements.items():
        for cpu in placement.assigned & topology.core.keys():
            on_core.setdefault(topology.core[cpu], set()).add(name)
    gpu_nodes = _gpu_nodes(placements, resolution)

    for name, placement in placements.items():
        overlap = frozenset[int]().union(*set(placement.intruders.values()))
        # These belong to no claim. They go to the first, so that a sum over the container is right.
        outside = placement.effective - placement.assigned
        near = gpu_nodes.get(name, {None})
        for account in placement.accounts:
            cpus, attributes = account.cpus, account.attributes
            yield Point(catalog.ASSIGNED, len(cpus), attributes)
            if placement.containers:
                yield Point(catalog.OVERLAP, len(cpus & overlap), attributes)
                yield Point(catalog.DRIFT, len(cpus - placement.effective) + len(outside), attributes)
                outside = frozenset()
            if cores := [topology.core[cpu] for cpu in cpus if cpu in topology.core]:
                yield Point(catalog.SHARED_CORES, sum(len(on_core[core]) > 1 for core in cores), attributes)
            nodes = [topology.numa_node[cpu] for cpu in cpus if cpu in topology.numa_node]
            if nodes and None not in near:
                yield Point(catalog.REMOTE, sum(node not in near for node in nodes), attributes)


def _gpu_nodes(placements: Mapping[Name, Placement], resolution: Resolution) -> dict[Name, set[int | None]]:
    """The NUMA nodes of each holder's GPUs, with None for one that is unknown."""
    nodes: dict[Name, set[int | None]] = {}
    for allocation in resolution.allocations:
        if allocation.kind == "gpu" and allocation.granted:
            name = allocation.holder.name
            # A container with no CPUs of its own runs on its pod's.
            name = name if name in placements else (name[0], name[1], "")
            nodes.setdefault(name, set()).add(allocation.device.numa_node if allocation.device else None)
    return nodes


def _of_pod(holder: Holder, snapshot: Snapshot) -> Iterator[tuple[str, str]]:
    """The ids and names of a pod's containers."""
    name = (holder.namespace, holder.pod)
    for id, link in snapshot.containers.by_id.items():
        if (link.namespace, link.pod) == name and same_uid(link.pod_uid, holder.pod_uid):
            yield id, link.name
    pod = snapshot.api.pods.get(name) if snapshot.api else None
    if pod and same_uid(pod.uid, holder.pod_uid):
        yield from ((container.id, container.name) for container in pod.containers)
