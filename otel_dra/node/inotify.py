"""Waiting for changes in directories, without polling."""

from __future__ import annotations

import contextlib
import ctypes
import os
import select
import struct
from pathlib import Path
from typing import NamedTuple

WRITTEN = 0x8 | 0x80  # IN_CLOSE_WRITE, IN_MOVED_TO
REMOVED = 0x40 | 0x200  # IN_MOVED_FROM, IN_DELETE
CREATED = 0x100
MOVED_IN = 0x80
OVERFLOWED = 0x4000
IS_DIRECTORY = 0x40000000
ONLY_DIRECTORY = 0x1000000

_HEADER = struct.Struct("iIII")


class Event(NamedTuple):
    watch: int
    change: int
    name: str


class Inotify:
    def __init__(self) -> None:
        self._libc = ctypes.CDLL(None, use_errno=True)
        self._events = _checked(self._libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC))
        self._wake = os.eventfd(0, os.EFD_NONBLOCK | os.EFD_CLOEXEC)

    def watch(self, directory: Path, changes: int) -> int:
        """Returns the watch's number. Safe to repeat, which picks up a directory that was replaced."""
        return _checked(self._libc.inotify_add_watch(self._events, os.fsencode(directory), changes))

    def unwatch(self, watch: int) -> None:
        """Safe for a watch that the kernel has ended itself."""
        self._libc.inotify_rm_watch(self._events, watch)

    def wait(self, timeout: float | None = None) -> None:
        """Returns when there is something to drain, `wake` is called, or the time is up."""
        poll = select.poll()
        poll.register(self._events, select.POLLIN)
        poll.register(self._wake, select.POLLIN)
        poll.poll(None if timeout is None else max(timeout, 0) * 1000)
        with contextlib.suppress(BlockingIOError):
            os.eventfd_read(self._wake)

    def fileno(self) -> int:
        return self._events

    def wake(self) -> None:
        os.eventfd_write(self._wake, 1)

    def drain(self) -> list[tuple[str, int]]:
        """The file names that changed and how, oldest first. The kernel drops those past its queue's end."""
        return [(event.name, event.change) for event in self.events() if event.name]

    def events(self) -> list[Event]:
        """As `drain`, with each one's watch, and with one that is `OVERFLOWED` where some were dropped."""
        found = []
        with contextlib.suppress(BlockingIOError):
            while data := os.read(self._events, 16384):
                offset = 0
                while offset < len(data):
                    watch, change, _, length = _HEADER.unpack_from(data, offset)
                    offset += _HEADER.size + length
                    name = os.fsdecode(data[offset - length : offset].rstrip(b"\0"))
                    found.append(Event(watch, change, name))
        return found

    def close(self) -> None:
        os.close(self._events)
        os.close(self._wake)


def _checked(result: int) -> int:
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result
