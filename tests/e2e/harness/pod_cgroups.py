"""The test's own witness of when each pod held its devices. It shares no code with the agent's watcher.

It is a process of its own: a thread would wait for the interpreter's lock, and stamp its events late.
"""

import contextlib
import ctypes
import os
import select
import struct
import subprocess
import sys
import time
from pathlib import Path

_CREATE, _DELETE, _OVERFLOW = 0x100, 0x200, 0x4000
_HEADER = struct.Struct("iIII")

_libc = ctypes.CDLL(None, use_errno=True)


class PodCgroups:
    """Watches a node while it is entered. Afterwards it has the times, in seconds since the epoch."""

    def __init__(self, node):
        self._root = node.path("/sys/fs/cgroup/cpuset/kubepods")
        self._times = {}

    def __enter__(self):
        self._process = subprocess.Popen(
            [sys.executable, "-P", __file__, self._root],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        assert self._process.stdout.readline() == "watching\n"
        return self

    def __exit__(self, *_):
        output, _ = self._process.communicate(timeout=60)
        assert self._process.returncode == 0
        self._times = {(edge, pod): float(at) for edge, pod, at in map(str.split, output.splitlines())}

    def began(self, uid):
        """When the pod's cgroup was made."""
        return self._times["began", f"pod{uid}"]

    def ended(self, uid):
        """When a cgroup inside it last went."""
        return self._times["ended", f"pod{uid}"]


def _changes(inotify):
    """Each with its time, until standard input is closed."""
    while inotify in select.select([inotify, sys.stdin], [], [])[0]:
        now, data = time.time(), os.read(inotify, 65536)
        while data:
            watch, change, _, length = _HEADER.unpack_from(data)
            name, data = data[_HEADER.size :][:length], data[_HEADER.size + length :]
            assert not change & _OVERFLOW
            yield watch, change, name.rstrip(b"\0").decode(), now


def _witness(root):
    inotify, directories, times = _libc.inotify_init1(0), {}, {}

    def add_watch(directory):
        watch = _libc.inotify_add_watch(inotify, os.fsencode(directory), _CREATE | _DELETE)
        if watch < 0:
            raise OSError(ctypes.get_errno(), f"cannot watch {directory}")
        directories[watch] = directory

    for name in ("", "besteffort", "burstable"):
        add_watch(root / name)
    print("watching", flush=True)
    for watch, change, name, now in _changes(inotify):
        if change & _CREATE and name.startswith("pod"):
            times.setdefault(("began", name), now)
            with contextlib.suppress(FileNotFoundError):
                add_watch(directories[watch] / name)
        elif change & _DELETE and directories[watch].name.startswith("pod"):
            times["ended", directories[watch].name] = now
    for (edge, pod), at in times.items():
        print(edge, pod, at)


if __name__ == "__main__":
    _witness(Path(sys.argv[1]))
