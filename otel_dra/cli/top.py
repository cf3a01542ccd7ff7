"""`otel-dra top`."""

from __future__ import annotations

import click

from otel_dra.cli.feed_options import FeedChoice, feed_options
from otel_dra.cli.options import format_option
from otel_dra.cli.view import SORTS


@click.command(
    epilog="""\b
Keys:
  1 to 5, Tab   everything, GPUs, CPUs, events, sources and exporters
  s             the next sort order
  n, N          the next or the previous namespace; Esc shows all again
  arrows, PgUp, PgDn   scroll
  q             quit

\b
Examples:
  kubectl -n otel-dra exec -it POD -- otel-dra top
  otel-dra top --sort idle --namespace research
  otel-dra top --format json | jq '.gpus[].holders'
  otel-dra top --replay node.capture"""
)
@click.option("--sort", type=click.Choice(SORTS), default=SORTS[0], show_default=True)
@click.option("--namespace", "-n", metavar="NAME", help="Show only what this namespace holds or uses.")
@click.option("--once", is_flag=True, help="Print one frame, as when piped.")
@format_option("text", "json")
@feed_options
def command(choice: FeedChoice, sort: str, namespace: str | None, once: bool, form: str) -> None:
    """Watch this node's GPUs and exclusive CPUs, who holds them and what they do with them.

    It attaches to the running agent. Where there is none, it reads the node itself.
    """
    from otel_dra.cli.feed import open_feed
    from otel_dra.cli.view import terminal
    from otel_dra.cli.view.screen import Screen
    from otel_dra.cli.view.selection import select
    from otel_dra.service.inspection.topics import OVERVIEW

    with open_feed(choice, paced=True) as feed:
        screen = Screen(feed.origin, sort, namespace)
        if form == "json":
            click.echo(terminal.as_json(select(feed.one(OVERVIEW), sort, namespace)))
        elif once or not terminal.is_interactive():
            terminal.print_lines(screen.plain(feed.one(OVERVIEW)))
        else:
            terminal.watch(screen, lambda: feed.follow(OVERVIEW))
