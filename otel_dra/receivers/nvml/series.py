"""Which field becomes which series, and in what unit."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from otel_dra.model import gpu_fields as f
from otel_dra.model.attributes import EMPTY, Attributes
from otel_dra.model.batch import Point
from otel_dra.model.catalog import hardware as hw
from otel_dra.model.catalog import nvidia
from otel_dra.model.metric import Metric
from otel_dra.model.subjects import Device
from otel_dra.receivers.nvml import wire

# Values that are worked out from the fields.
BUSY = "busy"
MEMORY_FRACTION = "memory_fraction"
PCIE_SENT = "pcie_sent"
PCIE_RECEIVED = "pcie_received"
THROTTLE_BITS = {"power": 0x04, "thermal": 0x20 | 0x40, "hardware": 0x08 | 0x80}


class Series(NamedTuple):
    key: str
    metric: Metric
    times: int = 1
    over: int = 1
    attributes: Attributes = EMPTY


def _by(metric: Metric, attribute: str, keys: dict[str, str], times: int = 1, over: int = 1) -> list[Series]:
    return [
        Series(key, metric, times, over, Attributes.of({attribute: value})) for value, key in keys.items()
    ]


def _temperature_limit(key: str, kind: str) -> Series:
    return Series(
        key, hw.TEMPERATURE_LIMIT, attributes=Attributes.of({hw.SENSOR: "gpu", hw.LIMIT_TYPE: kind})
    )


def _by_correction(metric: Metric, corrected: str, uncorrected: str) -> list[Series]:
    return _by(metric, hw.ERROR_TYPE, {"corrected": corrected, "uncorrected": uncorrected})


_UNITS = {
    "sm": f.SM_ACTIVITY,
    "tensor": f.TENSOR_ACTIVITY,
    "fp64": f.FP64_ACTIVITY,
    "fp32": f.FP32_ACTIVITY,
    "fp16": f.FP16_ACTIVITY,
    "integer": f.INTEGER_ACTIVITY,
    "dram": f.DRAM_ACTIVITY,
}
_NVLINK_ERRORS = {
    "crc_flit": f.NVLINK_CRC_FLIT_ERRORS,
    "crc_data": f.NVLINK_CRC_DATA_ERRORS,
    "replay": f.NVLINK_REPLAY_ERRORS,
    "recovery": f.NVLINK_RECOVERY_ERRORS,
}
_CLOCKS = {"sm": f.SM_CLOCK, "memory": f.MEMORY_CLOCK}
_CLOCK_LIMITS = {"sm": f.SM_CLOCK_MAX, "memory": f.MEMORY_CLOCK_MAX}
_CODECS = {"encoder": f.ENCODER_UTILIZATION, "decoder": f.DECODER_UTILIZATION}
_VIOLATIONS = {"power": f.POWER_VIOLATION, "thermal": f.THERMAL_VIOLATION}

INSTANCE = (
    *_by(hw.GPU_UTILIZATION, hw.TASK, {"general": BUSY}),
    Series(f.MEMORY_USED, hw.GPU_MEMORY_USAGE),
    Series(f.MEMORY_TOTAL, hw.GPU_MEMORY_LIMIT),
    Series(MEMORY_FRACTION, hw.GPU_MEMORY_UTILIZATION),
    Series(f.MEMORY_RESERVED, nvidia.MEMORY_RESERVED),
    *_by(nvidia.ACTIVITY, nvidia.UNIT, _UNITS, over=100),
    Series(f.SM_OCCUPANCY, nvidia.SM_OCCUPANCY, over=100),
)
BOARD = (
    *INSTANCE,
    *_by(hw.GPU_UTILIZATION, hw.TASK, _CODECS, over=100),
    *_by(hw.GPU_IO, hw.DIRECTION, {"receive": PCIE_RECEIVED, "transmit": PCIE_SENT}),
    Series(f.POWER, hw.POWER, over=1000),
    Series(f.ENERGY, hw.ENERGY, over=1000),
    *_by(hw.TEMPERATURE, hw.SENSOR, {"gpu": f.GPU_TEMPERATURE, "memory": f.MEMORY_TEMPERATURE}),
    _temperature_limit(f.SLOWDOWN_TEMPERATURE, "high.degraded"),
    _temperature_limit(f.SHUTDOWN_TEMPERATURE, "high.critical"),
    Series(f.FAN_SPEED, hw.FAN_SPEED_RATIO, over=100),
    *_by_correction(hw.ERRORS, f.ECC_CORRECTED, f.ECC_UNCORRECTED),
    *_by(nvidia.CLOCK_FREQUENCY, nvidia.CLOCK_DOMAIN, _CLOCKS, times=10**6),
    *_by(nvidia.CLOCK_LIMIT, nvidia.CLOCK_DOMAIN, _CLOCK_LIMITS, times=10**6),
    Series(f.PERFORMANCE_STATE, nvidia.PERFORMANCE_STATE),
    Series(f.POWER_LIMIT_ENFORCED, nvidia.POWER_LIMIT, over=1000),
    *_by(nvidia.THROTTLE_ACTIVE, nvidia.THROTTLE_REASON, {why: f"throttled {why}" for why in THROTTLE_BITS}),
    *_by(nvidia.THROTTLE_TIME, nvidia.THROTTLE_REASON, _VIOLATIONS, over=10**9),
    Series(f.MEMORY_UTILIZATION, nvidia.MEMORY_ACTIVITY, over=100),
    *_by(nvidia.NVLINK_IO, hw.DIRECTION, {"receive": f.NVLINK_RX, "transmit": f.NVLINK_TX}, times=1024),
    *_by(nvidia.NVLINK_ERRORS, hw.ERROR_TYPE, _NVLINK_ERRORS),
    Series(f.PCIE_REPLAYS, nvidia.PCIE_REPLAYS),
    Series(f.PCIE_LINK_GENERATION, nvidia.PCIE_LINK_GENERATION),
    Series(f.PCIE_LINK_WIDTH, nvidia.PCIE_LINK_WIDTH),
    *_by_correction(nvidia.ROW_REMAPS, f.REMAPPED_ROWS_CORRECTED, f.REMAPPED_ROWS_UNCORRECTED),
    Series(f.ROW_REMAP_PENDING, nvidia.ROW_REMAP_PENDING),
    Series(f.ROW_REMAP_FAILED, nvidia.ROW_REMAP_FAILED),
    *_by_correction(nvidia.RETIRED_PAGES, f.RETIRED_PAGES_CORRECTED, f.RETIRED_PAGES_UNCORRECTED),
)
COUNTERS = tuple(s.key for s in BOARD if s.metric.cumulative and s.metric is not hw.GPU_IO)

_STATES = (wire.OK, wire.DEGRADED, wire.LOST)


def derive(fields: wire.Fields, busy: float | None) -> wire.Fields:
    """The fields, and the values that follow from them."""
    values = dict(fields)
    # With no mean over the interval, the gauge shows the last moment. The ledger is not given that.
    percent = fields.get(f.GPU_UTILIZATION, fields.get(f.GRAPHICS_ACTIVITY))
    if busy is not None:
        values[BUSY] = busy
    elif percent is not None:
        values[BUSY] = percent / 100
    if f.MEMORY_USED in fields:
        values[MEMORY_FRACTION] = fields[f.MEMORY_USED] / fields[f.MEMORY_TOTAL]
    if (reasons := fields.get(f.CLOCK_EVENT_REASONS)) is not None:
        for why, bits in THROTTLE_BITS.items():
            values[f"throttled {why}"] = int(bool(reasons & bits))
    return values


class DeviceSeries:
    """One device's series, with their attributes made once."""

    def __init__(self, device: Device, driver_version: str) -> None:
        self.device = device
        self._rows = [
            (key, metric, times, over, device.attributes | more)
            for key, metric, times, over, more in (INSTANCE if device.parent else BOARD)
        ]
        place = {
            nvidia.DRIVER_VERSION: driver_version,
            nvidia.PCI_ADDRESS: device.pci_address,
            nvidia.MINOR: device.minor,
            nvidia.NUMA_NODE: device.numa_node,
            nvidia.GPU_INSTANCE: device.gpu_instance,
            nvidia.COMPUTE_INSTANCE: device.compute_instance,
        }
        self.info = Point(nvidia.INFO, 1, device.attributes | Attributes.of(place), device)
        self._states = [
            (state, device.attributes | Attributes.of({hw.STATE: state}))
            for state in (() if device.parent else _STATES)
        ]

    def status(self, state: str) -> list[Point]:
        return [
            Point(hw.STATUS, int(one == state), attributes, self.device) for one, attributes in self._states
        ]

    def points(self, values: wire.Fields, starts: Mapping[str, int], bare: bool = False) -> list[Point]:
        subject = None if bare else self.device
        return [
            Point(
                metric, value * times if over == 1 else value / over, attributes, subject, starts.get(key, 0)
            )
            for key, metric, times, over, attributes in self._rows
            if (value := values.get(key)) is not None
        ]
