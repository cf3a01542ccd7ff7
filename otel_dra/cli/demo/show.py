"""The three ways in which the demo shows its stage: once, live, or on and on into a pipe."""

from __future__ import annotations

import shutil
import sys
import threading
import time
from collections.abc import Sequence

import click

from otel_dra.cli.demo.arrivals import arrival_panels, take_arrivals
from otel_dra.cli.demo.stage import Stage
from otel_dra.cli.view import cells, terminal
from otel_dra.cli.view.cells import FAINT, text
from otel_dra.cli.view.frames import Panel
from otel_dra.cli.view.screen import Screen, unboxed
from otel_dra.model.errors import StartError
from otel_dra.service.running import ONCE_TIMEOUT

REPRINT_AFTER = 10.0


def once(stage: Stage, form: str) -> None:
    served = f"/metrics was served at {stage.metrics_url} while it ran" if stage.metrics_url else ""
    stage.finish(ONCE_TIMEOUT)
    overview = stage.overview()
    if form == "json":
        arrived = take_arrivals(stage.sink) if stage.sink else None
        click.echo(terminal.as_json({"overview": overview, "arrived": arrived}))
    else:
        width = shutil.get_terminal_size().columns if sys.stdout.isatty() else cells.UNLIMITED
        frame = Screen("demo").plain(overview, width)
        terminal.print_lines([*frame, *unboxed(_arrived(stage, width)), text(), text(served, FAINT)])
    if failed := next((part for part in overview.exporters if part.problem), None):
        raise StartError(f"{failed.name}: {failed.problem}")


def live(stage: Stage) -> None:
    def sink_tab(width: int) -> list[Panel]:
        return [*_arrived(stage, width), _more(stage)]

    screen = Screen(stage.metrics_url or "demo", more_tabs={"sink": sink_tab})
    terminal.watch(screen, stage.overviews)


def piped(stage: Stage) -> None:
    terminal.print_lines([*Screen("demo").plain(stage.overview()), *unboxed([_more(stage)])])
    due = 0.0
    for _ in stage.overviews():
        if stage.sink and time.monotonic() >= due:
            stage.wait_for_delivery()
            terminal.print_lines(unboxed(_arrived(stage, cells.UNLIMITED)))
            due = time.monotonic() + REPRINT_AFTER
    threading.Event().wait()  # A capture has run out, and /metrics goes on serving its last cycle.


def _arrived(stage: Stage, width: int) -> Sequence[Panel]:
    if stage.sink:
        return arrival_panels(take_arrivals(stage.sink), width)
    return [Panel("OTLP", [text("It goes to the endpoint that you gave, so look for it there.")])]


def _more(stage: Stage) -> Panel:
    commands = [f"curl {stage.metrics_url}"] if stage.metrics_url else []
    if stage.control:
        commands.append(f"otel-dra explain pod research/notebook-0 --socket {stage.control.path}")
    return Panel("Try, while it runs", [text(command) for command in commands])
