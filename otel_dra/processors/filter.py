"""The `filter` processor."""

from __future__ import annotations

import fnmatch
import functools
import re

from msgspec.structs import replace

from otel_dra.allocation.cycle import Cycle
from otel_dra.model import keys
from otel_dra.model.attributes import Attributes
from otel_dra.model.batch import Batch
from otel_dra.model.metric import Metric
from otel_dra.model.plugin import Context
from otel_dra.model.settings import Settings

# The last two are the `dcgm` processor's.
_NAMESPACE_KEYS = (keys.NAMESPACE, "namespace", "pod_namespace")


class Match(Settings, frozen=True):
    """Names, in which `*` stands for any text."""

    metrics: tuple[str, ...] = ()
    events: tuple[str, ...] = ()
    namespaces: tuple[str, ...] = ()


class _Rule:
    def __init__(self, include: tuple[str, ...], exclude: tuple[str, ...]) -> None:
        self.is_set = bool(include or exclude)
        self._include, self._exclude = _pattern(include or ("*",)), _pattern(exclude)

    def keeps(self, *names: str) -> bool:
        return any(map(self._include.match, names)) and not any(map(self._exclude.match, names))


def _pattern(globs: tuple[str, ...]) -> re.Pattern[str]:
    return re.compile("|".join(map(fnmatch.translate, globs)) or "(?!)")


class FilterProcessor:
    """Includes or excludes by metric name, event name and namespace."""

    class Config(Settings, frozen=True):
        include: Match = Match()
        exclude: Match = Match()

    def __init__(self, config: Config, context: Context) -> None:
        include, exclude = config.include, config.exclude
        self._metrics = _Rule(include.metrics, exclude.metrics)
        self._events = _Rule(include.events, exclude.events)
        self._namespaces = _Rule(include.namespaces, exclude.namespaces)
        self._keeps_metric = functools.lru_cache(maxsize=4096)(self._judge_metric)

    def process(self, batch: Batch, cycle: Cycle) -> Batch:
        return replace(
            batch,
            points=[
                p for p in batch.points if self._keeps_metric(p.metric) and self._keeps_holder(p.attributes)
            ],
            events=[
                e for e in batch.events if self._events.keeps(e.name) and self._keeps_holder(e.attributes)
            ],
        )

    def _judge_metric(self, metric: Metric) -> bool:
        return self._metrics.keeps(metric.name, metric.prometheus_name)

    def _keeps_holder(self, attributes: Attributes) -> bool:
        """What has no namespace, such as a free GPU's series, is not filtered by one."""
        if not self._namespaces.is_set:
            return True
        namespace = next((value for key, value in attributes.items if key in _NAMESPACE_KEYS), "")
        return not namespace or self._namespaces.keeps(namespace)
