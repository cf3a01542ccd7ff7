"""What holders did with their exclusive CPUs."""

from __future__ import annotations

from otel_dra.allocation.accounts import Measure
from otel_dra.allocation.interval import Interval
from otel_dra.model.catalog import cpu
from otel_dra.model.cpus import CpuReading


class CpuLedger:
    def advance(self, interval: Interval, reading: CpuReading | None) -> None:
        """Books the interval. `reading` is None where the receiver failed."""
        for account in interval.accounts:
            if account.key[0] == "cpu":
                seconds = len(account.cpus) * interval.seconds * account.presence
                measure = Measure("cpu.time", cpu.TIME, cpu.USAGE_TIME)
                account.book(interval.counters, measure, {"unknown": seconds})
