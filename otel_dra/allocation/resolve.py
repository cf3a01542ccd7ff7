"""Who holds what, with the evidence."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

from msgspec.structs import replace

from otel_dra.allocation.grants import Grants
from otel_dra.allocation.holders import Directory, add_detail
from otel_dra.allocation.inventory import Inventory
from otel_dra.allocation.values import UNRESOLVED, Allocation
from otel_dra.model.attributes import Attributes
from otel_dra.node.api.view import ApiView, Name
from otel_dra.node.snapshot import Snapshot


class Resolution:
    def __init__(self, allocations: Iterable[Allocation] = ()) -> None:
        self.allocations = tuple(allocations)
        """All of them, whatever their status."""
        self.holding: dict[str, list[Allocation]] = {}
        """Those that hold a GPU or MIG instance, by its id."""
        for allocation in self.allocations:
            if allocation.status == "holds" and allocation.device:
                self.holding.setdefault(allocation.device.id, []).append(allocation)
        self.attributes = {
            device: Attributes.shared_by(allocation.attributes for allocation in allocations)
            for device, allocations in self.holding.items()
        }
        """What each held device's holders have in common."""
        self.unresolved = Counter(a.status for a in self.allocations if a.status in UNRESOLVED)


def resolve(
    snapshot: Snapshot,
    inventory: Inventory | None,
    cpu_claims: Mapping[str, frozenset[int]] | None,
    previous: Sequence[Allocation] = (),
    own_pod: Name | None = None,
) -> Resolution:
    """`inventory` and `cpu_claims` are None where no receiver watches GPUs, or CPUs.

    `previous` is the last result. It supplies what a source that has dropped out said before.
    """
    directory = Directory(snapshot)
    found: dict[tuple[str, ...], Allocation] = {}
    earlier = {allocation.key: allocation for allocation in previous}
    if snapshot.kubelet is not None:
        api = snapshot.api or ApiView()
        grants = Grants(
            snapshot.kubelet, api, directory, snapshot.mig_instances, inventory, cpu_claims, earlier, own_pod
        )
        for allocation in grants:
            if old := grants.earlier(allocation):
                if old.status == "finished" and not allocation.holder.pod_uid:
                    allocation = old  # Its log links have gone, and nothing shows a new pod of its name.
                holder = add_detail(old.holder, allocation.holder)
                allocation = replace(
                    allocation, holder=holder, claim_uid=old.claim_uid or allocation.claim_uid
                )
            # Two pods of one name can be listed at once. A finished one must not hide the other.
            if allocation.status != "finished" or allocation.key not in found:
                found[allocation.key] = allocation

    with_claims = {a.holder.name for a in found.values() if a.source == "dra" and a.status != "not_prepared"}
    for key, old in earlier.items():
        if key not in found and _stands(old, snapshot, directory, old.holder.name in with_claims):
            name = (old.holder.namespace, old.holder.pod)
            now = directory.holder(name, old.holder.pod_uid, old.holder.container)
            found[key] = replace(old, holder=add_detail(old.holder, now))

    allocations = _without_contested(_containers_before_pods(list(found.values())))
    allocations = _one_container_per_cpu_claim(allocations, directory)
    # An unchanged allocation stays the same object, and so keeps its attribute sets.
    return Resolution(earlier[a.key] if earlier.get(a.key) == a else a for a in allocations)


def _stands(old: Allocation, snapshot: Snapshot, directory: Directory, has_claims: bool) -> bool:
    """Whether an allocation that the kubelet does not report now is still true."""
    if snapshot.kubelet is None:
        return directory.runs(old.holder) is not False
    if not directory.is_listed((old.holder.namespace, old.holder.pod)):
        # A kubelet that has just started answers before it has heard of its pods.
        return snapshot.kubelet.restarted and directory.runs(old.holder) is not False
    # A running container cannot lose a claim. The kubelet reports none if it misses one of them, and
    # only the API server shows an init container's.
    if old.source != "dra" or old.status == "not_prepared" or has_claims:
        return False
    if not old.holder.container and snapshot.api and snapshot.api.pods_live:
        return False
    return directory.runs(old.holder) is True


def _containers_before_pods(allocations: list[Allocation]) -> list[Allocation]:
    """A pod alone holds a claim's device only if no container has it, in that pod or another."""

    def device(a: Allocation) -> tuple[str, ...]:
        return a.claim_namespace, a.claim_name, a.driver, a.name

    taken = {
        device(a) for a in allocations if a.holder.container and a.status not in ("other_request", "finished")
    }
    return [a for a in allocations if a.holder.container or a.source != "dra" or device(a) not in taken]


def _without_contested(allocations: list[Allocation]) -> list[Allocation]:
    """Where two claims name one device, either may be a watcher, and only the API server can tell."""
    claims: dict[tuple[str, str], set[Name]] = {}
    for a in allocations:
        if a.source == "dra" and a.kind == "gpu" and (a.granted or a.status == "claim_unverified"):
            claims.setdefault((a.pool, a.name), set()).add((a.claim_namespace, a.claim_name))
    result = []
    for a in allocations:
        rivals = claims.get((a.pool, a.name), set()) - {(a.claim_namespace, a.claim_name)}
        if rivals and a.kind == "gpu" and a.granted and not a.verified:
            step = f"claim {'/'.join(min(rivals))} names the same device"
            a = replace(a, status="claim_unverified", steps=(*a.steps, step))
        result.append(a)
    return result


def _one_container_per_cpu_claim(allocations: list[Allocation], directory: Directory) -> list[Allocation]:
    """The CPU driver lets only one container start with a claim, but the kubelet lists it for all."""
    claimed = [a for a in allocations if a.kind == "cpu" and a.source == "dra" and a.status == "holds"]
    running = {a.holder.name: directory.runs(a.holder) for a in claimed}
    taken = {(a.claim_namespace, a.claim_name) for a in claimed if running[a.holder.name]}
    refused = {
        a.key
        for a in claimed
        if (a.claim_namespace, a.claim_name) in taken and running[a.holder.name] is False
    }
    return [replace(a, status="not_running") if a.key in refused else a for a in allocations]
