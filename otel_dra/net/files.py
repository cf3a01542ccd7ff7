"""Small files that an operator may replace while the agent runs: certificates, tokens, lists."""

from __future__ import annotations

import os
import stat
from collections.abc import Iterable

Stamp = tuple[tuple[int, int, int, int] | None, ...]


def stamp(paths: Iterable[str]) -> Stamp:
    """A value that changes when any of the files does, also by the link swap with which a Secret rotates."""
    return tuple(_stamp(path) for path in paths if path)


def read_bounded(path: str, limit: int) -> bytes:
    """The bytes of a regular file. Raises ValueError, naming the file and the cause."""
    try:
        # Without O_NONBLOCK, opening a pipe would wait for a writer.
        with open(path, "rb", opener=lambda name, flags: os.open(name, flags | os.O_NONBLOCK)) as file:
            if not stat.S_ISREG(os.fstat(file.fileno()).st_mode):
                raise ValueError(f"{path} is not a regular file")
            data = file.read(limit + 1)
    except OSError as error:
        raise ValueError(f"cannot read {path}: {error.strerror}") from None
    if len(data) > limit:
        raise ValueError(f"{path} is over the limit of {limit} bytes")
    return data


def _stamp(path: str) -> tuple[int, int, int, int] | None:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
