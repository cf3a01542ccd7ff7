"""Options that several commands share."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import click

F = TypeVar("F", bound=Callable[..., Any])


def config_options(command: F) -> F:
    """Adds `--config` and `--set`, as the arguments `path` and `overrides`."""
    with_set = click.option(
        "--set",
        "overrides",
        metavar="KEY=VALUE",
        multiple=True,
        help="Change one key, as in service.interval=30s. May be repeated.",
    )
    with_config = click.option(
        "--config",
        "path",
        type=click.Path(path_type=Path, readable=False),
        metavar="FILE",
        envvar="OTEL_DRA_CONFIG",
        show_envvar=True,
        help="The config. Without one, the default pipeline, steered by OTEL_* variables.",
    )
    return with_config(with_set(command))


def format_option(*formats: str) -> Callable[[F], F]:
    """Adds `--format`, as the argument `form`. The first is the default."""
    return click.option("--format", "form", type=click.Choice(formats), default=formats[0], show_default=True)
