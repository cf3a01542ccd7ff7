"""The CPU map, in which each holder has a letter and a colour, and the holders under it."""

from __future__ import annotations

import string
from collections.abc import Sequence

from rich.text import Text

from otel_dra.cli.view import cells
from otel_dra.cli.view.cells import BAD, FAINT, FRAME, Column, joined, text
from otel_dra.model.cpulist import parse_cpu_list
from otel_dra.service.inspection.overview import CpuUse, Overview

_LETTERS = string.ascii_uppercase + string.ascii_lowercase
_VIOLATED = ("!", "bold white on red3")
_SHARED = ("·", FRAME)
_FILTERED_OUT = ("-", FAINT)
_MAX_NAMED = 3


class CpuMap:
    def __init__(self, whole: Overview, shown: Sequence[CpuUse]) -> None:
        """`shown` are the holders that the filter lets through, in their order."""
        self._nodes, self._shown = whole.numa_nodes, shown
        in_place = sorted(whole.cpu_holders, key=lambda use: min(parse_cpu_list(use.cpus), default=0))
        self._marks = {
            use.name: (_LETTERS[n % len(_LETTERS)], f"grey11 on {cells.PALETTE[n % len(cells.PALETTE)]}")
            for n, use in enumerate(in_place)
        }
        self._by_cpu = {cpu: _FILTERED_OUT for use in in_place for cpu in parse_cpu_list(use.cpus)}
        for use in shown:
            held = parse_cpu_list(use.cpus)
            wronged = held & (parse_cpu_list(use.overlap) | parse_cpu_list(use.drift))
            self._by_cpu |= dict.fromkeys(held, self._marks[use.name]) | dict.fromkeys(wronged, _VIOLATED)

    def summary(self) -> str:
        total = sum(len(core) for node in self._nodes for core in node.cores)
        return f"{len(self._by_cpu)} of {total} exclusive"

    def in_full(self, width: int) -> list[Text]:
        return [*self._by_thread(min(width, 130)), *self._holders(width), *self._violations()]

    def without_holders(self, width: int) -> list[Text]:
        return [*self._by_thread(width), *self._violations(_MAX_NAMED)]

    def by_core(self, width: int) -> list[Text]:
        """A cell for each core, and beside them as many of their holders as fit."""
        lines = []
        for node in self._nodes:
            for place, cores in enumerate(_chunks(node.cores, width - 7)):
                marks = [[self._by_cpu.get(cpu, _SHARED) for cpu in core] for core in cores]
                row = [min(of_core, key=lambda m: (m != _VIOLATED, m == _SHARED)) for of_core in marks]
                here = {mark for of_core in marks for mark in of_core}
                named = [self._key(use) for use in self._shown if self._marks[use.name] in here]
                line = Text.assemble(text(f"{'' if place else _label(node.id):<7}", FAINT), *row)
                each = (width - line.cell_len - 1) // max(len(named), 1) - 1
                if each >= 10:
                    line = joined(
                        [line + " ", *(cells.fitted(key, min(each, key.cell_len)) for key in named)]
                    )
                lines.append(line)
        return [*lines, *self._violations(1)]

    def _by_thread(self, width: int) -> list[Text]:
        """A column for each core, and a row for each of its threads, which begins with its first CPU."""
        lines = []
        wide = all(2 * len(node.cores) <= width - 11 for node in self._nodes)
        for node in self._nodes:
            label = _label(node.id)
            for cores in _chunks(node.cores, width - 11):
                for thread in range(max(map(len, cores))):
                    cpus = [core[thread] if thread < len(core) else None for core in cores]
                    marks = [(" ", "") if cpu is None else self._by_cpu.get(cpu, _SHARED) for cpu in cpus]
                    first = next(cpu for cpu in cpus if cpu is not None)
                    row = ((letter + " " * wide, style) for letter, style in marks)
                    lines.append(Text.assemble(text(f"{label:<7}{first:>3} ", FAINT), *row))
                    label = ""
        return lines

    def _holders(self, width: int) -> list[Text]:
        rows = [
            [
                Text.assemble(self._marks[use.name]),
                cells.holder(use, container=width >= 110),
                cells.bar(use.utilization, 6),
                cells.percent(use.utilization),
                text(use.cpus),
                cells.grant(use),
                cells.idleness(use),
            ]
            for use in self._shown
        ]
        names = (Column("HOLDER", least=18), Column("BUSY"), Column(right=True), Column("CPUS", least=11))
        return cells.table((Column(), *names, Column("CLAIM", least=11), Column()), rows, width)

    def _violations(self, limit: int | None = None) -> list[Text]:
        lines = []
        for use in self._shown:
            mark = Text.assemble(_VIOLATED, " ", self._marks[use.name], " ")
            if use.overlap:
                more = len(use.intruders) - _MAX_NAMED
                who = ", ".join(use.intruders[:_MAX_NAMED]) + (f" and {more} more" if more > 0 else "")
                lines.append(mark + text(f"overlap on {use.overlap}", BAD) + text(f" with {who}"))
            if use.drift:
                lines.append(
                    mark + text(f"drift on {use.drift}", BAD) + text(f" in the cgroup of {use.name}")
                )
        if limit and len(lines) > limit:
            lines[0] = text(f"{len(lines)} violations: ", BAD) + lines[0]
        return lines[:limit]

    def _key(self, use: CpuUse) -> Text:
        return Text.assemble(self._marks[use.name], " ", text(use.pod))


def _label(node: int | None) -> str:
    return "CPUs" if node is None else f"NUMA {node}"


def _chunks(cores: Sequence[tuple[int, ...]], most: int) -> list[Sequence[tuple[int, ...]]]:
    """As few as fit, and evenly long."""
    count = -(-len(cores) // max(most, 1)) or 1
    size = -(-len(cores) // count) or 1
    return [cores[n : n + size] for n in range(0, len(cores), size)]
