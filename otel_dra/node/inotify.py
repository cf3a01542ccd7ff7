"""Waiting for changes in directories, without polling."""

from __future__ import annotations

import contextlib
import os
import select
from pathlib import Path
from typing import NamedTuple

from inotify_simple import INotify, flags

WRITTEN = int(flags.CLOSE_WRITE | flags.MOVED_TO)
REMOVED = int(flags.MOVED_FROM | flags.DELETE)
CREATED = int(flags.CREATE)
MOVED_IN = int(flags.MOVED_TO)
OVERFLOWED = int(flags.Q_OVERFLOW)
IS_DIRECTORY = int(flags.ISDIR)
ONLY_DIRECTORY = int(flags.ONLYDIR)


class Event(NamedTuple):
    watch: int
    change: int
    name: str


class Inotify:
    def __init__(self) -> None:
        self._inotify = INotify(nonblocking=True)
        self._wake = os.eventfd(0, os.EFD_NONBLOCK | os.EFD_CLOEXEC)

    def watch(self, directory: Path | str, changes: int) -> int:
        """Returns the watch's number. Safe to repeat, which picks up a directory that was replaced."""
        return int(self._inotify.add_watch(directory, changes))

    def unwatch(self, watch: int) -> None:
        """Safe for a watch that the kernel has ended itself."""
        with contextlib.suppress(OSError):
            self._inotify.rm_watch(watch)

    def wait(self, timeout: float | None = None) -> None:
        """Returns when there is something to drain, `wake` is called, or the time is up."""
        poll = select.poll()
        poll.register(self._inotify, select.POLLIN)
        poll.register(self._wake, select.POLLIN)
        poll.poll(None if timeout is None else max(timeout, 0) * 1000)
        with contextlib.suppress(BlockingIOError):
            os.eventfd_read(self._wake)

    def fileno(self) -> int:
        return int(self._inotify.fileno())

    def wake(self) -> None:
        os.eventfd_write(self._wake, 1)

    def drain(self) -> list[tuple[str, int]]:
        """The file names that changed and how, oldest first. The kernel drops those past its queue's end."""
        return [(event.name, event.change) for event in self.events() if event.name]

    def events(self) -> list[Event]:
        """As `drain`, with each one's watch, and with one that is `OVERFLOWED` where some were dropped."""
        return [Event(event.wd, event.mask, event.name) for event in self._inotify.read(timeout=0)]

    def close(self) -> None:
        self._inotify.close()
        os.close(self._wake)
