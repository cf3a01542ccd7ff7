"""The time from one booking to the next."""

from __future__ import annotations

import functools
from dataclasses import dataclass

from otel_dra.allocation.holders import Directory
from otel_dra.allocation.resolve import Resolution
from otel_dra.node.edges import Edges
from otel_dra.node.snapshot import Snapshot


@dataclass(frozen=True)
class Interval:
    snapshot: Snapshot
    """The node at its end."""
    resolution: Resolution
    """Who held what at its end."""
    edges: Edges | None
    began: int
    """The time of the booking before, in nanoseconds since the epoch."""
    seconds: float
    """0 in the first booking, and in the first after a reboot."""
    watched: bool
    """False in a run's first booking. Then `seconds` is the agent's downtime, which is `unknown` time for
    the accounts that stay and is booked to no one else."""

    @functools.cached_property
    def directory(self) -> Directory:
        """It walks every container, so use it only where there is news."""
        return Directory(self.snapshot)
