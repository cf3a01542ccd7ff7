"""`otel-dra capture`."""

from __future__ import annotations

import contextlib
import itertools
import os
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO

import click

from otel_dra.cli.feed_options import FILE, FeedChoice, feed_options
from otel_dra.model.errors import ConfigError, StartError

DEFAULT_CYCLES = 3


@click.command(
    epilog="""\b
Examples:
  otel-dra capture --output node.capture
  kubectl -n otel-dra exec POD -- otel-dra capture --anonymize --output - >node.capture
  otel-dra capture --replay node.capture --anonymize --output to-share.capture.gz
  otel-dra top --replay node.capture"""
)
@click.option(
    "--output", "-o", type=FILE, metavar="FILE", required=True, help="Gzipped if it ends in .gz; - is stdout."
)
@click.option("--cycles", type=click.IntRange(min=1), help=f"Default: {DEFAULT_CYCLES}, or all of a replay.")
@click.option("--anonymize", is_flag=True, help="Replace names, UIDs, UUIDs, container ids and label values.")
@feed_options
def command(choice: FeedChoice, output: Path, cycles: int | None, anonymize: bool) -> None:
    """Record a few cycles of this node's raw input, for `demo`, `top` and `explain` to replay.

    A capture never has the config, a secret, or a container's environment or command line.
    """
    from otel_dra.cli.feed import open_feed
    from otel_dra.service.inspection import capture_file
    from otel_dra.service.inspection.anonymity import Anonymizer
    from otel_dra.service.inspection.topics import INPUT

    if cycles and cycles > capture_file.MAX_CYCLES:
        raise click.UsageError(f"--cycles is at most {capture_file.MAX_CYCLES}")
    cycles = cycles or (None if choice.replay else DEFAULT_CYCLES)
    writer, anonymizer = capture_file.Writer(anonymized=anonymize), Anonymizer()
    limit = f"the limit of {capture_file.MAX_BYTES >> 20} MiB"
    with open_feed(choice) as feed, _destination(output) as file:
        for recording in itertools.islice(feed.follow(INPUT), cycles):
            if not writer.add(anonymizer(recording) if anonymize else recording):
                if not writer.cycles:
                    raise StartError(
                        f"one cycle is over {limit}; use a config with fewer receivers, and --local"
                    )
                click.echo(f"another cycle would pass {limit}, so the capture ends here", err=True)
                break
            if not choice.replay:
                click.echo(f"cycle {writer.cycles} of {cycles}, {feed.origin}", err=True)
        size = file.write(writer.content(compress=output.suffix == ".gz"))
    names = "anonymized" if anonymize else "with names as they are"
    click.echo(f"wrote {writer.cycles} cycles to {output} ({size // 1024} KiB, {names})", err=True)


@contextlib.contextmanager
def _destination(path: Path) -> Iterator[IO[bytes]]:
    """Opened before the wait, so a wrong path shows at once. An old file stays until the new is whole."""
    if str(path) == "-" and sys.stdout.isatty():
        raise ConfigError(
            "--output - would write to the terminal; redirect it, and leave -t out of kubectl exec"
        )
    if path.is_dir():
        raise ConfigError(f"--output: {path} is a directory; name a file")
    try:
        if str(path) == "-":
            yield sys.stdout.buffer
            sys.stdout.buffer.flush()
        elif path.exists() and not path.is_file():  # A pipe or a device must not be replaced.
            with path.open("wb") as stream:
                yield stream
        else:
            with tempfile.TemporaryDirectory(prefix=".capture-", dir=path.resolve().parent) as directory:
                staged = Path(directory, "capture")
                with open(os.open(staged, os.O_WRONLY | os.O_CREAT, 0o600), "wb") as file:
                    yield file
                staged.replace(path.resolve())
    except OSError as error:
        raise StartError(
            f"cannot write {path}: {error.strerror}; in the agent's pod, use --output - and redirect it"
        ) from None
