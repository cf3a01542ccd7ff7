"""Tells whether the process has stood still, as under SIGSTOP or in a frozen cgroup, by the real clock."""

from __future__ import annotations

import math
import threading
import time

STANDSTILL = 5.0
"""Seconds for which the process must be overdue."""
_BEAT = 0.5


class Pulse:
    """Its thread beats only while a cycle is overdue or slow, so it never wakes a quiet node's agent.

    It finds nothing until it is told when to expect a cycle.
    """

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._due = math.inf
        self._standstills = 0
        self._thread: threading.Thread | None = None

    def expect(self, due: float) -> None:
        """The next cycle begins at that `time.monotonic()`. Infinity ends the thread."""
        with self._changed:
            self.standstills()
            self._due = due
            if self._thread is None and due < math.inf:
                self._thread = threading.Thread(target=self._beat, name="pulse", daemon=True)
                self._thread.start()
            self._changed.notify()

    def standstills(self) -> int:
        """How many there have been. Whichever thread runs first after one finds it."""
        with self._changed:
            now = time.monotonic()
            if now - self._due > STANDSTILL:
                self._standstills += 1
            self._due = max(self._due, now)
            return self._standstills

    def _beat(self) -> None:
        with self._changed:
            while self._due < math.inf:
                self._changed.wait(self._due + _BEAT - time.monotonic())
                self.standstills()
            self._thread = None
