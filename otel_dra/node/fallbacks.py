"""Tells of the times when inotify fails, and pods' starts and ends are left to the poll."""

from __future__ import annotations

import errno
import math

from otel_dra.model.catalog.agent import EDGE_FALLBACKS
from otel_dra.model.errors import Problem
from otel_dra.model.telemetry import Telemetry

SOURCE = "inotify"
OVERFLOW_SHOWN = 480.0
"""Seconds for which an overflow is still the problem: time to run `doctor`, but too short for an alert."""

_LOSS = "so pods' starts and ends are estimated, and short pods can be missed"
_OVERFLOW = Problem(
    f"its queue overflowed, {_LOSS}", "raise the sysctl fs.inotify.max_queued_events", cause="queue_overflow"
)


def no_instance(error: OSError) -> Problem:
    detail = f"no instance can be had ({error.strerror}), {_LOSS}"
    return Problem(detail, "raise the sysctl fs.inotify.max_user_instances", cause="instance_limit")


def no_watch(error: OSError) -> Problem:
    if error.errno == errno.ENOSPC:
        detail = f"the limit of watches is reached, {_LOSS}"
        return Problem(detail, "raise the sysctl fs.inotify.max_user_watches", cause="watch_limit")
    detail = f"a watch was refused ({error.filename}: {error.strerror}), {_LOSS}"
    return Problem(detail, "let the agent read and watch that directory", cause="watch_refused")


class Fallbacks:
    """The source has no series until it first fails."""

    def __init__(self, telemetry: Telemetry) -> None:
        self._telemetry = telemetry
        self._lasting: Problem | None = None
        self._overflowed = -math.inf

    def overflowed(self, now: float) -> None:
        self._overflowed = now
        self._telemetry.count(EDGE_FALLBACKS, reason=_OVERFLOW.cause)

    def report(self, lasting: Problem | None, now: float) -> None:
        """A problem that lasts is counted when it begins."""
        if lasting and not (self._lasting and self._lasting.cause == lasting.cause):
            self._telemetry.count(EDGE_FALLBACKS, reason=lasting.cause)
        self._lasting = lasting
        problem = lasting or (_OVERFLOW if now - self._overflowed < OVERFLOW_SHOWN else None)
        if problem or SOURCE in self._telemetry.sources:
            self._telemetry.source(SOURCE, problem)
