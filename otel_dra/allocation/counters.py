"""The ledger's counter series, and when each begins and ends."""

from __future__ import annotations

from dataclasses import dataclass

from otel_dra.model.attributes import Attributes
from otel_dra.model.batch import Point
from otel_dra.model.metric import Metric

USAGE_PREFIX = "dra.usage."
USAGE_LIFETIME = 24 * 3600.0
"""Seconds for which a `dra.usage.*` series outlives its last holder."""
MAX_RESTING = 2000
"""How many series may outlive their holders at once. Beyond that, those unused for longest end early."""


@dataclass(slots=True)
class Counter:
    start: int
    value: float = 0.0
    reported: float | None = None
    resting: float = 0.0
    """Seconds since it was last added to."""
    used: bool = False


class Counters:
    def __init__(self) -> None:
        self.series: dict[tuple[Metric, Attributes], Counter] = {}
        self.now = 0

    def add(self, metric: Metric, attributes: Attributes, amount: float) -> None:
        """Adds, and keeps the series alive for this cycle, even with an amount of 0."""
        counter = self.series.get((metric, attributes))
        if counter is None:
            # Just before its first point, since a start equal to the time means an unknown origin.
            counter = self.series[metric, attributes] = Counter(self.now - 1_000_000)
        counter.value += amount
        counter.used = True

    def report(self, seconds: float) -> list[Point]:
        """Closes the cycle. A new series shows 0 now and its value next time, so that no rise is missed."""
        resting = []
        for key, counter in list(self.series.items()):
            counter.resting = 0.0 if counter.used else counter.resting + seconds
            if not counter.used and counter.reported == counter.value:
                if key[0].name.startswith(USAGE_PREFIX) and counter.resting < USAGE_LIFETIME:
                    resting.append(key)
                else:
                    del self.series[key]
            counter.used = False
        if len(resting) > MAX_RESTING:
            for key in sorted(resting, key=lambda key: self.series[key].resting)[MAX_RESTING:]:
                del self.series[key]

        points = []
        for (metric, attributes), counter in self.series.items():
            counter.reported = 0.0 if counter.reported is None else counter.value
            points.append(Point(metric, counter.reported, attributes, start=counter.start))
        return points
