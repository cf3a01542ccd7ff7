"""`otel-dra print-config`."""

from __future__ import annotations

import json
from pathlib import Path

import click

from otel_dra.cli.options import config_options, format_option


@click.command(epilog="\b\nExample:\n  otel-dra print-config --set service.interval=30s")
@config_options
@format_option("yaml", "json")
def command(path: Path | None, overrides: tuple[str, ...], form: str) -> None:
    """Print a config with its variables and defaults filled in. Secrets are redacted.

    A null is off, or is decided at the start: an OTLP exporter's endpoint, say, from OTEL_* variables.
    """
    import yaml

    from otel_dra.service.config import load_config

    plain = load_config(path, overrides).printable()
    click.echo(
        json.dumps(plain, indent=2) if form == "json" else yaml.safe_dump(plain, sort_keys=False).rstrip()
    )
