"""The agent's account of itself: its own series, and the state of each source and exporter."""

from __future__ import annotations

import logging
import re
import threading
import time
from collections.abc import Callable

from msgspec import Struct

from otel_dra.model.attributes import Attributes
from otel_dra.model.batch import Point
from otel_dra.model.catalog import agent
from otel_dra.model.errors import Problem
from otel_dra.model.metric import Metric

log = logging.getLogger("otel_dra")

REPEAT_AFTER = 3600.0
"""Seconds for which a warning is not repeated."""
FLAP_AFTER = 60.0
"""Seconds for which a source or exporter that keeps failing and recovering is not logged again."""
MAX_CHANGES, CHANGE_PERIOD = 4, 600.0
"""How many changes in the cause of one failure are logged in so many seconds."""
LAPSE_AFTER = 900.0
"""Seconds after which a signal's failure no longer counts against an exporter that delivers the other."""
_MAX_REMEMBERED = 1024
_MAX_CAUSES = 8
# A quoted reply and the numbers, other than a status code, vary from one try to the next.
_DETAIL = re.compile(r"\(.*\)|(?<![0-9])(?![0-9]{3}\b)[0-9]+")

_Key = tuple[Metric, tuple[tuple[str, str], ...]]


class State(Struct, frozen=True):
    """Whether a source or an exporter works, and if not, why."""

    name: str
    problem: str | None
    worked_at: float | None
    """By `time.monotonic()`."""
    cause: str = ""
    """This and the next two are the parts of the problem, as in `Problem`."""
    detail: str = ""
    advice: str = ""


class Telemetry:
    """Safe to call from any thread. Attribute values must come from a small, fixed set."""

    def __init__(self, now: Callable[[], int] = time.time_ns) -> None:
        self._now = now
        self._lock = threading.Lock()
        self._points: dict[_Key, Point] = {}
        self._unsent: set[_Key] = set()
        self._said: dict[str, float] = {}
        self._recording = threading.Lock()
        self._failing: dict[str, list[str]] = {}
        """The causes that have been logged, for each failure that lasts."""
        self._undelivered: dict[str, dict[str, tuple[str, float]]] = {}
        """By exporter and signal, the last problem and its time."""
        self.sources: dict[str, State] = {}
        self.exporters: dict[str, State] = {}

    def count(self, metric: Metric, amount: float = 1, **attributes: str) -> None:
        key = (metric, tuple(attributes.items()))
        with self._lock:
            last = self._points.get(key)
            if last is None:
                last = Point(metric, 0, Attributes.of(attributes), start=self._now())
                self._unsent.add(key)
            assert isinstance(last.value, int | float)
            self._points[key] = Point(metric, last.value + amount, last.attributes, start=last.start)

    def gauge(self, metric: Metric, value: float, **attributes: str) -> None:
        key = (metric, tuple(attributes.items()))
        with self._lock:
            last = self._points.get(key)
            self._points[key] = Point(metric, value, last.attributes if last else Attributes.of(attributes))

    def value(self, metric: Metric, **attributes: str) -> float:
        """The sum over the metric's series that have these attributes."""
        with self._lock:
            return sum(
                point.value
                for (of, items), point in self._points.items()
                if of is metric and attributes.items() <= set(items) and isinstance(point.value, int | float)
            )

    def discard(self, source: str, reason: str, amount: int = 1) -> None:
        """Counts readings that were left out: `unsupported`, `failed`, `impossible`, `stale`, `malformed`."""
        self.count(agent.DISCARDED_READINGS, amount, source=source, reason=reason)

    def warn(self, key: str, message: str) -> None:
        """Logs a warning, unless one with this key was logged within the hour."""
        if self._is_due(key, REPEAT_AFTER):
            log.warning("%s", message)

    def source(self, name: str, problem: str | None = None) -> None:
        """Records a reading of a source. A failure is logged when it begins, changes its cause, and ends."""
        self._record(self.sources, name, problem)
        self.gauge(agent.SOURCE_UP, int(problem is None), source=name)
        self._log(name, problem)

    def exporter(self, name: str, problem: str | None = None, signal: str = "") -> None:
        """Records an attempt to deliver, as `source` does a reading. No signal speaks for another."""
        now = time.monotonic()
        with self._recording:
            last = self._undelivered.get(name, {}).items()
            failures = {
                of: failure for of, failure in last if of != signal and now < failure[1] + LAPSE_AFTER
            }
            if problem is not None:
                failures[signal] = problem, now
            self._undelivered[name] = failures
            standing = failures[max(failures)][0] if failures else None  # That of metrics, if any.
            self._record(self.exporters, name, standing)
            self.gauge(agent.EXPORTER_UP, int(standing is None), exporter=name)
        if problem is not None or standing is None:
            self._log(name, problem)

    def points(self) -> list[Point]:
        """Every series, for export. A new counter is given as 0 once, so that its first rise is seen."""
        for state in list(self.sources.values()):
            if state.worked_at is not None:
                self.gauge(agent.SOURCE_AGE, round(time.monotonic() - state.worked_at, 3), source=state.name)
        with self._lock:
            unsent, self._unsent = self._unsent, set()
            return [
                Point(p.metric, 0, p.attributes, start=p.start) if key in unsent else p
                for key, p in self._points.items()
            ]

    def _record(self, states: dict[str, State], name: str, problem: str | None) -> None:
        if problem is None:
            states[name] = State(name, None, time.monotonic())
            return
        last, parts = states.get(name), Problem.of(problem)
        worked_at = last.worked_at if last else None
        states[name] = State(name, str(parts), worked_at, parts.cause, parts.detail, parts.advice)

    def _log(self, name: str, problem: str | None) -> None:
        if problem is None:
            if self._failing.pop(name, None):
                log.info("%s works again", name, extra={"component": name})
            return
        cause, logged = _DETAIL.sub("", problem), self._failing.get(name, [])
        if cause in logged:
            return
        if logged:
            is_due = any(self._is_due(f"change {n} {name}", CHANGE_PERIOD) for n in range(MAX_CHANGES))
        else:
            is_due = self._is_due(f"state {name}", FLAP_AFTER)
        if is_due:
            self._failing[name] = [*logged, cause][-_MAX_CAUSES:]
            log.warning("%s: %s", name, problem, extra={"component": name})

    def _is_due(self, key: str, pause: float) -> bool:
        now = time.monotonic()
        with self._lock:
            if now < self._said.get(key, 0):
                return False
            if len(self._said) >= _MAX_REMEMBERED:
                self._said = {said: until for said, until in self._said.items() if until > now}
                if len(self._said) >= _MAX_REMEMBERED:
                    return False
            self._said[key] = now + pause
            return True
