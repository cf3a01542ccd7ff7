"""`otel-dra validate`."""

from __future__ import annotations

from pathlib import Path

import click

from otel_dra.cli.options import config_options


@click.command(epilog="\b\nExample:\n  otel-dra validate --config pipelines/default.yaml")
@config_options
def command(path: Path | None, overrides: tuple[str, ...]) -> None:
    """Check a config without reading the node or opening a port. Exit 2 if it is wrong."""
    from otel_dra.service.agent import Agent
    from otel_dra.service.config import load_config

    config = load_config(path, overrides)
    Agent(config)
    click.echo(f"{config.origin} is valid")
