"""What the ledger counts, and the series in which it is shown."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from otel_dra.model.catalog import allocation as gpu
from otel_dra.model.catalog import cpu
from otel_dra.model.metric import Metric

Amounts = dict[str, float]
"""Seconds or joules, by state."""


class Measure(NamedTuple):
    """Something that is counted by state: for the holder, for the bill and in the end event."""

    name: str
    per_holder: Metric
    usage: Metric

    def total(self, state: str) -> str:
        """Its name among an account's totals."""
        return f"{self.name}.{state}"


TIME = Measure("gpu.time", gpu.GPU_TIME, gpu.USAGE_GPU_TIME)
ENERGY = Measure("gpu.energy", gpu.GPU_ENERGY, gpu.USAGE_GPU_ENERGY)
CPU_TIME = Measure("cpu.time", cpu.TIME, cpu.USAGE_TIME)

RESERVED_TIME = "gpu.reserved_time"
"""A total that has no states."""

USAGE_METRICS: Mapping[str, tuple[Metric, ...]] = {
    "gpu": (TIME.usage, ENERGY.usage, gpu.USAGE_GPU_RESERVED_TIME),
    "cpu": (CPU_TIME.usage,),
}
"""The bill's metrics, by what they are about."""

PER_HOLDER_METRICS: Mapping[str, tuple[Metric, ...]] = {
    "gpu": (
        TIME.per_holder,
        ENERGY.per_holder,
        gpu.GPU_UTILIZATION,
        gpu.GPU_MEMORY_USAGE,
        gpu.GPU_IDLE_DURATION,
    ),
    "cpu": (
        CPU_TIME.per_holder,
        cpu.IDLE_DURATION,
        cpu.ASSIGNED,
        cpu.OVERLAP,
        cpu.DRIFT,
        cpu.SHARED_CORES,
        cpu.REMOTE,
    ),
}
