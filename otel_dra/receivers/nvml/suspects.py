"""The boards that hang, crash the library or are lost, and the trials by which they come back."""

from __future__ import annotations

from dataclasses import dataclass, field

from otel_dra.model.backoff import back_off
from otel_dra.receivers.nvml import wire

LONGEST_PAUSE = 60.0
"""Seconds between two attempts to attach, or two trials of a board."""


@dataclass
class Pause:
    """A wait that doubles, by the snapshot's clock."""

    until: float = float("-inf")
    _failures: int = 0

    def extend(self, now: float, interval: float, longest: float = LONGEST_PAUSE) -> None:
        self._failures += 1
        length = back_off(self._failures, interval, longest, jitter=False)
        self.until = now + length - interval / 2  # Cycles do not begin exactly an interval apart.


@dataclass
class Suspects:
    """All by NVML's index, which holds for as long as the number of boards does."""

    states: dict[int, str] = field(default_factory=dict)
    unread: set[int] = field(default_factory=set)
    untouched: set[int] = field(default_factory=set)
    _pauses: dict[int, Pause] = field(default_factory=dict)

    def isolate(self, index: int, identified: bool) -> None:
        """Keeps the board from the next child. If it gave its name, its XIDs are still watched."""
        self.states[index] = wire.DEGRADED
        self.unread.discard(index)
        (self.unread if identified else self.untouched).add(index)

    def note(self, index: int, state: str) -> None:
        """Records the state in which the reading child found a board."""
        if state != wire.OK:
            self.states[index] = state
        elif index not in self.unread and index not in self.untouched:
            self.states.pop(index, None)

    def acquit(self, index: int) -> None:
        # Its pause stays, so that a board which keeps relapsing is tried less and less often.
        self.states.pop(index, None)
        self.unread.discard(index)
        self.untouched.discard(index)

    def next_for_trial(self, now: float, interval: float) -> int | None:
        pauses = {index: self._pauses.setdefault(index, Pause()) for index in self.states}
        index = min(pauses, key=lambda index: pauses[index].until, default=None)
        if index is None or pauses[index].until > now:
            return None
        pauses[index].extend(now, interval)
        return index
