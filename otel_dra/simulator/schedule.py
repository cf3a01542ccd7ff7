"""Which of a story's many things exist, kept up to date without looking at those that do not change."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Generic, TypeVar

T = TypeVar("T")


class Schedule(Generic[T]):
    def __init__(self, spans: Iterable[tuple[float, float | None, T]]) -> None:
        self._items: list[T] = []
        self._present: dict[int, T] = {}
        self._changes: list[tuple[float, int, bool]] = []
        for start, end, item in spans:
            if end is None or start < end:
                self._changes.append((start, len(self._items), True))
                if end is not None:
                    self._changes.append((end, len(self._items), False))
                self._items.append(item)
        self._changes.sort(reverse=True)

    @property
    def next_change(self) -> float:
        return self._changes[-1][0] if self._changes else math.inf

    def at(self, now: float) -> list[T]:
        """What exists then, oldest first. Time only moves forward."""
        while self.next_change <= now:
            _, number, begins = self._changes.pop()
            if begins:
                self._present[number] = self._items[number]
            else:
                del self._present[number]
        return list(self._present.values())
