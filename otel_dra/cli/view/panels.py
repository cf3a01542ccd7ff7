"""The smaller panels: events, sources and exporters, namespaces, and the node's load."""

from __future__ import annotations

import textwrap
import time
from collections import Counter
from collections.abc import Sequence

from rich.text import Text

from otel_dra.cli.view import cells, gpus
from otel_dra.cli.view.cells import BAD, FAINT, GOOD, WARN, Column, joined, text
from otel_dra.model.cpulist import parse_cpu_list
from otel_dra.service.inspection.overview import Overview, Part, Use
from otel_dra.service.inspection.recent import HISTORY

_SEVERITIES = {"INFO": ("·", FAINT), "WARN": ("▲", WARN), "ERROR": ("✗", BAD)}


def clock(moment: float) -> str:
    return time.strftime("%H:%M:%S", time.localtime(moment))


def events(overview: Overview, whole: Overview, limit: int | None = None) -> list[Text]:
    """Newest first. Where not all fit, routine ones give way to each device's or holder's last warning."""
    shown = list(overview.events)
    if limit is not None and len(shown) > limit:
        last = {(e.name, e.device, e.holders): e for e in reversed(shown) if e.severity != "INFO"}
        first = {id(event) for event in last.values() if overview.time - event.time < gpus.XID_SHOWN_FOR}
        shown = sorted(sorted(shown, key=lambda e: id(e) not in first)[:limit], key=lambda e: -e.time)
    names = {device.id: gpus.short_name(device) for device in whole.devices}
    lines = []
    for event in shown:
        device = names.get(event.device, event.device)
        body = event.body.replace(event.device, device) if event.device else event.body
        if event.xid is not None:
            hit = f" ({', '.join(event.holders)})" if event.holders else ""
            body = f"XID {event.xid} on {device}{hit}:{body.partition(':')[2]}"
        mark, style = _SEVERITIES[event.severity]
        said = text(body, FAINT if event.severity == "INFO" else "")
        lines.append(joined([text(clock(event.time), FAINT), text(mark, style), said]))
    return lines or [text("none yet", FAINT)]


def health(overview: Overview, width: int) -> Text:
    """In one line: every part by name if they fit, and else a count of those that work."""

    def named(part: Part) -> Text:
        return text(f"✗ {part.name}", BAD) if part.problem else text("✓ ", GOOD) + text(part.name, FAINT)

    def summed(parts: Sequence[Part], noun: str) -> list[Text]:
        working = Part(cells.counted(sum(not part.problem for part in parts), noun), None)
        return [named(part) for part in (*(p for p in parts if p.problem), working)] if parts else []

    doubts = [text(f"▲ {len(overview.unresolved)} unresolved", WARN)] if overview.unresolved else []
    line = joined([*doubts, *map(named, (*overview.sources, *overview.exporters))], "  ")
    if line.cell_len <= width:
        return line
    return joined(
        [*doubts, *summed(overview.sources, "source"), *summed(overview.exporters, "exporter")], "  "
    )


def troubles(overview: Overview) -> list[Text]:
    parts = [part for part in (*overview.sources, *overview.exporters) if part.problem]
    return [text(f"{part.name}: ", BAD) + text(part.problem) for part in parts] + _unresolved(overview)


def status(overview: Overview, width: int) -> list[Text]:
    lines = []
    indent = 12 + max((len(part.name) for part in (*overview.sources, *overview.exporters)), default=0)
    for role, parts in (("source", overview.sources), ("exporter", overview.exporters)):
        for part in parts:
            mark = text("✗", BAD) if part.problem else text("✓", GOOD)
            first, *rest = textwrap.wrap(part.problem or "ok", max(width - indent - 2, 20)) or [""]
            name = cells.fitted(joined([mark, text(f"{role:<8}", FAINT), text(part.name)]), indent + 1)
            lines += [name + text(first), *(text(" " * (indent + 1) + line) for line in rest)]
    return lines + _unresolved(overview)


def namespaces(overview: Overview, width: int) -> list[Text]:
    """A shared device counts evenly for its holders, and a MIG instance by its share of the board."""
    held: dict[str, float] = {}
    measured: dict[str, float] = {}
    busy: dict[str, float] = {}
    memory: Counter[str] = Counter()
    idlest: dict[str, Use] = {}
    for device in overview.devices:
        granted = [use for use in device.holders if use.holds]
        for use in granted:
            held[use.namespace] = held.get(use.namespace, 0) + device.share / len(granted)
            if use.utilization is not None:
                measured[use.namespace] = measured.get(use.namespace, 0) + device.share / len(granted)
                busy[use.namespace] = busy.get(use.namespace, 0) + device.share * use.utilization
            memory[use.namespace] += use.memory_bytes or 0
            idlest[use.namespace] = max(
                use, idlest.get(use.namespace, use), key=lambda u: u.idle_seconds or 0
            )
    cpus: Counter[str] = Counter()
    for holder in overview.cpu_holders:
        cpus[holder.namespace] += len(parse_cpu_list(holder.cpus))

    rows = []
    for name in sorted({*held, *cpus}, key=lambda name: (-held.get(name, 0), name)):
        used = busy[name] / measured[name] if measured.get(name) else None
        rows.append(
            [
                text(name, cells.namespace_style(name)),
                text(f"{held[name]:.2f}" if name in held else ""),
                cells.bar(used, 12),
                cells.percent(used) if name in held else text(),
                cells.gibibytes(memory[name]) if memory[name] else text(),
                text(cpus[name] or ""),
                cells.idleness(idlest[name]) if name in idlest else text(),
            ]
        )
    gpu_columns = (Column("GPUS", True), Column("BUSY"), Column(right=True), Column("MEMORY", True))
    return cells.table(
        (Column("NAMESPACE", least=12), *gpu_columns, Column("CPUS", True), Column()), rows, width
    )


def load_chart(overview: Overview, width: int, height: int) -> list[Text]:
    """The mean utilisation of the boards, oldest on the left."""
    boards = [gpus.board_history(board) for board in overview.gpus]
    means: list[float] = []
    for age in range(min((width - 5) // 2, HISTORY), 0, -1):
        known = [busy for history in boards if len(history) >= age and (busy := history[-age]) is not None]
        means += [sum(known) / len(known) if known else 0.0] * 2
    lines = []
    for row in reversed(range(height)):
        label = "100%" if row == height - 1 else "0%" if row == 0 else ""
        blocks = "".join(cells.LEVELS[round(min(max(mean * height - row, 0), 1) * 8)] for mean in means)
        lines.append(text(f"{label:>4} ", FAINT) + text(blocks, cells.heat(row / height)))
    return lines


def _unresolved(overview: Overview) -> list[Text]:
    return [
        text(f"{one.reason}: ", WARN) + text(f"otel-dra explain pod {one.namespace}/{one.pod}")
        for one in {(one.namespace, one.pod, one.reason): one for one in overview.unresolved}.values()
    ]
