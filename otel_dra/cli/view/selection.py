"""Sorting, and filtering by namespace."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

from msgspec.structs import replace

from otel_dra.service.inspection.overview import Gpu, Overview, Use

# Each gives the key of a holder. A device goes where its first holder does, and one without goes last.
_KEYS: dict[str, Callable[[Use], Any]] = {
    "utilization": lambda use: -(use.utilization or 0),
    "memory": lambda use: -(use.memory_bytes or 0),
    "idle": lambda use: -(use.idle_seconds or 0),
    "namespace": lambda use: use.name,
}
# Where the device has a figure of its own, that decides instead.
_OWN: dict[str, Callable[[Gpu], float]] = {
    "utilization": lambda device: (device.utilization or 0) * device.share,
    "memory": lambda device: device.memory_bytes or 0,
}


def namespaces(overview: Overview) -> list[str]:
    uses = (*(use for device in overview.devices for use in device.holders), *overview.cpu_holders)
    return sorted({use.namespace for use in uses} - {""})


def select(overview: Overview, sort: str, namespace: str | None) -> Overview:
    if namespace is not None:
        overview = replace(
            overview,
            gpus=_of_namespace(overview.gpus, namespace),
            cpu_holders=tuple(use for use in overview.cpu_holders if use.namespace == namespace),
            unresolved=tuple(one for one in overview.unresolved if one.namespace == namespace),
            events=tuple(e for e in overview.events if any(h.startswith(f"{namespace}/") for h in e.holders)),
        )
    if sort == "index":
        return overview
    cpu_holders = tuple(sorted(overview.cpu_holders, key=_KEYS[sort]))
    return replace(overview, gpus=_sorted(overview.gpus, sort), cpu_holders=cpu_holders)


def _of_namespace(devices: Iterable[Gpu], namespace: str) -> tuple[Gpu, ...]:
    narrowed = (
        replace(
            device,
            holders=tuple(use for use in device.holders if use.namespace == namespace),
            instances=_of_namespace(device.instances, namespace),
        )
        for device in devices
    )
    return tuple(device for device in narrowed if device.holders or device.instances)


def _sorted(devices: Iterable[Gpu], sort: str) -> tuple[Gpu, ...]:
    def key(device: Gpu) -> tuple[Any, ...]:
        parts = (device, *device.instances)
        if sort in _OWN:
            return (-sum(map(_OWN[sort], parts)),)
        keys = [_KEYS[sort](use) for part in parts for use in part.holders]
        return (0, min(keys)) if keys else (1,)

    inside = (
        replace(d, holders=tuple(sorted(d.holders, key=_KEYS[sort])), instances=_sorted(d.instances, sort))
        for d in devices
    )
    return tuple(sorted(inside, key=key))
