"""The terminal: printing lines, and the live loop with its keys."""

from __future__ import annotations

import contextlib
import json
import os
import re
import select
import signal
import sys
import termios
import threading
import time
import tty
from collections.abc import Callable, Iterable, Iterator
from typing import Literal

import msgspec
from rich.console import Console
from rich.control import Control
from rich.text import Text

from otel_dra.cli.view.screen import Screen
from otel_dra.service.inspection.client import AgentGone
from otel_dra.service.inspection.overview import Overview

_RETRY_AFTER = 1.0
_KEY = re.compile(r"\x1b(?:\[[0-9;]*|O)[A-Za-z~]|.", re.DOTALL)
_ARROWS = {"A": "up", "B": "down", "C": "right", "D": "left", "H": "home", "F": "end"}
_NAMES = {
    **{f"\x1b{mode}{letter}": name for letter, name in _ARROWS.items() for mode in "[O"},
    **{f"\x1b[{n}~": name for n, name in ((1, "home"), (4, "end"), (5, "pageup"), (6, "pagedown"))},
    "\x1b": "escape",
}
_ASCII = str.maketrans("╭╮╰╯├┤└─│■·…▁▂▃▄▅▆▇█✓✗▲↑↓°•", "++++++`-|#.~_.,:-=*#+x!^v *")


def is_interactive() -> bool:
    return sys.stdout.isatty() and os.environ.get("TERM", "") not in ("dumb", "unknown")


def as_json(value: object) -> str:
    """In ASCII, so that no control character of any range reaches a terminal."""
    return json.dumps(json.loads(msgspec.json.encode(value)), indent=2)


def print_lines(lines: Iterable[Text]) -> None:
    console = Console(force_terminal=sys.stdout.isatty(), soft_wrap=True)
    for line in lines:
        line = _printable(line, console)
        line.rstrip()
        console.print(line)


def watch(screen: Screen, overviews: Callable[[], Iterator[Overview]]) -> None:
    """Shows each overview as it comes, until `q` or an interrupt. The last stays if they run out."""
    console = Console(soft_wrap=True)
    with contextlib.ExitStack() as stack:
        stack.enter_context(contextlib.suppress(KeyboardInterrupt))
        follower = _Follower(screen, overviews)
        for number in (signal.SIGWINCH, signal.SIGTSTP, signal.SIGQUIT):
            stack.callback(signal.signal, number, signal.signal(number, follower.wake))
        follower.start()
        while _occupy(console, screen, follower) == "suspend":
            # Not SIGSTOP: with no shell to resume it, as under `kubectl exec`, this one is discarded.
            signal.signal(signal.SIGTSTP, signal.SIG_DFL)
            signal.raise_signal(signal.SIGTSTP)
            signal.signal(signal.SIGTSTP, follower.wake)


def _occupy(console: Console, screen: Screen, follower: _Follower) -> Literal["quit", "suspend"]:
    """Has the terminal until it returns, and leaves it as it was."""
    with _keyboard() as keyboard, console.screen():
        while follower.failure is None:
            _paint(console, screen.draw(follower.overview, *console.size))
            for ready in select.select([follower.wakes, *keyboard], [], [])[0]:
                data = os.read(ready, 1024)
                if ready == follower.wakes:
                    if signal.SIGQUIT in data or signal.SIGTSTP in data:
                        return "quit" if signal.SIGQUIT in data else "suspend"
                    continue
                for key in _KEY.findall(data.decode(errors="ignore")) if data else ["q"]:
                    if key in ("q", "Q"):
                        return "quit"
                    screen.press(_NAMES.get(key, key), follower.overview)
        raise follower.failure


class _Follower(threading.Thread):
    def __init__(self, screen: Screen, overviews: Callable[[], Iterator[Overview]]) -> None:
        super().__init__(name="follower", daemon=True)
        self._screen, self._overviews = screen, overviews
        self.overview: Overview | None = None
        self.failure: Exception | None = None
        # Left open, as the thread may outlive the view.
        self.wakes, self._waker = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)

    def wake(self, signal_number: int = 0, _: object = None) -> None:
        with contextlib.suppress(BlockingIOError):
            os.write(self._waker, bytes([signal_number]))

    def run(self) -> None:
        try:
            while not self._follow():
                time.sleep(_RETRY_AFTER)
        except Exception as error:
            self.failure = error
            self.wake()

    def _follow(self) -> bool:
        try:
            for overview in self._overviews():
                self.overview, self._screen.notice = overview, ""
                self.wake()
        except AgentGone:
            if self.overview is None:
                raise
            self._screen.notice = "STALE: waiting for the agent"
            self.wake()
            return False
        return True


@contextlib.contextmanager
def _keyboard() -> Iterator[list[int]]:
    """Its descriptor, if there is one, with keys arriving one by one and unechoed."""
    if not (sys.stdin and sys.stdin.isatty()):
        yield []
        return
    descriptor = sys.stdin.fileno()
    modes = termios.tcgetattr(descriptor)
    tty.setcbreak(descriptor, termios.TCSADRAIN)
    try:
        yield [descriptor]
    finally:
        with contextlib.suppress(termios.error):  # It has hung up.
            termios.tcsetattr(descriptor, termios.TCSADRAIN, modes)


def _paint(console: Console, lines: list[Text]) -> None:
    with console:  # One write, so nothing flickers.
        if len(lines) < console.height:
            console.control(Control.clear())
        for row, line in enumerate(lines):
            console.control(Control.move_to(0, row))
            console.print(_printable(line, console), end="")


def _printable(line: Text, console: Console) -> Text:
    line = line.copy()
    if not console.encoding.startswith("utf"):
        line.plain = line.plain.translate(_ASCII).encode("ascii", "replace").decode()
    return line
