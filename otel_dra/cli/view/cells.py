"""Figures, bars and names as styled text, and rows of them fitted to a width."""

from __future__ import annotations

import zlib
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from rich.text import Text

from otel_dra.model.text import printable_text
from otel_dra.service.inspection.overview import Use

FAINT, FRAME, ACCENT = "grey58", "grey35", "bold sky_blue2"
GOOD, WARN, BAD = "pale_green3", "bold gold1", "bold indian_red1"
PALETTE = ("sky_blue2", "plum2", "aquamarine3", "light_goldenrod2", "light_salmon1", "medium_purple1")

UNLIMITED = 10_000
"""The width of piped output, in which nothing is shortened."""
IDLE_AFTER = 15.0
"""Seconds of idleness from which a holder is marked."""

LEVELS = " ▁▂▃▄▅▆▇█"
_HEAT = ("sea_green3", "pale_green3", "dark_olive_green3", "khaki3", "light_goldenrod3", "sandy_brown")


def text(content: object = "", style: str = "") -> Text:
    return Text.assemble((printable_text(str(content)), style))


def joined(parts: Iterable[Text], separator: str = " ") -> Text:
    return text(separator, FAINT if separator.strip() else "").join(part for part in parts if part)


def heat(fraction: float) -> str:
    return _HEAT[min(int(max(fraction, 0) * len(_HEAT)), len(_HEAT) - 1)]


def bar(fraction: float | None, width: int, style: str = "") -> Text:
    if fraction is None:
        return text(" " * width)
    filled = max(round(min(fraction, 1) * width), int(fraction >= 0.02))
    cells = [text("■", style or heat(place / width)) for place in range(filled)]
    return Text.assemble(*cells, text("·" * (width - filled), FRAME))


def sparkline(history: Sequence[float | None], width: int) -> Text:
    recent = [*[None] * width, *history][-width:]
    return Text.assemble(
        *(
            " " if value is None else (LEVELS[1 + round(value * 6)], heat(value) if value else FRAME)
            for value in recent
        )
    )


def percent(fraction: float | None) -> Text:
    return text("?", FAINT) if fraction is None else text(f"{fraction:.0%}", "" if fraction else FAINT)


def gibibytes(used: float | None, limit: float | None = None) -> Text:
    if used is None:
        return text("?", FAINT)
    if limit is None:
        return text(f"{used / 2**30:.1f}G")
    return text(f"{used / 2**30:.0f}") + text(f"/{limit / 2**30:.0f}G", FAINT)


def span(seconds: float) -> str:
    whole = max(int(seconds), 0)
    for size, unit, part, small in ((86400, "d", 3600, "h"), (3600, "h", 60, "m")):
        if whole >= size:
            return f"{whole // size}{unit}{whole % size // part:02d}{small}"
    return f"{whole // 60}m" if whole >= 60 else f"{whole}s"


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}{'s' * (number != 1)}"


def namespace_style(namespace: str) -> str:
    return PALETTE[zlib.crc32(namespace.encode()) % len(PALETTE)]


def holder(use: Use, *, container: bool = True) -> Text:
    if not use.pod:
        return text(use.name, WARN)
    name = text(f"{use.namespace}/", namespace_style(use.namespace)) + text(use.pod)
    return name + text(f"/{use.container}", FAINT) if container and use.container else name


def grant(use: Use) -> Text:
    if use.source == "none":
        return text("no grant", BAD)
    if use.source == "unknown":
        return text("grant unknown", FAINT)
    return text(",".join(use.claims) or use.resource or use.source.replace("_", " "), FAINT)


def idleness(use: Use) -> Text:
    seconds = use.idle_seconds or 0
    return text(f"idle {span(seconds)}", WARN) if seconds >= IDLE_AFTER else text()


def fitted(cell: Text, width: int, *, right: bool = False, middle: bool = False) -> Text:
    """Exactly that wide. A name is cut in the middle, because pods differ at their ends."""
    cell = cell.copy()
    if middle and cell.cell_len > width > 10:
        tail = min(width // 3, 10)
        cell = cell[: width - tail - 1] + text("…", FAINT) + cell[len(cell) - tail :]
    cell.truncate(width, overflow="ellipsis")
    gap = Text(" " * (width - cell.cell_len))
    return gap + cell if right else cell + gap


class Column(NamedTuple):
    heading: str = ""
    right: bool = False
    least: int | None = None
    """The width to which its names may be cut. None: they are never cut."""


def table(columns: Sequence[Column], rows: Sequence[Sequence[Text]], width: int) -> list[Text]:
    """With a row of headings, if there are any. A column with nothing in it is left out."""
    used = [n for n in range(len(columns)) if any(row[n].plain.strip() for row in rows)]
    if rows and any(column.heading for column in columns):
        rows = [[text(column.heading, f"bold {FAINT}") for column in columns], *rows]
    widths = {n: max(row[n].cell_len for row in rows) for n in used}
    gap = 2 if sum(widths.values()) + 2 * (len(used) - 1) <= width else 1
    for _ in range(sum(widths.values()) + gap * (len(used) - 1) - width):
        slack = {n: widths[n] - least for n in used if (least := columns[n].least) is not None}
        if max(slack.values(), default=0) <= 0:
            break
        widths[max(slack, key=slack.__getitem__)] -= 1
    return [
        Text(" " * gap).join(fitted(row[n], widths[n], right=columns[n].right, middle=True) for n in used)
        for row in rows
    ]
