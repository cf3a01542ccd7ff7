"""The `agent` receiver."""

from __future__ import annotations

import os
import time
from pathlib import Path

from otel_dra import __version__
from otel_dra.model.attributes import Attributes
from otel_dra.model.batch import Point
from otel_dra.model.catalog import agent
from otel_dra.model.plugin import Context
from otel_dra.model.readings import Readings
from otel_dra.model.settings import Settings
from otel_dra.node.snapshot import Snapshot


class AgentReceiver:
    """Reports the agent's own state, as `otel_dra.*`."""

    after_ledger = True

    class Config(Settings, frozen=True):
        pass

    def __init__(self, config: Config, context: Context) -> None:
        self._telemetry = context.telemetry
        self._info = Point(agent.INFO, 1, Attributes.of({"otel_dra.version": __version__}))
        self._cpu_time = 0.0

    def read(self, snapshot: Snapshot) -> Readings:
        cpu_time = time.process_time()
        self._telemetry.count(agent.PROCESS_CPU_TIME, cpu_time - self._cpu_time)
        self._cpu_time = cpu_time
        pages = int(Path("/proc/self/statm").read_bytes().split()[1])
        self._telemetry.gauge(agent.PROCESS_MEMORY_USAGE, pages * os.sysconf("SC_PAGE_SIZE"))
        return Readings([self._info, *self._telemetry.points()])
