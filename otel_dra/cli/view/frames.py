"""Panels stacked in a box."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from rich.text import Text

from otel_dra.cli.view.cells import ACCENT, FAINT, FRAME, fitted, joined, text

MARGINS = 4
"""The columns that a box takes."""


class Panel(NamedTuple):
    title: str
    lines: Sequence[Text]
    note: Text = Text()
    """It follows the title."""


def height_of(panels: Sequence[Panel]) -> int:
    return sum(1 + len(panel.lines) for panel in panels)


def clipped(panel: Panel, most: int, tab: str) -> Panel:
    """`tab` is the key that shows the rest."""
    if len(panel.lines) <= most:
        return panel
    kept = panel.lines[: max(most - 1, 0)]
    more = text(f"… {len(panel.lines) - len(kept)} more lines: press {tab}", FAINT)
    return panel._replace(lines=[*kept, more])


def boxed(panels: Sequence[Panel], width: int, height: int, footer: Text) -> list[Text]:
    def side(line: Text) -> Text:
        return text("│ ", FRAME) + fitted(line, width - MARGINS) + text(" │", FRAME)

    lines: list[Text] = []
    for panel in panels:
        title = joined([text(panel.title, ACCENT), panel.note], "  ")
        lines += [_rule("├┤" if lines else "╭╮", title, width), *map(side, panel.lines)]
    lines += [side(Text())] * (height - 1 - len(lines))
    return [*lines[: height - 1], _rule("╰╯", footer, width)]


def _rule(corners: str, label: Text, width: int) -> Text:
    if label:
        label = Text(" ") + fitted(label, min(label.cell_len, width - 6)) + Text(" ")
    rest = "─" * (width - 3 - label.cell_len)
    return text(f"{corners[0]}─", FRAME) + label + text(rest + corners[1], FRAME)
