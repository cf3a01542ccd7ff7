"""The time from one booking to the next."""

from __future__ import annotations

import functools
from dataclasses import dataclass

from otel_dra.allocation.holders import Directory
from otel_dra.allocation.resolve import Resolution
from otel_dra.node.edges import Edges, Span
from otel_dra.node.snapshot import Snapshot

_NOTHING_SEEN = Span()


@dataclass(frozen=True)
class Interval:
    """A *moment* is by the monotonic clock, and a *time* in nanoseconds since the epoch."""

    snapshot: Snapshot
    """The node at its end."""
    resolution: Resolution
    """Who held what at its end."""
    edges: Edges | None
    last_booked: int
    """The time of the booking before."""
    seconds: float
    """0 in the first booking. After a reboot, it begins when the node did."""
    watched: bool
    """False where the agent was down or stood still. Nothing is then known of what the devices did."""
    rebooted: bool = False

    @property
    def begins(self) -> float:
        return self.ends - self.seconds

    @property
    def ends(self) -> float:
        return self.snapshot.monotonic

    @functools.cached_property
    def directory(self) -> Directory:
        """It walks every container, so use it only where there is news."""
        return Directory(self.snapshot)

    def span(self, pod_uid: str) -> Span:
        return self.edges.spans.get(pod_uid, _NOTHING_SEEN) if self.edges else _NOTHING_SEEN

    def fraction(self, moment: float) -> float:
        """How far into the interval a moment is, from 0 to 1."""
        if moment >= self.ends:
            return 1.0
        return max(1 - (self.ends - moment) / self.seconds, 0.0) if self.seconds else 0.0

    def time_of(self, moment: float) -> int:
        return self.snapshot.time - round((self.ends - moment) * 1e9)

    def time_at(self, fraction: float) -> int:
        return self.snapshot.time - round(self.seconds * (1 - fraction) * 1e9)

    def moment_of(self, time: int) -> float:
        return self.ends - (self.snapshot.time - time) / 1e9
