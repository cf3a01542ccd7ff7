"""Signals, as something to wait for, and the exit that they lead to."""

from __future__ import annotations

import contextlib
import logging
import math
import os
import signal
import sys
import threading
import time
from collections.abc import Iterable, Iterator
from queue import SimpleQueue

log = logging.getLogger("otel_dra")

CLOSE_WITHIN = 4.2
"""Seconds from the signal for all that is done on the way out."""
EXIT_WITHIN = 4.5
"""Seconds after which the process ends wherever it is. What is stored is safe from that at any moment."""


class Signals:
    """Make it on the main thread, once in a process.

    The kernel may hand a signal to any thread, and a Python handler then does not run until the main thread
    wakes for some other reason. The wake-up pipe is written by whichever thread took the signal.
    """

    def __init__(self, numbers: Iterable[int]) -> None:
        self._reading, self._writing = os.pipe()
        os.set_blocking(self._writing, False)
        signal.set_wakeup_fd(self._writing, warn_on_full_buffer=False)
        for number in numbers:
            signal.signal(number, lambda number, frame: None)

    def wait(self) -> int:
        """The next signal's number, or 0 after `interrupt`. Any one thread may wait."""
        return os.read(self._reading, 1)[0]

    def interrupt(self) -> None:
        os.write(self._writing, b"\0")


class Shutdown:
    """Hears SIGTERM and SIGINT on a thread of its own, so the process ends whatever the others wait for."""

    def __init__(self, others: Iterable[signal.Signals]) -> None:
        self._others = frozenset(others)
        self._signals = Signals((signal.SIGTERM, signal.SIGINT, *self._others))
        self._received: SimpleQueue[signal.Signals | None] = SimpleQueue()
        self._deadline, self._status = math.inf, 1
        threading.Thread(target=self._watch, name="signals", daemon=True).start()

    def other_signals(self) -> Iterator[signal.Signals]:
        """Each as it arrives, until the shutdown begins."""
        while received := self._received.get():
            yield received

    def begin(self) -> None:
        """For a failure: the status is 1, unless a signal came first."""
        self._signals.interrupt()

    def time_left(self) -> float:
        return max(self._deadline - time.monotonic(), 0)

    def finish(self) -> int:
        """The exit status."""
        # The interpreter flushes these only once it has stopped the thread that could end the wait.
        for stream in filter(None, (sys.stdout, sys.stderr)):
            with contextlib.suppress(OSError, ValueError):
                stream.flush()
        return self._status

    def _watch(self) -> None:
        while (number := self._signals.wait()) in self._others:
            self._received.put(signal.Signals(number))
        self._deadline, self._status = time.monotonic() + CLOSE_WITHIN, 0 if number else 1
        self._received.put(None)
        time.sleep(EXIT_WITHIN)
        # The log may be the very thing that hangs.
        message = "exiting without waiting any longer; check for a hung disk or output that nothing reads"
        saying = threading.Thread(target=log.warning, args=(message,), daemon=True)
        saying.start()
        saying.join(0.1)
        os._exit(self._status)
