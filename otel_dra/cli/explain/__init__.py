"""`otel-dra explain`."""

from __future__ import annotations

import shutil
import sys

import click

from otel_dra.cli.feed_options import FeedChoice, feed_options
from otel_dra.cli.options import format_option


@click.command(
    epilog="""\b
Examples:
  otel-dra explain pod gpu-test1/pod1
  otel-dra explain claim gpu-test1/pod1-gpu-x7k2p --format json
  otel-dra explain device GPU-5fd4c1a2
  otel-dra explain device 3 --replay node.capture"""
)
@click.argument("kind", type=click.Choice(["pod", "claim", "device"]))
@click.argument("name")
@format_option("text", "json")
@feed_options
def command(choice: FeedChoice, kind: str, name: str, form: str) -> None:
    """Show each step from podresources to a GPU's UUID or to CPUs, or the step that fails and its remedy.

    NAME is NAMESPACE/NAME for a pod or a claim. For a device it is a UUID, the beginning of one, a GPU's
    index, or a DRA name such as gpu-3. The exit status is 1 if there is no such thing on this node.
    """
    namespace, _, own_name = name.partition("/")
    if kind != "device" and not (namespace and own_name and "/" not in own_name):
        raise click.UsageError(f"write the {kind} as NAMESPACE/NAME, as in gpu-test1/pod1")

    from otel_dra.cli.explain.findings import Explainer
    from otel_dra.cli.explain.wording import lines_of
    from otel_dra.cli.feed import open_feed
    from otel_dra.cli.view import cells, terminal
    from otel_dra.service.inspection.topics import EVIDENCE

    with open_feed(choice) as feed:
        explainer = Explainer(feed.one(EVIDENCE))
    if kind == "device":
        explanation = explainer.device(name)
    else:
        explanation = (explainer.pod if kind == "pod" else explainer.claim)((namespace, own_name))
    if form == "json":
        click.echo(terminal.as_json(explanation))
    else:
        width = min(shutil.get_terminal_size().columns, 120) if sys.stdout.isatty() else cells.UNLIMITED
        terminal.print_lines(lines_of(explanation, feed.origin, width))
    sys.exit(0 if explanation.found else 1)
