"""What has arrived at the demo's sink, made from the decoded OTLP and from nothing else."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from typing import Any

from msgspec import Struct

from otel_dra.cli.view import cells
from otel_dra.cli.view.cells import FAINT, Column, text
from otel_dra.cli.view.frames import Panel
from otel_dra.model import keys
from otel_dra.model.catalog import allocation, cpu, hardware
from otel_dra.model.metric import Metric
from otel_dra.simulator.sink import Sink

_OWNER = (keys.HW_ID, keys.NAMESPACE, keys.POD, keys.CONTAINER)


class Row(Struct, frozen=True, kw_only=True):
    """A holder of a device or of CPUs, or a device that has none."""

    device: str
    id: str
    namespace: str
    pod: str
    container: str
    claim: str
    source: str
    device_name: str
    utilization: float | None
    memory_bytes: float | None
    idle_seconds: float | None


class Arrivals(Struct, frozen=True):
    requests: int
    series: int
    simulated: bool
    rows: list[Row]
    events: dict[str, int]


def take_arrivals(sink: Sink) -> Arrivals:
    points = sink.latest()
    values: dict[tuple[Any, ...], float] = {}
    for p in points:
        if isinstance(p.value, int | float) and p.attributes.get(hardware.TASK, "general") == "general":
            owner = _OWNER if p.name.startswith("dra.") else _OWNER[:1]
            values[p.name, *map(p.attributes.get, owner)] = p.value

    def row(attributes: Mapping[str, Any]) -> Row:
        held, cpus = keys.POD in attributes, attributes.get(keys.CPUSET)

        def value(of_holder: Metric, of_device: Metric | None = None) -> float | None:
            if held:
                return values.get((of_holder.name, *map(attributes.get, _OWNER)))
            return values.get((of_device.name, attributes[keys.HW_ID])) if of_device else None

        device = f"GPU {attributes.get(keys.GPU_INDEX)} {attributes.get(keys.MIG_PROFILE, '')}".strip()
        return Row(
            device=device if keys.HW_ID in attributes else "CPUs" if cpus else "other",
            id=attributes.get(keys.HW_ID) or cpus or "",
            namespace=attributes.get(keys.NAMESPACE, ""),
            pod=attributes.get(keys.POD, ""),
            container=attributes.get(keys.CONTAINER, ""),
            claim=attributes.get(keys.CLAIM_NAME, ""),
            source=attributes.get(keys.SOURCE, ""),
            device_name="" if cpus else attributes.get(keys.DEVICE_NAME, ""),
            utilization=value(allocation.GPU_UTILIZATION, hardware.GPU_UTILIZATION),
            memory_bytes=value(allocation.GPU_MEMORY_USAGE, hardware.GPU_MEMORY_USAGE),
            idle_seconds=value(cpu.IDLE_DURATION if cpus else allocation.GPU_IDLE_DURATION),
        )

    # A CPU claim has a series for each of its devices, and they all make the same row.
    held = {row(p.attributes) for p in points if p.name == allocation.INFO.name}
    ids = {one.id for one in held}
    devices = {p.attributes[keys.HW_ID]: p.attributes for p in points if p.name.startswith("hw.")}
    bare = [row(attributes) for id, attributes in devices.items() if id not in ids]
    return Arrivals(
        sink.requests,
        len(points),
        bool(points) and all(p.resource.get(keys.SIMULATED) == "true" for p in points),
        sorted([*held, *bare], key=lambda one: (one.device == "CPUs", one.device, one.id, one.pod)),
        dict(sorted(Counter(event.name for event in sink.events()).items())),
    )


def arrival_panels(arrivals: Arrivals, width: int) -> list[Panel]:
    roomy = width >= 150
    rows = [
        [
            text(one.device, "bold"),
            text(one.id if roomy else "", FAINT),
            text(one.namespace, cells.namespace_style(one.namespace)),
            text(one.pod or "-"),
            text(one.container if roomy else "", FAINT),
            text(one.claim or (f"({one.source})" if one.source else "")),
            text() if one.utilization is None else cells.percent(one.utilization),
            text() if one.memory_bytes is None else cells.gibibytes(one.memory_bytes),
            text(cells.span(one.idle_seconds), cells.WARN) if one.idle_seconds else text(),
        ]
        for one in arrivals.rows
    ]
    names = [Column(heading, least=11) for heading in ("ID", "NAMESPACE", "POD", "CONTAINER", "CLAIM")]
    figures = [Column(heading, right=True) for heading in ("BUSY", "MEMORY", "IDLE")]
    totals = f"{arrivals.series} series from {cells.counted(arrivals.requests, 'request')}"
    events = [text(f"{count:>5}  {name}") for name, count in arrivals.events.items()]
    return [
        Panel(
            "Arrived over OTLP",
            cells.table((Column("DEVICE"), *names, *figures), rows, width),
            text(totals, FAINT),
        ),
        Panel("Events that arrived", events or [text("none yet", FAINT)]),
    ]
