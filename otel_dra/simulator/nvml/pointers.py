"""The C side of a call: handles, and the arguments that the binding passes by value or by reference."""

from __future__ import annotations

import ctypes
from typing import Any

MINORS = 1 << 8
"""A handle is `1 + minor + MINORS * part`, where part 0 is the board and part N its MIG slot N - 1."""


class Refusal(Exception):
    """Its argument is the status that the C function returns."""


def number(argument: Any) -> int:
    return int(getattr(argument, "value", argument))


def target(reference: Any) -> Any:
    """What `byref` points at."""
    return reference._obj


def address(handle: Any) -> int:
    return ctypes.c_void_p.from_buffer(handle).value or 0


def point(handle: Any, at: int) -> None:
    ctypes.c_void_p.from_buffer(handle).value = at


def handle_for(minor: int, part: int = 0) -> int:
    return 1 + minor + MINORS * part


def minor_and_part(handle: Any) -> tuple[int, int]:
    part, minor = divmod(address(handle) - 1, MINORS)
    return minor, part
