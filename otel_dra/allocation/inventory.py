"""The node's GPUs and MIG instances, from all receivers together."""

from __future__ import annotations

from collections.abc import Iterable

from msgspec.structs import replace

from otel_dra.model.readings import GpuReading, Readings
from otel_dra.model.subjects import Device


class Inventory:
    def __init__(self, devices: Iterable[Device] = (), remembered: frozenset[str] = frozenset()) -> None:
        self.devices = tuple(devices)
        self.remembered = remembered
        """The boards whose instances NVML has not listed in this cycle."""
        self.by_id = {device.id: device for device in self.devices}
        self.by_minor = {d.minor: d for d in self.devices if not d.parent and d.minor is not None}
        self.instances: dict[str, list[Device]] = {}
        for device in self.devices:
            if device.parent:
                self.instances.setdefault(device.parent, []).append(device)

    def instance(
        self, board: str, gpu_instance: int | None, compute_instance: int | None = None
    ) -> Device | None:
        """The one MIG instance that fits, or None."""
        fits = [
            device
            for device in self.instances.get(board, ())
            if device.gpu_instance == gpu_instance and compute_instance in (None, device.compute_instance)
        ]
        return fits[0] if len(fits) == 1 else None

    def confirmed(self) -> Inventory:
        """Without remembered instances. A GPU instance id is used again, so one may have been replaced."""
        return (
            Inventory(d for d in self.devices if d.parent not in self.remembered) if self.remembered else self
        )

    def match(self, subject: Device) -> Device | None:
        """The device that a subject means. A relay knows a MIG instance only by its place on the board."""
        return self.by_id.get(subject.id) or self.instance(subject.parent, subject.gpu_instance)


def take_stock(readings: Iterable[Readings], last: Inventory) -> tuple[Inventory, dict[str, GpuReading]]:
    """The devices, and their readings by id. While no receiver can list them, the last ones known stand."""
    readings = list(readings)
    listed = [r.gpus for r in readings if r.gpus is not None]
    gpus = {gpu.device.id: gpu for some in listed for gpu in some}
    by_id = {key: gpu.device for key, gpu in gpus.items()} if listed else dict(last.by_id)
    if listed:
        remembered = frozenset(key for key, gpu in gpus.items() if not gpu.instances_listed)
    else:
        remembered = frozenset(board.id for board in last.by_minor.values())
    # The receiver remembers less than the stored ledger does after a restart.
    for board in remembered - {device.parent for device in by_id.values()}:
        if board in last.instances:
            by_id.update((device.id, device) for device in (last.by_id[board], *last.instances[board]))
    devices = tuple(by_id.values())
    inventory = (
        last if (devices, remembered) == (last.devices, last.remembered) else Inventory(devices, remembered)
    )

    unknown: dict[str, Device] = {}
    for relayed in (gpu for r in readings for gpu in r.relayed_gpus):
        device = inventory.match(relayed.device)
        if device is None and not listed and relayed.device.board not in inventory.by_id:
            device = unknown[relayed.device.id] = relayed.device
        if device is None:
            continue
        own = gpus.get(device.id)
        if own is None:
            gpus[device.id] = GpuReading(device, relayed.busy)
        elif own.busy is None:
            gpus[device.id] = replace(own, busy=relayed.busy)
    return (Inventory((*devices, *unknown.values()), remembered) if unknown else inventory), gpus
