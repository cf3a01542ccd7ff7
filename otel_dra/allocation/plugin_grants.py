"""What a device plugin has given a container."""

from __future__ import annotations

import functools
from collections import Counter
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from otel_dra.allocation.facts import Facts
from otel_dra.allocation.values import Allocation, Holder, with_step
from otel_dra.allocation.vendors.row import GpuId, Vendor

MAX_OTHER_IDS = 64
"""Some plugins count memory in thousands of ids. Above this, a resource that is no GPU gets one series."""
_MAX_IDS_SHOWN = 8


class PluginGrants:
    def __init__(self, facts: Facts) -> None:
        self._facts = facts

    def of(self, holder: Holder, resource: str, ids: Sequence[str]) -> Iterator[Allocation]:
        base = Allocation(holder=holder, source="device_plugin", resource=resource)
        gpus: dict[str, tuple[Vendor, list[GpuId]]] = {}
        others = []
        for text in ids:
            if found := self._facts.vendors.parse_id(resource, text):
                vendor, parsed = found
                gpus.setdefault(parsed.name, (vendor, []))[1].append(parsed)
            else:
                others.append(text)

        if len(others) > MAX_OTHER_IDS:
            yield self._unreadable(with_step(base, f"podresources lists {len(others)} devices of {resource}"))
        else:
            for name in others:
                yield self._unreadable(with_step(base, f"podresources lists {name} of {resource}", name=name))
        for name, (vendor, same) in gpus.items():
            yield self._of_gpu(replace(base, kind="gpu", name=name), vendor, same)

    def _unreadable(self, allocation: Allocation) -> Allocation:
        """An id in no known form is another kind of device's, unless the resource is one of GPUs."""
        if self._facts.inventory is not None and self._facts.vendors.is_gpu_resource(allocation.resource):
            return with_step(allocation, "the id is in no known form", kind="gpu", status="unsupported_id")
        return allocation

    def _of_gpu(self, allocation: Allocation, vendor: Vendor, ids: Sequence[GpuId]) -> Allocation:
        """`ids` all name one GPU: there is one, or one for each replica held."""
        form, match = ids[0]
        old = self._facts.earlier(allocation)
        replicas = tuple(parsed.replica for parsed in ids if parsed.replica is not None)
        last_share = old.fraction if old else None
        share = share_of_gpu(len(replicas), self._replicas_offered[allocation.name], last_share)
        listed = ", ".join(parsed.match[0] for parsed in ids[:_MAX_IDS_SHOWN])
        steps = (f"podresources lists {listed} of {allocation.resource}", f"the id is {form.meaning}")
        allocation = replace(allocation, replicas=replicas, fraction=share, steps=steps)

        if self._facts.inventory is None:
            return allocation
        if form.find is None:
            return replace(allocation, status="unsupported_id")
        if device := form.find(match, self._facts.inventory.of_vendor(vendor.name)):
            return replace(allocation, device=device)
        if old and old.device:
            return replace(allocation, device=old.device)
        return with_step(allocation, f"{vendor.listed_by} does not list it", status="device_not_found")

    @functools.cached_property
    def _replicas_offered(self) -> Counter[str]:
        offered: Counter[str] = Counter()
        for resource, ids in self._facts.kubelet.allocatable.items():
            for text in ids:
                if found := self._facts.vendors.parse_id(resource, text):
                    _, parsed = found
                    if parsed.replica is not None:
                        offered[parsed.name] += 1
        return offered


def share_of_gpu(replicas_held: int, replicas_offered: int, last_known: float | None) -> float | None:
    if not replicas_held:
        return 1.0
    if not replicas_offered:  # The device plugin is down.
        return last_known
    return min(replicas_held / replicas_offered, 1.0)
