"""A whole screen: which panels it has at its size, and what the keys do to it."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from rich.text import Text

from otel_dra.cli.view import SORTS, cells, gpus, panels, selection
from otel_dra.cli.view.cells import ACCENT, BAD, FAINT, WARN, joined, text
from otel_dra.cli.view.cpus import CpuMap
from otel_dra.cli.view.frames import MARGINS, Panel, boxed, clipped, height_of
from otel_dra.service.inspection.overview import Overview

TWO_COLUMNS_FROM = 160
SMALLEST = (40, 8)

_ROOM_FOR_EVENTS = 7
_TABS = ("all", "gpus", "cpus", "events", "status")
_SCROLLS = {"up": -1, "k": -1, "down": 1, "j": 1, "home": -(10**6), "g": -(10**6), "end": 10**6, "G": 10**6}
_PAGES = {"pageup": -1, "pagedown": 1, " ": 1}
_TURNS = {"\t": 1, "right": 1, "left": -1}


@dataclass
class Screen:
    origin: str
    sort: str = "index"
    namespace: str | None = None
    more_tabs: Mapping[str, Callable[[int], Sequence[Panel]]] = field(default_factory=dict)
    """By name: what gives the tab's panels, for a width."""
    notice: str = ""
    """Why the overview is not current."""
    tab: str = "all"
    _scrolled: int = 0
    _page: int = 20

    def press(self, key: str, overview: Overview | None) -> None:
        tabs = (*_TABS, *self.more_tabs)
        if key in _SCROLLS or key in _PAGES:
            self._scrolled += _SCROLLS.get(key) or _PAGES[key] * self._page
            return
        if key in _TURNS:
            self.tab = tabs[(tabs.index(self.tab) + _TURNS[key]) % len(tabs)]
        elif key in [str(n + 1) for n in range(len(tabs))]:
            self.tab = tabs[int(key) - 1]
        elif key == "s":
            self.sort = SORTS[(SORTS.index(self.sort) + 1) % len(SORTS)]
        elif key in ("n", "N") and overview:
            names: list[str | None] = [None, *selection.namespaces(overview)]
            place = names.index(self.namespace) if self.namespace in names else 0
            self.namespace = names[(place + (1 if key == "n" else -1)) % len(names)]
        elif key == "escape":
            self.tab, self.namespace = "all", None
        else:
            return
        self._scrolled = 0

    def draw(self, whole: Overview | None, width: int, height: int) -> list[Text]:
        """At most `height` lines, of at most `width` cells."""
        if whole is None or width < SMALLEST[0] or height < SMALLEST[1]:
            waiting = self.notice or "waiting for the first cycle; q quits"
            return [cells.fitted(text("too small; q quits" if whole else waiting, FAINT), width)]
        node = _Node(whole, self.sort, self.namespace)
        header, footer, rows = self._header(whole, width), self._footer(), height - 2
        if self.tab != "all":
            return [
                header,
                *boxed(self._scroll(self._tab(node, width - MARGINS), rows), width, rows + 1, footer),
            ]
        if width < TWO_COLUMNS_FROM or not whole.gpus:
            return [header, *boxed(node.one_column(width - MARGINS, rows), width, rows + 1, footer)]
        right = max(width * 2 // 5, 79 if width >= 194 else 60)
        first, second = node.two_columns(width - right - MARGINS, right - MARGINS, rows)
        boxes = (boxed(first, width - right, rows + 1, footer), boxed(second, right, rows + 1, Text()))
        return [header, *(Text().join(pair) for pair in zip(*boxes, strict=True))]

    def plain(self, whole: Overview, width: int = cells.UNLIMITED) -> list[Text]:
        """Everything, with no box, and by default with nothing shortened."""
        node = _Node(whole, self.sort, self.namespace)
        shown = [panel for tab in _TABS[1:] for panel in node.tab(tab, width)]
        return [joined([self._title(whole), text(panels.clock(whole.time))], "  "), *unboxed(shown)]

    def _tab(self, node: _Node, width: int) -> Sequence[Panel]:
        return self.more_tabs[self.tab](width) if self.tab in self.more_tabs else node.tab(self.tab, width)

    def _scroll(self, shown: Sequence[Panel], rows: int) -> Sequence[Panel]:
        if height_of(shown) <= rows:
            self._scrolled = 0
            return shown
        first, *rest = shown
        lines, self._page = [*first.lines, *unboxed(rest)], rows - 1
        top = self._scrolled = min(max(self._scrolled, 0), max(len(lines) - self._page, 0))
        place = text(f"↑↓ {top + 1}-{min(top + self._page, len(lines))} of {len(lines)}", WARN)
        return [Panel(first.title, lines[top : top + self._page], joined([place, first.note], "  "))]

    def _title(self, whole: Overview) -> Text:
        simulated = text("SIMULATED", WARN) if whole.simulated else text()
        origin = text(self.notice, BAD) if self.notice else text(self.origin, FAINT)
        return joined([text("otel-dra", ACCENT), text(whole.node, "bold"), simulated, origin], "  ")

    def _header(self, whole: Overview, width: int) -> Text:
        every = f"every {whole.interval_seconds:g}s  " * (width >= 100)
        moment = text(every, FAINT) + text(f"{panels.clock(whole.time)} ")
        return cells.fitted(Text(" ") + self._title(whole), width - moment.cell_len - 1) + " " + moment

    def _footer(self) -> Text:
        tabs = [
            text(f"{n} ", ACCENT) + text(tab, "bold underline" if tab == self.tab else FAINT)
            for n, tab in enumerate((*_TABS, *self.more_tabs), 1)
        ]
        keys = [text(f"{word[0]} ", ACCENT) + text(word, FAINT) for word in ("sort", "namespace", "quit")]
        return joined([joined(tabs), joined(keys)], " · ")


def unboxed(shown: Sequence[Panel]) -> list[Text]:
    titled = ([Text(), joined([text(p.title, ACCENT), p.note], "  "), *p.lines] for p in shown)
    return [line for lines in titled for line in lines]


def _first_that_fits(candidates: Iterable[Panel], rows: int, tab: str) -> Panel:
    for panel in candidates:
        if height_of([panel]) <= rows:
            break
    return clipped(panel, rows - 1, tab)


class _Node:
    """The panels of one overview."""

    def __init__(self, whole: Overview, sort: str, namespace: str | None) -> None:
        self._whole, self._shown = whole, selection.select(whole, sort, namespace)
        self._cpus = CpuMap(whole, self._shown.cpu_holders)
        only = f"only {namespace}" if namespace is not None else ""
        self._choice = joined([text(only, WARN), text(f"by {sort}" * (sort != "index"), WARN)], "  ")

    def tab(self, name: str, width: int) -> list[Panel]:
        if name == "gpus":
            return [self._gpus(gpus.in_full, width)]
        if name == "cpus":
            return [self._cpu_panel(self._cpus.in_full(width))]
        if name == "events":
            return [Panel("Events", panels.events(self._shown, self._whole), self._choice)]
        return [Panel("Sources and exporters", panels.status(self._shown, width))]

    def one_column(self, width: int, rows: int) -> list[Panel]:
        health = self._health(width, 2)
        room = rows - height_of([health]) - 3  # Two events are always shown.
        maps = [self._cpu_panel(draw(width)) for draw in self._cpu_details()]
        for draw, cpus in itertools.product(gpus.LEVELS_OF_DETAIL, maps):
            top = [self._gpus(draw, width), cpus]
            if height_of(top) <= room:
                break
        else:
            cpus = clipped(cpus, max(room // 3, room - height_of(top[:1]) - 1, 1), "3")
            top = [clipped(top[0], room - height_of([cpus]) - 1, "2"), cpus]
        spare = rows - height_of([*top, health])
        top += self._extras(width, spare - _ROOM_FOR_EVENTS)
        return [*top, self._events(rows - height_of([*top, health]) - 1), health]

    def two_columns(self, left: int, right: int, rows: int) -> tuple[list[Panel], list[Panel]]:
        first = [_first_that_fits((self._gpus(draw, left) for draw in gpus.LEVELS_OF_DETAIL), rows, "2")]
        events_left = rows - height_of(first) >= _ROOM_FOR_EVENTS
        if events_left:
            first.append(self._events(rows - height_of(first) - 1))

        health = self._health(right, 6)
        room = rows - (0 if events_left else _ROOM_FOR_EVENTS)
        maps = (self._cpu_panel(draw(right)) for draw in self._cpu_details())
        second = [_first_that_fits(maps, room - height_of([health]), "3")]
        second += self._namespaces(right, room - height_of([*second, health]))
        (status,) = self.tab("status", right)
        last = status if height_of([*second, status]) <= room else health
        second += self._chart(right, room - height_of([*second, last]))
        if not events_left:
            second.append(self._events(rows - height_of([*second, last]) - 1))
        return first, [*second, last]

    def _cpu_details(self) -> tuple[Callable[[int], list[Text]], ...]:
        return self._cpus.in_full, self._cpus.without_holders, self._cpus.by_core

    def _gpus(self, draw: Callable[[Overview, int], list[Text]], width: int) -> Panel:
        boards = self._whole.gpus
        if not boards:
            return Panel(
                "GPUs", [], text("none" if self._whole.problem("nvml") is None else "unknown", FAINT)
            )
        parts = [device for device in self._whole.devices if not device.mig_mode]
        held = sum(any(use.holds for use in part.holders) for part in parts)
        watts = [board.power_watts for board in boards if board.power_watts is not None]
        facts = [f"{held} of {cells.counted(len(parts), 'device')} held", f"{sum(watts):.0f} W" * bool(watts)]
        note = joined([self._choice, text(" · ".join(filter(None, facts)), FAINT)], "  ")
        return Panel("GPUs", draw(self._shown, width), note)

    def _cpu_panel(self, lines: list[Text]) -> Panel:
        return Panel("CPUs", lines, text(self._cpus.summary() if lines else "not read", FAINT))

    def _events(self, most: int) -> Panel:
        return Panel("Events", panels.events(self._shown, self._whole, max(most, 1)))

    def _health(self, width: int, most: int) -> Panel:
        troubles = Panel("", panels.troubles(self._shown), panels.health(self._shown, width - 2))
        return clipped(troubles, most, "5")

    def _extras(self, width: int, room: int) -> list[Panel]:
        extras = self._namespaces(width, room)
        return extras + self._chart(width, min(room - height_of(extras), 9))

    def _namespaces(self, width: int, room: int) -> list[Panel]:
        panel = Panel("Namespaces", panels.namespaces(self._shown, width))
        return [panel] if panel.lines and height_of([panel]) <= room else []

    def _chart(self, width: int, room: int) -> list[Panel]:
        if room < 5 or not self._whole.gpus:
            return []
        note = text("the mean of all GPUs, cycle by cycle", FAINT)
        return [Panel("Load", panels.load_chart(self._whole, width, room - 1), note)]
