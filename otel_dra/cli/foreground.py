"""Signals and logs, for a command that someone is watching."""

from __future__ import annotations

import contextlib
import logging
import signal
from collections.abc import Iterator


@contextlib.contextmanager
def interrupted_by_sigterm() -> Iterator[None]:
    """SIGTERM and a hang-up then unwind as Ctrl-C does, so the terminal, children and files are seen to."""
    under_nohup = signal.getsignal(signal.SIGHUP) == signal.SIG_IGN
    numbers = (signal.SIGINT, signal.SIGTERM, *([] if under_nohup else [signal.SIGHUP]))

    def interrupt(*_: object) -> None:
        for number in numbers:  # A second signal must not cut the cleaning short.
            signal.signal(number, signal.SIG_IGN)
        raise KeyboardInterrupt

    earlier = {number: signal.signal(number, interrupt) for number in numbers}
    try:
        yield
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)


def silence_logs() -> None:
    """Each source's state is in what these commands show, and a log line would tear the screen."""
    logging.getLogger().addHandler(logging.NullHandler())
