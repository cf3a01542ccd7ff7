"""What each container was given, as far as one pod's own facts say. `resolve` then compares the pods."""

from __future__ import annotations

import functools
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from msgspec.structs import replace

from otel_dra.allocation.device_ids import GpuId, parse_gpu_id
from otel_dra.allocation.device_names import GPU_DRIVER, MigName, find_device, is_gpu, parse_mig_name
from otel_dra.allocation.holders import Directory
from otel_dra.allocation.inventory import Inventory
from otel_dra.allocation.values import Allocation, Holder, continues, same_uid
from otel_dra.model.cpulist import format_cpu_list
from otel_dra.node.api.view import ApiView, Claim, ClaimUse, Name, Pod, SliceDevice
from otel_dra.node.mig import instance_key
from otel_dra.node.podresources import ClaimDevice, ListedClaim, ListedPod, PodResources

CPU_DRIVER = "dra.cpu"

MAX_OTHER_IDS = 64
"""Some plugins count memory in thousands of ids. Above this, a resource that is no GPU gets one series."""


@dataclass
class Grants:
    kubelet: PodResources
    api: ApiView
    directory: Directory
    mig_instances: Mapping[str, tuple[int, int, int]]
    inventory: Inventory | None
    """None where no receiver watches GPUs; likewise `cpu_claims`."""
    cpu_claims: Mapping[str, frozenset[int]] | None
    previous: Mapping[tuple[str, ...], Allocation]
    own_pod: Name | None

    def __iter__(self) -> Iterator[Allocation]:
        for pod in self.kubelet.pods:
            name = (pod.namespace, pod.name)
            known = self.api.pods.get(name)
            if not (
                pod.cpus
                or any(c.claims or c.resources or c.cpus for c in pod.containers)
                or (known and (known.uid in self._reserved or any(spec.claims for spec in known.containers)))
            ):
                continue
            identity = self.directory.identify(pod)
            for allocation in self._of_pod(pod, identity.uid):
                first, *rest = allocation.steps
                allocation = replace(allocation, steps=(first, identity.step, *rest))
                if name == self.own_pod:
                    allocation = replace(allocation, status="own_pod")
                elif identity.finished:
                    allocation = replace(allocation, status="finished")
                yield allocation

    def earlier(self, allocation: Allocation) -> Allocation | None:
        old = self.previous.get(allocation.key)
        return old if old and continues(old, allocation) else None

    def _of_pod(self, pod: ListedPod, uid: str) -> Iterator[Allocation]:
        name = (pod.namespace, pod.name)
        spec = self.directory.pod(name, uid)
        uses = {container.name: container.claims for container in spec.containers} if spec else {}
        claimed: list[Allocation] = []
        for container in pod.containers:
            holder = self.directory.holder(name, uid, container.name)
            for listed in container.claims:
                claimed += self._of_claim(holder, listed, uses.get(container.name), "podresources lists")
            for resource, ids in container.resources.items():
                yield from self._of_resource(holder, resource, ids)
            if container.cpus and self.cpu_claims is not None:
                yield _of_cpu_manager(holder, container.cpus)
        pool = pod.cpus.difference(*(container.cpus for container in pod.containers))
        if pool and self.cpu_claims is not None:
            yield _of_cpu_manager(self.directory.holder(name, uid, ""), pool)
        if spec:
            claimed += self._unlisted(name, spec, claimed)
        yield from claimed

    def _unlisted(self, name: Name, pod: Pod, listed: list[Allocation]) -> list[Allocation]:
        """What only the API server shows: init containers' claims, and all claims on some kubelets."""
        holders = {spec.name: self.directory.holder(name, pod.uid, spec.name) for spec in pod.containers}
        if not any(holder.container_id for holder in holders.values()):
            return []  # Only a container that has started proves that the pod's claims are prepared.
        seen = {(allocation.holder.container, allocation.claim_name) for allocation in listed}
        found: list[Allocation] = []
        claims: dict[str, ListedClaim] = {}
        named = {use.claim for spec in pod.containers for use in spec.claims}
        for claim_name in sorted(named.union(self._reserved.get(pod.uid, ()))):
            if claim := self.api.claims.get((name[0], claim_name)):
                devices = tuple(sorted({ClaimDevice(r.driver, r.pool, r.device) for r in claim.results}))
                claims[claim_name] = ListedClaim(name[0], claim_name, devices, uid=claim.uid)
        for spec in pod.containers:
            for claim_name in sorted({use.claim for use in spec.claims}):
                if entry := claims.get(claim_name):
                    holder = holders[spec.name]
                    if (spec.name, claim_name) not in seen and (
                        spec.role != "init" or self.directory.runs(holder)
                    ):
                        found += self._of_claim(holder, entry, spec.claims, "the API server shows")

        # A device stays reserved for the pod when no container has it, as after an init container.
        whole_pod = self.directory.holder(name, pod.uid, "")
        taken = {(a.claim_name, a.name) for a in (*listed, *found) if a.status != "other_request"}
        for entry in claims.values():
            rest = tuple(
                d for d in entry.devices if (entry.name, d.name) not in taken and d.driver != CPU_DRIVER
            )
            if rest and (entry.name, "") not in taken:  # An unprepared claim has no device name.
                found += self._of_claim(whole_pod, replace(entry, devices=rest), None, "the pod alone has")
        return found

    def _of_claim(
        self, holder: Holder, listed: ListedClaim, uses: tuple[ClaimUse, ...] | None, seen_as: str
    ) -> Iterator[Allocation]:
        claim = self.api.claims.get((listed.namespace, listed.name))
        if claim and not same_uid(claim.uid, listed.uid):
            claim = None  # Another claim that had, or has taken, the same name.
        base = Allocation(
            holder=holder,
            source="dra",
            claim_namespace=listed.namespace,
            claim_name=listed.name,
            claim_uid=listed.uid or (claim.uid if claim else ""),
        )
        if not listed.devices:
            yield replace(
                base, status="not_prepared", steps=(f"{seen_as} claim {listed.name} with no devices",)
            )
        for entry in listed.devices:
            step = f"{seen_as} {entry.name} of {entry.driver} (pool {entry.pool}) through claim {listed.name}"
            allocation = replace(base, driver=entry.driver, pool=entry.pool, name=entry.name, steps=(step,))
            pool = self.api.pools.get((entry.driver, entry.pool))
            published = pool.devices.get(entry.name) if pool else None
            if is_gpu(entry.driver, entry.name, published):
                allocation = self._with_gpu(allocation, published)
            elif entry.driver == CPU_DRIVER:
                allocation = self._with_cpus(allocation)
            yield self._with_verdict(allocation, claim, uses, published)

    def _with_gpu(self, allocation: Allocation, published: SliceDevice | None) -> Allocation:
        allocation = replace(allocation, kind="gpu")
        if self.inventory is None:
            return allocation
        from_cdi = self.mig_instances.get(instance_key(allocation.claim_uid, allocation.name))
        device, step, sure = find_device(
            allocation.name, published, from_cdi, self._mig_names, self.inventory
        )
        old = self.earlier(allocation)
        if old and old.device and (device is None or (not sure and device.id != old.device.id)):
            device = self.inventory.by_id.get(old.device.id, old.device)
            step = f"{allocation.name} was found to be {device.id} earlier"
        allocation = replace(allocation, device=device, steps=(*allocation.steps, step))
        if device:
            return allocation
        mig = parse_mig_name(allocation.name)
        on_known_board = mig is not None and mig.minor in self.inventory.by_minor
        return replace(allocation, status="mig_not_found" if on_known_board else "device_not_found")

    def _with_cpus(self, allocation: Allocation) -> Allocation:
        allocation = replace(allocation, kind="cpu")
        if self.cpu_claims is None:
            return allocation
        old = self.earlier(allocation)
        cpus = self.cpu_claims.get(allocation.claim_uid) or (old.cpus if old else None)
        if cpus is None:
            step = f"no CDI spec of the CPU driver names claim UID {allocation.claim_uid or '(unknown)'}"
            return replace(allocation, status="cpus_not_found", steps=(*allocation.steps, step))
        step = f"the CDI spec of claim UID {allocation.claim_uid} assigns CPUs {format_cpu_list(cpus)}"
        return replace(allocation, cpus=cpus, steps=(*allocation.steps, step))

    def _with_verdict(
        self,
        allocation: Allocation,
        claim: Claim | None,
        uses: tuple[ClaimUse, ...] | None,
        published: SliceDevice | None,
    ) -> Allocation:
        """Applies what only the claim object says: adminAccess, the request and the capacity consumed."""
        place = (allocation.driver, allocation.pool, allocation.name)
        results = [r for r in claim.results if (r.driver, r.pool, r.device) == place] if claim else []
        old = self.earlier(allocation)
        if old and old.verified and (not results or (uses is None and allocation.holder.container)):
            status = old.status if old.status in ("admin_access", "other_request") else allocation.status
            steps = (*allocation.steps, "the API server described the claim earlier")
            return replace(
                allocation,
                status=status,
                verified=True,
                request=old.request,
                fraction=old.fraction,
                steps=steps,
            )
        if not results:
            awaited = (allocation.claim_namespace, allocation.claim_name) in self.api.awaited
            if awaited and allocation.kind == "gpu" and not (old and old.granted):
                steps = (*allocation.steps, "the API server's answer on the claim is on its way")
                return replace(allocation, status="claim_unverified", steps=steps)
            return allocation

        # The kubelet ignores requests, and lists all of a claim's devices for each container.
        wanted = {use.request for use in uses or () if use.claim == allocation.claim_name} or {""}
        own = [r for r in results if wanted & {"", r.request, r.request.partition("/")[0]}]
        held = [r for r in own if not r.admin_access]
        request = ",".join(sorted({r.request for r in held or own or results}))
        capacity = published.capacity if published else {}
        fractions = [
            sum(r.consumed.get(key, 0) for r in held) / total for key, total in capacity.items() if total
        ]
        return replace(
            allocation,
            status=allocation.status if held else "admin_access" if own else "other_request",
            verified=True,
            request=request,
            fraction=min(max(fractions, default=0), 1) or (old.fraction if old else None),
            steps=(*allocation.steps, f"the claim allocates it to request {request}"),
        )

    def _of_resource(self, holder: Holder, resource: str, ids: tuple[str, ...]) -> Iterator[Allocation]:
        base = Allocation(holder=holder, source="device_plugin", resource=resource)
        gpus: dict[str, list[GpuId]] = {}
        others = []
        for text in ids:
            if parsed := parse_gpu_id(text):
                gpus.setdefault(parsed.name, []).append(parsed)
            else:
                others.append(text)
        for name in others if len(others) <= MAX_OTHER_IDS else [""]:
            step = f"podresources lists {name or f'{len(others)} devices'} of {resource}"
            allocation = replace(base, name=name, steps=(step,))
            if self.inventory is not None and resource.startswith(("nvidia.com/gpu", "nvidia.com/mig-")):
                steps = (step, "the id is in no known form")
                allocation = replace(allocation, kind="gpu", status="unsupported_id", steps=steps)
            yield allocation
        for name, same in gpus.items():
            yield self._with_gpu_ids(replace(base, kind="gpu", name=name), same)

    def _with_gpu_ids(self, allocation: Allocation, ids: list[GpuId]) -> Allocation:
        form, match = ids[0]
        replicas = tuple(parsed.replica for parsed in ids if parsed.replica is not None)
        offered = self._replicas_offered[allocation.name]
        old = self.earlier(allocation)
        listed = ", ".join(parsed.match[0] for parsed in ids[:8])
        remembered = old.fraction if old else None
        allocation = replace(
            allocation,
            replicas=replicas,
            fraction=min(len(replicas) / offered, 1)
            if replicas and offered
            else remembered
            if replicas
            else 1.0,
            steps=(
                f"podresources lists {listed} of {allocation.resource}",
                f"the id is {form.meaning}",
            ),
        )
        if self.inventory is None:
            return allocation
        if form.find is None:
            return replace(allocation, status="unsupported_id")
        if device := form.find(match, self.inventory) or (old.device if old else None):
            return replace(allocation, device=device)
        return replace(
            allocation, status="device_not_found", steps=(*allocation.steps, "NVML does not list it")
        )

    @functools.cached_property
    def _reserved(self) -> dict[str, list[str]]:
        """Claims' names by pod UID. A pod can have a claim that none of its containers names."""
        names: dict[str, list[str]] = {}
        for (_, name), claim in self.api.claims.items():
            for uid in claim.reserved_for:
                names.setdefault(uid, []).append(name)
        return names

    @functools.cached_property
    def _replicas_offered(self) -> Counter[str]:
        ids = (parse_gpu_id(text) for offered in self.kubelet.allocatable.values() for text in offered)
        return Counter(parsed.name for parsed in ids if parsed and parsed.replica is not None)

    @functools.cached_property
    def _mig_names(self) -> set[MigName]:
        claims = (claim for pod in self.kubelet.pods for c in pod.containers for claim in c.claims)
        names = (parse_mig_name(d.name) for claim in claims for d in claim.devices if d.driver == GPU_DRIVER)
        return {name for name in names if name}


def _of_cpu_manager(holder: Holder, cpus: frozenset[int]) -> Allocation:
    step = f"podresources lists CPUs {format_cpu_list(cpus)} from the static CPU manager"
    return Allocation(
        holder=holder, source="cpu_manager", kind="cpu", resource="cpu", cpus=cpus, steps=(step,)
    )
