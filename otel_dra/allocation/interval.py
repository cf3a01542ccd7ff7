"""What the ledger's two halves are given for each interval, and where they put their results."""

from __future__ import annotations

import functools
from dataclasses import dataclass, field

from otel_dra.allocation.accounts import Account
from otel_dra.allocation.counters import Counters
from otel_dra.allocation.holders import Directory
from otel_dra.allocation.resolve import Resolution
from otel_dra.model.batch import Event, Point
from otel_dra.node.snapshot import Snapshot


@dataclass
class Interval:
    """The time from the last cycle to this one."""

    snapshot: Snapshot
    seconds: float
    """0 in the first cycle, and in the first after a reboot."""
    watched: bool
    """False in a run's first cycle. Then `seconds` is the agent's downtime, which is `unknown` time for
    the accounts that stay and is booked to no one else."""
    resolution: Resolution
    accounts: list[Account]
    """Of GPUs and of CPUs, those that have just left included: see `Account.phase` and `.presence`."""
    counters: Counters
    gauges: list[Point] = field(default_factory=list)
    events: list[Event] = field(default_factory=list)

    @functools.cached_property
    def directory(self) -> Directory:
        """It walks every container, so use it only where there is news."""
        return Directory(self.snapshot)
