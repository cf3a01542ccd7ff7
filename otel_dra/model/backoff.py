"""How long to wait before trying again."""

from __future__ import annotations

import random

_MAX_DOUBLINGS = 20


def back_off(failures: int, first: float, longest: float, *, jitter: bool = True) -> float:
    """The pause after that many failures in a row. Jitter keeps many nodes from coming back at once."""
    pause = min(first * 2.0 ** min(failures - 1, _MAX_DOUBLINGS), longest)
    return pause * random.uniform(0.5, 1) if jitter else pause
