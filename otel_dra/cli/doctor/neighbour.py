"""The running agent as a process: which one it is, and what it has open."""

from __future__ import annotations

import contextlib
import os
import socket
import struct
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

_LISTENING = "0A"


class Neighbour(NamedTuple):
    pid: int

    def is_in_sight(self) -> bool:
        return bool(self._open())

    def has_open(self, path: Path) -> bool:
        return os.path.realpath(path) in self._open()

    def listens_on(self, port: int) -> bool:
        rows = [line.split() for name in ("tcp", "tcp6") for line in _lines(f"/proc/{self.pid}/net/{name}")]
        listeners = (row for row in rows if row[3] == _LISTENING and row[1].endswith(f":{port:04X}"))
        return not self._open().isdisjoint(f"socket:[{row[9]}]" for row in listeners)

    def has_children(self) -> bool:
        return any(f"PPid:\t{self.pid}" in _lines(f"{process}/status") for process in processes())

    def _open(self) -> set[str]:
        targets = set()
        for link in Path(f"/proc/{self.pid}/fd").glob("*"):
            with contextlib.suppress(OSError):
                targets.add(os.readlink(link))
        return targets


def find(control_socket: Path, config_file: Path | None) -> Neighbour | None:
    """The process at that socket, or else one that runs that file."""
    with contextlib.suppress(OSError), socket.socket(socket.AF_UNIX) as connection:
        connection.settimeout(1)
        connection.connect(str(control_socket))
        pid, _, _ = struct.unpack("iII", connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))
        if pid:  # It is 0 for a process in another PID namespace.
            return Neighbour(pid)
    return next((Neighbour(int(one.name)) for one in processes() if _runs(one, config_file)), None)


def processes(proc: Path = Path("/proc")) -> Iterator[Path]:
    return proc.glob("[0-9]*")


def arguments(process: Path) -> list[str]:
    return _lines(f"{process}/cmdline", "\0")


def option(words: list[str], name: str) -> str | None:
    """The value of `NAME VALUE` or `NAME=VALUE`."""
    for word, following in zip(words, [*words[1:], None], strict=False):
        if word == name or word.startswith(f"{name}="):
            return following if word == name else word.removeprefix(f"{name}=")
    return None


def _runs(process: Path, config_file: Path | None) -> bool:
    words = arguments(process)
    if not any(a.endswith(("otel-dra", "otel_dra")) and b == "run" for a, b in pairwise(words[:4])):
        return False
    try:
        # With hostPID, the agents of other releases are in sight too, each with a file of the same name.
        if os.readlink(process / "ns/mnt") != os.readlink("/proc/self/ns/mnt"):
            return False
        theirs = option(words, "--config") or option(_lines(f"{process}/environ", "\0"), "OTEL_DRA_CONFIG")
        return (process / "cwd" / theirs).samefile(config_file) if theirs and config_file else False
    except OSError:
        return False


def _lines(path: str, separator: str = "\n") -> list[str]:
    try:
        return [line for line in os.fsdecode(Path(path).read_bytes()).split(separator) if line]
    except OSError:  # A process can end at any time.
        return []
