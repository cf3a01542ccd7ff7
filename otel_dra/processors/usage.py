"""The `usage` processor."""

from __future__ import annotations

from msgspec.structs import replace

from otel_dra.allocation.counters import USAGE_PREFIX
from otel_dra.allocation.cycle import Cycle
from otel_dra.model.batch import Batch
from otel_dra.model.plugin import Context
from otel_dra.model.settings import Settings


class UsageProcessor:
    """Adds the ledger's series and events, for what the pipeline's receivers watch."""

    class Config(Settings, frozen=True):
        per_holder: bool = True

    def __init__(self, config: Config, context: Context) -> None:
        self._families = (USAGE_PREFIX, "dra.allocation.") if config.per_holder else (USAGE_PREFIX,)

    def process(self, batch: Batch, cycle: Cycle) -> Batch:
        if batch.signal == "logs":
            events = [event for event in cycle.events if ("gpu" if event.subject else "cpu") in batch.kinds]
            return replace(batch, events=sorted([*batch.events, *events], key=lambda event: event.time))
        prefixes = tuple(f"{family}{kind}." for family in self._families for kind in batch.kinds)
        totals = [point for point in cycle.totals if point.metric.name.startswith(prefixes)]
        return replace(batch, points=[*batch.points, *totals])
