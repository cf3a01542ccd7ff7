"""An explanation as text."""

from __future__ import annotations

import textwrap
from collections.abc import Iterator

from rich.text import Text

from otel_dra.cli.explain.findings import Explanation, Finding
from otel_dra.cli.view import cells, panels
from otel_dra.cli.view.cells import FAINT, joined, text
from otel_dra.service.inspection.overview import Use

_MARKS = {"ok": ("✓", cells.GOOD), "note": ("•", cells.WARN), "failed": ("✗", cells.BAD)}


def lines_of(explanation: Explanation, origin: str, width: int) -> Iterator[Text]:
    subject = text(f"{explanation.kind} {explanation.name}", cells.ACCENT)
    yield subject + text(f" on {explanation.node} at {panels.clock(explanation.time)}, {origin}", FAINT)
    for finding in explanation.findings:
        yield text()
        yield from _finding(finding, width)


def _finding(finding: Finding, width: int) -> Iterator[Text]:
    def wrapped(lead: Text, words: str) -> Iterator[Text]:
        room = max(width - lead.cell_len, 20)
        lines = textwrap.wrap(text(words).plain, room, break_long_words=False, break_on_hyphens=False)
        for place, line in enumerate(lines):
            yield (text(" " * lead.cell_len) if place else lead) + text(line)

    mark, style = _MARKS[finding.outcome]
    yield joined([text(mark, style), text(finding.title, "bold"), text(f"[{finding.status}]", style)])
    for number, step in enumerate(finding.steps, 1):
        yield from wrapped(text(f"  {number}. ", FAINT), step)
    yield from wrapped(text("  So: ", style), " ".join([finding.meaning, *_figures(finding.use)]))
    yield from wrapped(text("  Do: ", style), finding.remedy)


def _figures(use: Use | None) -> list[str]:
    if use is None:
        return []
    figures = ["utilisation unknown" if use.utilization is None else f"{use.utilization:.0%} busy"]
    if use.memory_bytes is not None:
        figures.append(f"{use.memory_bytes / 2**30:.1f} GiB of memory")
    if use.idle_seconds:
        figures.append(f"idle for {cells.span(use.idle_seconds)}")
    return [f"Now: {', '.join(figures)}."]
