"""The options that say where a command gets its cycles. Help and completion import nothing heavier."""

from __future__ import annotations

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import click
from click.core import ParameterSource

from otel_dra.cli.options import config_options

FILE = click.Path(path_type=Path, readable=False)


class FeedChoice(NamedTuple):
    path: Path | None = None
    overrides: tuple[str, ...] = ()
    socket: Path | None = None
    local: bool = False
    replay: Path | None = None
    any_agent: bool = False
    """No config is named, so an agent with another config than the default will do."""


def feed_options(command: Callable[..., None]) -> Callable[..., None]:
    """Adds them, as the one argument `choice`."""

    @config_options
    @click.option("--socket", type=FILE, metavar="PATH", help="Attach to the agent at this control socket.")
    @click.option("--local", is_flag=True, help="Read the node directly, even if an agent runs.")
    @click.option("--replay", type=FILE, metavar="FILE", help="Read a capture instead of this node.")
    @functools.wraps(command)
    def with_choice(**options: Any) -> None:
        choice = FeedChoice(*(options.pop(name) for name in FeedChoice._fields[:-1]))
        if sum(map(bool, (choice.socket, choice.local, choice.replay))) > 1:
            raise click.UsageError("give only one of --socket, --local and --replay")
        named = click.get_current_context().get_parameter_source("path") is ParameterSource.COMMANDLINE
        command(choice=choice._replace(any_agent=not named and not choice.overrides), **options)

    return with_choice
