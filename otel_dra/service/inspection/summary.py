"""From a scene to its overview. The figures are the exported points', so the two cannot disagree."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from otel_dra.allocation.accounts import Account, Key, account_key
from otel_dra.allocation.cpu_placement import place
from otel_dra.allocation.cpu_split import usage_between
from otel_dra.allocation.holders import Directory
from otel_dra.allocation.values import UNRESOLVED, Allocation
from otel_dra.model import keys
from otel_dra.model.attributes import EMPTY, Attributes
from otel_dra.model.batch import Point
from otel_dra.model.catalog import allocation, cpu, hardware, nvidia
from otel_dra.model.cpulist import format_cpu_list
from otel_dra.model.cpus import Topology
from otel_dra.model.metric import Metric
from otel_dra.model.subjects import Device
from otel_dra.model.telemetry import State
from otel_dra.service.inspection.overview import CpuUse, Gpu, NumaNode, Overview, Part, Unresolved, Use
from otel_dra.service.inspection.recent import UNKNOWN, Scene, cpu_reading

_GAUGES = (allocation.GPU_UTILIZATION, allocation.GPU_MEMORY_USAGE, allocation.GPU_IDLE_DURATION)


def summarize(scene: Scene) -> Overview:
    cycle, config, telemetry = scene.cycle, scene.agent.config, scene.agent.telemetry
    figures, reading = _Figures(scene), cpu_reading(cycle)
    boards = sorted((d for d in cycle.inventory.devices if not d.parent), key=lambda device: device.index)
    return Overview(
        node=config.node.node_name,
        time=cycle.snapshot.time / 1e9,
        interval_seconds=float(config.service.interval),
        simulated=any(device.simulated for device in boards),
        gpus=tuple(map(figures.gpu, boards)),
        numa_nodes=_numa_nodes(reading.topology if reading else Topology()),
        cpu_holders=tuple(figures.cpu_holders()),
        unresolved=tuple(_unresolved(a) for a in cycle.resolution.allocations if a.status in UNRESOLVED),
        events=tuple(sorted(scene.events, key=lambda event: event.time)[::-1]),
        sources=_parts(telemetry.sources),
        exporters=_parts(telemetry.exporters),
    )


class _Figures:
    def __init__(self, scene: Scene) -> None:
        self._scene = scene
        cycle = self._cycle = scene.cycle
        self._points: dict[tuple[str, Metric], list[Point]] = {}
        for point in (p for readings in cycle.readings.values() for p in readings.points):
            if point.subject:
                self._points.setdefault((point.subject.id, point.metric), []).append(point)
        self._totals = {(p.metric, p.attributes): p for p in cycle.totals if not p.metric.cumulative}

        held: dict[Key, list[Allocation]] = {}
        for one in cycle.resolution.allocations:
            if one.status == "holds" and (key := account_key(one)):
                held.setdefault(key, []).append(one)
        self._accounts = [Account(key, EMPTY) for key in sorted(held)]
        # By device, then by the attributes of each user's series.
        self._users: dict[str, dict[Attributes, tuple[Allocation, ...]]] = {}
        for account in self._accounts:
            account.describe(held[account.key])
            if account.device:
                self._users.setdefault(account.device.id, {})[account.attributes] = account.allocations
        for metric, attributes in self._totals:
            if metric in _GAUGES and attributes.get(keys.SOURCE) in (None, "none"):
                self._users.setdefault(attributes.get(keys.HW_ID) or "", {}).setdefault(attributes, ())

    def gpu(self, device: Device) -> Gpu:
        def points(metric: Metric) -> list[Point]:
            return self._points.get((device.id, metric), [])

        def value(metric: Metric) -> float | None:
            own = (p for p in points(metric) if p.attributes.get(hardware.SENSOR) != "memory")
            return _number(next(own, None))

        inventory, reading = self._cycle.inventory, self._cycle.gpus.get(device.id)
        states = (p.attributes.get(hardware.STATE) for p in points(hardware.STATUS) if p.value)
        xid = max(points(nvidia.XID_LAST_TIME), key=lambda point: _number(point) or 0, default=None)
        code = (xid.attributes.get(keys.XID_CODE) if xid else None) or ""
        board = inventory.by_id.get(device.parent)
        history = self._scene.history.get(device.id, b"")
        return Gpu(
            id=device.id,
            index=device.index,
            model=device.model,
            profile=device.profile,
            state=next(states, None) or ("ok" if reading else "unknown"),
            mig_mode=device.mig_mode,
            share=device.slices / (board.slices or 7) if board else 1.0,
            utilization=reading.busy if reading else None,
            memory_bytes=_whole(value(hardware.GPU_MEMORY_USAGE)),
            memory_limit_bytes=_whole(value(hardware.GPU_MEMORY_LIMIT)),
            power_watts=value(hardware.POWER),
            temperature_celsius=value(hardware.TEMPERATURE),
            last_xid=int(code) if code.isdecimal() else None,
            last_xid_time=_number(xid),
            history=tuple(None if percent == UNKNOWN else percent / 100 for percent in history),
            holders=tuple(self._use(*user) for user in self._users.get(device.id, {}).items()),
            instances=tuple(map(self.gpu, inventory.instances.get(device.id, ()))),
        )

    def cpu_holders(self) -> Iterator[CpuUse]:
        scene, snapshot, reading = self._scene, self._cycle.snapshot, cpu_reading(self._cycle)
        directory = Directory(snapshot)
        accounts = [account for account in self._accounts if not account.device]
        placements = place(accounts, reading, snapshot).values()
        for placement in sorted(placements, key=lambda placement: min(placement.assigned)):
            namespace, pod, container = placement.holder.name
            before = scene.cpus_before
            used = usage_between(placement, before, reading) if before and reading else None
            offered = scene.seconds * len(placement.assigned)
            idle = [self._total(cpu.IDLE_DURATION, account.attributes) for account in placement.accounts]
            grants = [account.allocations[0] for account in placement.accounts]
            intruders = (str(directory.user(id, snapshot) or id[:12]) for id in placement.intruders)
            yield CpuUse(
                namespace=namespace,
                pod=pod,
                container=container,
                source=grants[0].source,
                claims=tuple(grant.claim_name for grant in grants if grant.claim_name),
                utilization=used / offered if used is not None and offered > 0 else None,
                idle_seconds=min((seconds for seconds in idle if seconds is not None), default=None),
                cpus=format_cpu_list(placement.assigned),
                overlap=format_cpu_list(cpu for cpus in set(placement.intruders.values()) for cpu in cpus),
                drift=format_cpu_list(placement.drift if placement.containers else ()),
                intruders=tuple(sorted(intruders)),
            )

    def _use(self, attributes: Attributes, grants: tuple[Allocation, ...]) -> Use:
        return Use(
            namespace=attributes.get(keys.NAMESPACE) or "",
            pod=attributes.get(keys.POD) or "",
            container=attributes.get(keys.CONTAINER) or "",
            source=grants[0].source if grants else attributes.get(keys.SOURCE) or "unknown",
            claims=tuple(sorted({grant.claim_name for grant in grants if grant.claim_name})),
            resource=next((grant.resource for grant in grants if grant.resource), ""),
            utilization=self._total(allocation.GPU_UTILIZATION, attributes),
            memory_bytes=_whole(self._total(allocation.GPU_MEMORY_USAGE, attributes)),
            idle_seconds=self._total(allocation.GPU_IDLE_DURATION, attributes),
        )

    def _total(self, metric: Metric, attributes: Attributes) -> float | None:
        return _number(self._totals.get((metric, attributes)))


def _number(point: Point | None) -> float | None:
    return point.value if point and isinstance(point.value, int | float) else None


def _whole(number: float | None) -> int | None:
    return None if number is None else round(number)


def _numa_nodes(topology: Topology) -> tuple[NumaNode, ...]:
    nodes: dict[int | None, dict[int, list[int]]] = {}
    for one in sorted(topology.online):
        cores = nodes.setdefault(topology.numa_node.get(one), {})
        cores.setdefault(topology.core.get(one, one), []).append(one)
    return tuple(NumaNode(node, tuple(map(tuple, cores.values()))) for node, cores in nodes.items())


def _unresolved(one: Allocation) -> Unresolved:
    namespace, pod, container = one.holder.name
    return Unresolved(
        namespace=namespace,
        pod=pod,
        container=container,
        claim=one.claim_name,
        device=one.name,
        reason=one.status,
    )


def _parts(states: Mapping[str, State]) -> tuple[Part, ...]:
    return tuple(Part(name, state.problem) for name, state in sorted(dict(states).items()))
