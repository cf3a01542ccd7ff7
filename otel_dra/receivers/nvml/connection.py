"""The agent's end of one NVML child: starts it, asks it, follows what it is doing, and kills it."""

from __future__ import annotations

import contextlib
import fcntl
import os
import select
import signal
import subprocess
import sys
import time
from collections.abc import Callable
from typing import Any

from otel_dra.receivers.nvml import wire

START_ALLOWANCE = 6
"""Attaching initialises the GPUs, so it may take this many times as long as a reading."""

_PIPE_SIZE = 1 << 20
"""Room for some ten thousand XIDs between two cycles. Past that, the rest wait in the driver."""
_TIME_TO_DIE = 0.05


class Child:
    def __init__(self, options: wire.Options, on_xid: Callable[[wire.Xid, int], None]) -> None:
        self.options = options
        self.count = 0
        """The number of boards, once it has attached."""
        self.simulated = False
        self.library = ""
        self.failure: tuple[str, str] | None = None
        """A reason from `wire`, and the detail."""
        self.died = False
        self.answered = False
        self.identities: dict[int, wire.Identity] = {}
        self.readings: dict[int, wire.Reading] = {}
        """The answers to the present request."""
        self.last_state: str | None = None
        """Of the board that answered last, in time or not."""
        self.continuous: set[int] = set()
        """The boards that answered the request of the cycle before, in its time."""
        self.working: dict[int, float] = {}
        """Since when each board has been in a call, in the order in which they began."""
        self.asked_at: float | None = None
        """Since when a request has been open."""
        self._cycle = -1
        self._expected: list[int] = []
        self._on_xid = on_xid
        self._decoder = wire.Decoder()
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", "otel_dra.receivers.nvml.child"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            bufsize=0,
            start_new_session=True,  # A Ctrl-C is for the agent, which still has a use for its child.
            env={**os.environ, "MALLOC_ARENA_MAX": "1"},  # Else each board's thread gets a heap of its own.
        )
        assert self._process.stdin and self._process.stdout
        self._input, self._output = self._process.stdin, self._process.stdout
        self.pid = self._process.pid
        with contextlib.suppress(OSError, AttributeError):
            fcntl.fcntl(self._output, fcntl.F_SETPIPE_SZ, _PIPE_SIZE)
        self._poll = select.poll()
        self._poll.register(self._output, select.POLLIN)
        self._send(options)

    @property
    def ended(self) -> bool:
        return self.died or self.failure is not None

    def ask(self, request: wire.Request) -> None:
        """Sends the request, unless an earlier one is still open."""
        if self.asked_at is None and self._cycle != request.cycle:
            self._cycle, self._expected, self.asked_at = request.cycle, [], time.monotonic()
            self._send(request)

    def begin_cycle(self) -> None:
        """Takes in what has come since the last cycle. Readings among it are late, and are dropped."""
        self.continuous = {index for index, reading in self.readings.items() if reading.state == wire.OK}
        self.readings, self._cycle, self._expected = {}, -1, []
        self.drain()

    def read(self, request: wire.Request, until: float, limit: float) -> None:
        """Waits for the answers, but not for a call that is past the limit: other sources are waiting too."""
        while not self.ended:
            self.ask(request)
            left = until - time.monotonic()
            awaited = [index for index in self._expected if index not in self.readings]
            if self.asked_at is None and all(self._overdue(index, limit) for index in awaited):
                return
            if left <= 0 or self.stuck(limit):
                return
            self._receive(min(left, limit / 4))

    def drain(self) -> None:
        # A storm of XIDs must not keep the cycle here for ever.
        for _ in range(_PIPE_SIZE // 65536 + 1):
            if not self._receive(0):
                return

    def stalled(self, limit: float) -> int | None:
        """The board that has been in a call for the longest, if that is too long."""
        return next((index for index in self.working if self._overdue(index, limit)), None)

    def silent(self, limit: float) -> bool:
        return self.asked_at is not None and time.monotonic() - self.asked_at > limit

    def stuck(self, limit: float) -> bool:
        """Whether it hangs in a call that is about no one board."""
        return self.silent(limit * (1 if self.answered else START_ALLOWANCE))

    def hopeless(self, limit: float) -> bool:
        return self.ended or self.stuck(limit) or self.stalled(limit) is not None

    def cause_of_death(self) -> str:
        status = self._wait(_TIME_TO_DIE)
        if status is not None and status < 0:
            return signal.strsignal(-status) or f"signal {-status}"
        return f"exit status {status}"

    def kill(self) -> None:
        """Safe from any thread."""
        self._process.kill()

    def close(self, patience: float = _TIME_TO_DIE) -> None:
        self.kill()
        self._wait(patience)
        self.drain()
        self.died = True
        self._input.close()
        self._output.close()

    def gone(self) -> bool:
        """False for a child that was killed, but is held in a call by the driver."""
        return self._process.poll() is not None

    def _overdue(self, index: int, limit: float) -> bool:
        allowed = limit * (1 if index in self.identities else START_ALLOWANCE)
        return index in self.working and time.monotonic() - self.working[index] > allowed

    def _wait(self, seconds: float) -> int | None:
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(seconds)
        return self._process.returncode

    def _send(self, message: tuple[Any, ...]) -> None:
        with contextlib.suppress(BrokenPipeError):  # Reading will show that it has died.
            self._input.write(wire.encode(message))

    def _receive(self, seconds: float) -> bool:
        if self.died or not self._poll.poll(seconds * 1000):
            return False
        data = os.read(self._output.fileno(), 65536)
        self.died = not data
        for message in self._decoder.feed(data):
            self._take(*message)
        return not self.died

    def _take(self, kind: str, *parts: Any) -> None:
        if kind == wire.BEGAN:
            self.working[parts[0]] = time.monotonic()
        elif kind == wire.READING:
            index, cycle, reading = parts
            del self.working[index]
            self.last_state = reading[0]
            if cycle == self._cycle:
                self.readings[index] = wire.Reading(*reading)
        elif kind == wire.ASKED:
            self.asked_at, self.answered = None, True
            self._expected = parts[1] if parts[0] == self._cycle else []
        elif kind == wire.BOARD:
            del self.working[parts[0]]
            identity = wire.Identity(*parts[1])
            if self.identities.get(parts[0]) != identity:
                self.identities[parts[0]] = identity
        elif kind == wire.ENDED:
            del self.working[parts[0]]
        elif kind == wire.XID:
            self._on_xid(wire.Xid(*parts[0]), self.pid)
        elif kind == wire.ATTACHED:
            self.count, self.simulated, self.library = parts
        elif kind == wire.FAILED and self.failure is None:
            self.failure, self.library = (parts[0], parts[1]), parts[2]
