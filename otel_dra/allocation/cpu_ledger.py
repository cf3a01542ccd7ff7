"""What holders did with their exclusive CPUs."""

from __future__ import annotations

from otel_dra.allocation.accounts import Account, Measure
from otel_dra.allocation.cpu_placement import Name, Placement, place, placement_points
from otel_dra.allocation.cpu_split import STATES, Remainder, split_time, usage_between
from otel_dra.allocation.cpu_violations import Violations
from otel_dra.allocation.interval import Interval
from otel_dra.model.batch import Point
from otel_dra.model.catalog import cpu as catalog
from otel_dra.model.cpus import CpuReading, Topology

_TIME = Measure("cpu.time", catalog.TIME, catalog.USAGE_TIME)
_NOTHING = dict.fromkeys(STATES, 0.0)


class CpuLedger:
    def __init__(self, idle_threshold: float = 0.05) -> None:
        self._idle_threshold = idle_threshold
        self._violations = Violations()
        self._inputs: tuple[object, ...] = ()
        self._placements: dict[Name, Placement] = {}
        self._gauges: list[Point] = []
        self._reading: CpuReading | None = None
        self._remainders: dict[Name, Remainder] = {}

    def advance(self, interval: Interval, reading: CpuReading | None) -> None:
        """Books the interval. `reading` is None where the receiver failed."""
        accounts = [account for account in interval.accounts if account.key[0] == "cpu"]
        earlier, before, remainders = self._placements, self._reading, self._remainders
        self._reading, self._remainders = reading, {}
        self._place(interval, [account for account in accounts if account.phase != "left"], reading)
        interval.gauges += self._gauges
        if reading and reading.effective is not None:
            self._violations.advance(interval, self._placements)

        measured: dict[Account, dict[str, float]] = {}
        if reading and before and interval.watched and interval.seconds > 0:
            for name, placement in self._placements.items():
                parts = None
                if name in earlier and _confined_throughout(earlier[name], placement):
                    remainder = self._remainders[name] = remainders.get(name) or Remainder()
                    parts = split_time(placement, before, reading, interval.seconds, remainder)
                if parts:
                    measured.update(zip(placement.accounts, parts, strict=True))
                elif self._is_active(usage_between(placement, before, reading), placement.assigned, interval):
                    for account in placement.accounts:  # It worked, though who knows where.
                        account.idle_for = 0.0

        for account in accounts:
            seconds = measured.get(account)
            if seconds is None:
                seconds = {**_NOTHING, "unknown": len(account.cpus) * interval.seconds * account.presence}
            else:
                active = self._is_active(seconds["busy"], account.cpus, interval)
                account.idle_for = 0.0 if active else account.idle_for + interval.seconds
                interval.gauges.append(Point(catalog.IDLE_DURATION, account.idle_for, account.attributes))
            account.book(interval.counters, _TIME, seconds)

    def _place(self, interval: Interval, accounts: list[Account], reading: CpuReading | None) -> None:
        topology = reading.topology if reading else Topology()
        inputs = (interval.resolution, accounts, reading and reading.effective, topology)
        if inputs != self._inputs:
            self._inputs = inputs
            self._placements = place(accounts, reading, interval.snapshot)
            self._gauges = list(placement_points(self._placements, topology, interval.resolution))

    def _is_active(self, busy: float | None, cpus: frozenset[int], interval: Interval) -> bool:
        return busy is not None and busy >= self._idle_threshold * len(cpus) * interval.seconds


def _confined_throughout(before: Placement, now: Placement) -> bool:
    """As far as both ends show. After a restart, the last of the old container's usage is lost."""
    return (
        before.confined
        and now.confined
        and (before.containers, before.assigned, before.accounts)
        == (now.containers, now.assigned, now.accounts)
    )
