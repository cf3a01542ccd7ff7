"""Signals, as something to wait for."""

from __future__ import annotations

import os
import signal
from collections.abc import Iterable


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
