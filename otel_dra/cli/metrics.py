"""`otel-dra metrics`, which also makes the manual's metrics page."""

from __future__ import annotations

import json
from collections.abc import Iterator

import click

from otel_dra.cli.options import format_option
from otel_dra.model import catalog, keys
from otel_dra.model.catalog import events, groups
from otel_dra.model.metric import Metric, prometheus_label

_GROUPS = {"device": groups.DEVICE, "holder": groups.HOLDER, "claim": groups.CLAIM, "labels": groups.LABELS}

_INTRODUCTION = f"""# Metrics

`make metrics-page` writes this page from the catalogue, which `otel-dra metrics` prints too. All metrics
are alpha. A name stays once it is released, but a wrong value may be corrected.
[How attribution works](attribution.md) says which points carry a holder.

Every point and event has `{keys.NODE}`. Prometheus has `_` for each `.` in an attribute's key. An
attribute that is unknown or does not apply is absent. A simulated device also has
`{keys.SIMULATED}`.
"""


@click.command(epilog="\b\nExample:\n  otel-dra metrics --format json | jq -r '.[].prometheus_name'")
@format_option("table", "json", "markdown")
def command(form: str) -> None:
    """List every metric that the agent can report, but for dcgm-exporter's names and relayed ones."""
    if form == "json":
        click.echo(json.dumps([_plain(metric) for metric in catalog.metrics()], indent=2))
    else:
        click.echo("\n".join(_markdown() if form == "markdown" else _table()))


def _plain(metric: Metric) -> dict[str, object]:
    attributes = (keys.NODE, *metric.attributes)
    return {
        "name": metric.name,
        "prometheus_name": metric.prometheus_name,
        "type": metric.instrument,
        "prometheus_type": metric.prometheus_type,
        "unit": metric.unit,
        "stability": metric.stability,
        "help": metric.description,
        "labels": attributes,
        "prometheus_labels": [prometheus_label(key).replace("__key_", "_<key>") for key in attributes],
        "hardware": metric.hardware,
    }


def _table() -> Iterator[str]:
    rows = [("NAME", "TYPE", "UNIT", "STABILITY", "PROMETHEUS NAME")]
    rows += [(m.name, m.instrument, m.unit, m.stability, m.prometheus_name) for m in catalog.metrics()]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        yield "  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip()


def _markdown() -> Iterator[str]:
    yield _INTRODUCTION
    yield "| Group | Attributes |\n|---|---|"
    for name, group in _GROUPS.items():
        yield f"| *{name}* | {', '.join(f'`{key}`' for key in group)} |"
    for title, metrics in catalog.families().items():
        yield f"\n## {title}\n"
        yield "| Name, and in Prometheus | Type | Unit | Attributes | Meaning |\n|---|---|---|---|---|"
        for m in metrics:
            meaning = f"{m.description} Needs: {m.hardware}." if m.hardware else m.description
            names = f"`{m.name}`<br>`{m.prometheus_name}`"
            yield f"| {names} | {m.instrument} | {m.unit} | {_grouped(m.attributes)} | {meaning} |"
    yield "\n## Events\n\nThey travel as OTLP logs, by event name.\n"
    yield "| Name | Attributes | Meaning |\n|---|---|---|"
    for event in events.EVENTS:
        yield f"| `{event.name}` | {_grouped(event.attributes)} | {event.description} |"


def _grouped(attributes: tuple[str, ...]) -> str:
    rest, names = list(attributes), []
    for name, group in _GROUPS.items():
        if set(group) <= set(rest):
            rest = [key for key in rest if key not in group]
            names.append(f"*{name}*")
    return ", ".join([*names, *(f"`{key}`" for key in rest)])
