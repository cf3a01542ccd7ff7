"""Tells whether the process has stood still, as under SIGSTOP or in a frozen cgroup, with no timer.

Stopping a process interrupts `select`. Linux notes how much of the timeout is left, and when the process
runs again it goes on from there. So whatever time has passed beyond what the timeout lost was spent stopped.
"""

from __future__ import annotations

import contextlib
import ctypes
import os
import threading
import time

STANDSTILL = 5.0
"""Seconds, by the real clock."""

_TIMEOUT = 10**8
_WORD_BITS = 8 * ctypes.sizeof(ctypes.c_ulong)


class Pulse:
    """Its thread sleeps until it is asked. Safe to call from any thread."""

    def __init__(self) -> None:
        self._select = ctypes.CDLL(None).select  # Python's own does not say how much of the timeout is left.
        self._question = os.eventfd(0, os.EFD_NONBLOCK | os.EFD_CLOEXEC)
        self._changed = threading.Condition()
        self._asked = self._answered = self._standstills = 0
        self._closed = False
        threading.Thread(target=self._answer, name="pulse", daemon=True).start()

    def standstills(self) -> int:
        """How many there have been, up to this moment."""
        with self._changed:
            if not self._closed:
                question = self._asked = self._asked + 1
                os.eventfd_write(self._question, 1)
                self._changed.wait_for(lambda: self._answered >= question)
            return self._standstills

    def close(self) -> None:
        with self._changed:
            if not self._closed:
                self._closed = True
                os.eventfd_write(self._question, 1)

    def _answer(self) -> None:
        last, closed = time.monotonic(), False
        while not closed:
            slept = self._sleep()
            with self._changed:
                with contextlib.suppress(BlockingIOError):  # A signal ends the sleep too.
                    os.eventfd_read(self._question)
                now = time.monotonic()
                if slept is not None and now - last - slept > STANDSTILL:
                    self._standstills += 1
                last, closed, self._answered = now, self._closed, self._asked
                self._changed.notify_all()
        os.close(self._question)

    def _sleep(self) -> float | None:
        """Until there is a question. Returns the seconds that the timeout lost, where the C library tells."""
        word, bit = divmod(self._question, _WORD_BITS)
        readable = (ctypes.c_ulong * (word + 1))()
        readable[word] = 1 << bit
        left = (ctypes.c_long * 2)(_TIMEOUT, 0)  # Seconds and microseconds.
        self._select(self._question + 1, readable, None, None, left)
        return float(_TIMEOUT - left[0] - left[1] / 1e6) or None
