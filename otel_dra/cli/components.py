"""`otel-dra components`."""

from __future__ import annotations

import json

import click

from otel_dra.cli.options import format_option
from otel_dra.model.errors import ConfigError


@click.command(epilog="\b\nExample:\n  otel-dra components --format json")
@format_option("yaml", "json")
def command(form: str) -> None:
    """List the installed receivers, processors and exporters, plugins included."""
    import yaml

    from otel_dra.service import registry

    def describe(role: registry.Role, name: str) -> dict[str, str]:
        entry = registry.installed(role)[name]
        about = {"name": name, "package": f"{entry.dist.name} {entry.dist.version}" if entry.dist else ""}
        try:
            return {
                **about,
                "description": (registry.load(role, name).__doc__ or "").strip().partition("\n")[0],
            }
        except ConfigError as error:
            return {**about, "error": str(error)}

    listed = {
        role: [describe(role, name) for name in sorted(registry.installed(role))] for role in registry.ROLES
    }
    click.echo(
        json.dumps(listed, indent=2)
        if form == "json"
        else yaml.safe_dump(listed, sort_keys=False, width=200).rstrip()
    )
