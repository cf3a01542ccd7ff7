"""Objects that cannot be selected by node, so each is fetched by name and kept while the node needs it."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Generic, NamedTuple, TypeVar

from otel_dra.model.backoff import back_off
from otel_dra.node.api.client import ApiError
from otel_dra.node.api.objects import Metadata
from otel_dra.node.api.timing import Timing
from otel_dra.node.api.view import Claim, Name

T = TypeVar("T", Claim, Metadata)


class Need(NamedTuple):
    uid: str = ""
    """The UID that the object should have, where the node knows it."""
    pods: frozenset[str] = frozenset()
    """The UIDs of the pods that name it."""


@dataclass
class _Entry(Generic[T]):
    need: Need
    asked: float
    """When it last became due for a reason other than a miss."""
    value: T | None = None
    fetched: float = -math.inf
    misses: int = 0
    due: float = 0.0

    @property
    def is_news(self) -> bool:
        return self.due == 0


class Lookups(Generic[T]):
    """It decides what to fetch and when, and does no I/O. The caller holds the lock."""

    def __init__(self, fetch: Callable[[Name], T | None], timing: Timing, fresh_for: float = 0.0) -> None:
        """A new pod is reason to fetch an object again, if that is older than `fresh_for`."""
        self.fetch: Callable[[Name], T | None] = fetch
        self.revision = 0
        self.problem: ApiError | None = None
        self._timing = timing
        self._fresh_for = fresh_for
        self._entries: dict[Name, _Entry[T]] = {}
        self._unsettled: dict[Name, _Entry[T]] = {}
        """Those that will be fetched, now or later. Empty in steady state."""
        self._failures = 0
        self._retry: tuple[float, Name] | None = None
        self._in_flight: _Entry[T] | None = None

    def values(self) -> dict[Name, T]:
        return {name: entry.value for name, entry in self._entries.items() if entry.value is not None}

    def want(self, needs: Mapping[Name, Need], now: float) -> None:
        entries: dict[Name, _Entry[T]] = {}
        for name, need in needs.items():
            entry = self._entries.get(name)
            if entry is None:
                entry = _Entry(need, now)
            elif need != entry.need:
                entry = self._reconsider(entry, need, now)
            entries[name] = entry
        self._entries = entries
        self._unsettled = {name: entry for name, entry in entries.items() if entry.due < math.inf}

    def expected(self, since: float) -> list[Name]:
        """Those whose answer is on its way, and was asked for after that time."""
        if self.problem:
            return []
        return [name for name, entry in self._unsettled.items() if entry.is_news and entry.asked > since]

    def next_due(self, now: float) -> Name | None:
        due = (name for name, entry in self._unsettled.items() if entry.due <= now)
        if self._retry:
            # While requests fail, one at a time finds out whether they still do, even if none is needed.
            return next(due, self._retry[1]) if self._retry[0] <= now else None
        return next(due, None)

    def begin(self, name: Name) -> None:
        self._in_flight = self._entries.get(name)

    def answered(self, name: Name, value: T | None, now: float) -> None:
        self.problem, self._retry, self._failures = None, None, 0
        entry = self._entries.get(name)
        if entry is None or entry is not self._in_flight:
            return  # The need has changed meanwhile, so the answer may be about the last object of that name.
        self.revision += 1
        entry.fetched = now
        if value is None or (isinstance(value, Claim) and not value.results):
            entry.misses += 1
            entry.due = now + back_off(entry.misses, self._timing.first_miss, self._timing.longest_miss)
        else:
            entry.value, entry.due = value, math.inf
            del self._unsettled[name]

    def failed(self, name: Name, error: ApiError, now: float) -> None:
        self.problem = error
        self._failures += 1
        self._retry = (now + error.pause(self._failures, self._timing), name)
        if entry := self._unsettled.pop(name, None):
            self._unsettled[name] = entry  # To the back, in case the fault is this object's alone.

    def server_is_back(self) -> None:
        if self.problem and self.problem.status not in (403, 429):
            self.problem, self._retry = None, None

    def _reconsider(self, entry: _Entry[T], need: Need, now: float) -> _Entry[T]:
        value: T | None = entry.value
        last: Need = entry.need
        known = last.pods.union(_reserved_for(value))
        if value is None:
            if need.pods - last.pods or need.uid not in ("", last.uid):
                return _Entry(need, entry.asked if entry.is_news else now)
        elif need.uid not in ("", last.uid, value.uid):
            return _Entry(need, now)
        elif need.pods - known:
            # A claim that passes to other pods altogether has been allocated anew, or is another claim.
            if isinstance(value, Claim) and not need.pods & known:
                return _Entry(need, now)
            if now - entry.fetched >= self._fresh_for:
                return _Entry(need, now, value)
        entry.need = need
        return entry


def _reserved_for(value: Claim | Metadata | None) -> tuple[str, ...]:
    return value.reserved_for if isinstance(value, Claim) else ()
