"""Finds damage in SQLite's write-ahead log. SQLite takes it for the log's end, and says nothing."""

from __future__ import annotations

import struct
from typing import BinaryIO

HEADER_BYTES = 32
_FRAME_HEADER_BYTES = 24


def lost_commits(log: BinaryIO, page_size: int) -> int:
    """How many finished transactions lie at or beyond the first frame that fails its checksum."""
    header = log.read(HEADER_BYTES)
    if len(header) < HEADER_BYTES:
        return 0
    order = ">" if header[3] & 1 else "<"
    sums = _checksum(header[:24], (0, 0), order)
    sound = sums == struct.unpack(">II", header[24:])
    salt = header[16:24] if sound else None
    commits = frames = 0
    while len(frame := log.read(_FRAME_HEADER_BYTES + page_size)) == _FRAME_HEADER_BYTES + page_size:
        salt = salt or frame[8:16]
        is_current = frame[8:16] == salt  # The log is reused, so frames of earlier rounds follow.
        if sound:
            sums = _checksum(frame[:8] + frame[_FRAME_HEADER_BYTES:], sums, order)
            sound = is_current and sums == struct.unpack(">II", frame[16:24])
        if is_current and not sound:
            frames += 1
            commits += any(frame[4:8])
    return commits if frames > 1 else 0  # One bad frame at the end is a write that a kill cut short.


def _checksum(data: bytes, start: tuple[int, int], order: str) -> tuple[int, int]:
    first, second = start
    for one, other in struct.iter_unpack(f"{order}II", data):
        first = (first + one + second) & 0xFFFFFFFF
        second = (second + other + first) & 0xFFFFFFFF
    return first, second
