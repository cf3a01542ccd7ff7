"""The counters in force, which follow their file as it changes."""

from __future__ import annotations

import logging
from typing import NamedTuple, cast

from otel_dra.model.errors import ConfigError
from otel_dra.model.metric import Metric, PrometheusType
from otel_dra.model.plugin import Context
from otel_dra.net.files import Stamp, read_bounded, stamp
from otel_dra.processors.dcgm.counters import MAX_FILE_BYTES, decode, parse_counters
from otel_dra.processors.dcgm.fields import SAME, SOURCES, Source, default_counters
from otel_dra.processors.dcgm.settings import DIALECTS, DcgmSettings

log = logging.getLogger("otel_dra")

RELAY_REMEDY = "relay it from dcgm-exporter with the prometheus_simple receiver"


class Family(NamedTuple):
    metric: Metric
    source: Source


def source_of(name: str) -> Source:
    """A field that only a relay supplies has its own name for a key."""
    return SOURCES.get(name) or Source(name, SAME)


class CounterSet:
    def __init__(self, settings: DcgmSettings, context: Context) -> None:
        self._settings, self._context = settings, context
        self._origin = settings.counters_file or f"processors.{context.id}.counters"
        self._stamp: Stamp | None = None
        self._said: set[str] = set()
        self.families: list[Family] = []
        self.labels: dict[str, Source] = {}
        try:
            self._load()
        except ValueError as error:
            raise ConfigError(str(error)) from None

    def expire(self) -> None:
        """Has the next `refresh` read the file, changed or not."""
        self._stamp = None

    def refresh(self) -> None:
        path = self._settings.counters_file
        if not path or stamp([path]) == self._stamp:
            return
        try:
            self._load()
        except ValueError as error:
            self._context.telemetry.warn(str(error), f"{error} (the earlier counters stay in force)")
        else:
            log.info("read %d counters from %s", len(self.families), path)

    def report_missing(self, names: list[str]) -> None:
        """Says once of each family that it has no series."""
        if new := [name for name in names if name not in self._said]:
            self._said.update(new)
            log.warning(
                "NVML does not supply %s on this node's GPUs; if DCGM has one of these here, %s",
                ", ".join(new),
                RELAY_REMEDY,
            )

    def _load(self) -> None:
        dialect = DIALECTS[self._settings.dialect]
        text = self._settings.counters or default_counters(dialect.renamed)
        if path := self._settings.counters_file:
            self._stamp = stamp([path])
            text = decode(read_bounded(path, MAX_FILE_BYTES))
        try:
            counters = parse_counters(text)
        except ValueError as error:
            raise ValueError(f"{self._origin}: {error}") from None

        families: dict[str, Family] = {}
        labels: dict[str, Source] = {}
        for name, kind, description, line in counters:
            if name not in SOURCES:
                self._say(name, line, f"the nvml receiver cannot supply {name}; to have it, {RELAY_REMEDY}")
            if kind == "label":
                labels[name] = source_of(name)
            elif name in families:
                self._say(f"{name} twice", line, f"{name} is listed again, and its first row stands")
            else:
                typed = cast(PrometheusType, kind if kind in dialect.types else "untyped")
                # To OTLP it is a gauge with no unit, so that nothing downstream adds a suffix to its name.
                metric = Metric(name, "gauge", "", description, verbatim=typed, node_attribute=False)
                families[name] = Family(metric, source_of(name))
        self.families, self.labels = list(families.values()), labels

    def _say(self, key: str, line: int, message: str) -> None:
        if key not in self._said:
            self._said.add(key)
            log.warning("%s: line %d: %s", self._origin, line, message)
