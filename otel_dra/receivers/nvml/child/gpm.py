"""GPU performance monitoring (Hopper and later): the mean activity between two samples."""

from __future__ import annotations

import ctypes
import struct
from typing import Any

import pynvml as nv

from otel_dra.model import gpu_fields as f
from otel_dra.receivers.nvml.child.calls import Calls
from otel_dra.receivers.nvml.wire import Fields

SHORTEST_WINDOW = 0.11
"""Seconds. NVML wants its two samples more than 100 ms apart."""

_PERCENT = (0, 101)  # Counters that are not sampled at one instant can come out a little over.
_MIB_PER_SECOND = (0, 10_000_000)

ACTIVITY = (
    (f.GRAPHICS_ACTIVITY, nv.NVML_GPM_METRIC_GRAPHICS_UTIL, _PERCENT),
    (f.SM_ACTIVITY, nv.NVML_GPM_METRIC_SM_UTIL, _PERCENT),
    (f.SM_OCCUPANCY, nv.NVML_GPM_METRIC_SM_OCCUPANCY, _PERCENT),
    (f.INTEGER_ACTIVITY, nv.NVML_GPM_METRIC_INTEGER_UTIL, _PERCENT),
    (f.TENSOR_ACTIVITY, nv.NVML_GPM_METRIC_ANY_TENSOR_UTIL, _PERCENT),
    (f.DRAM_ACTIVITY, nv.NVML_GPM_METRIC_DRAM_BW_UTIL, _PERCENT),
    (f.FP64_ACTIVITY, nv.NVML_GPM_METRIC_FP64_UTIL, _PERCENT),
    (f.FP32_ACTIVITY, nv.NVML_GPM_METRIC_FP32_UTIL, _PERCENT),
    (f.FP16_ACTIVITY, nv.NVML_GPM_METRIC_FP16_UTIL, _PERCENT),
)
TRAFFIC = (
    (f.PCIE_TX_RATE, nv.NVML_GPM_METRIC_PCIE_TX_PER_SEC, _MIB_PER_SECOND),
    (f.PCIE_RX_RATE, nv.NVML_GPM_METRIC_PCIE_RX_PER_SEC, _MIB_PER_SECOND),
    (f.NVLINK_TX_RATE, nv.NVML_GPM_METRIC_NVLINK_TOTAL_TX_PER_SEC, _MIB_PER_SECOND),
    (f.NVLINK_RX_RATE, nv.NVML_GPM_METRIC_NVLINK_TOTAL_RX_PER_SEC, _MIB_PER_SECOND),
)

METRIC = struct.Struct(f"=IId{ctypes.sizeof(nv.c_metricInfo_t)}x")  # Id, status, value.
_METRICS_AT = nv.c_nvmlGpmMetricsGet_t.metrics.offset

Table = tuple[tuple[str, int, tuple[int, int]], ...]


class Gpm:
    """The last sample of a board and of each of its GPU instances."""

    def __init__(self, calls: Calls, handle: Any) -> None:
        self._calls = calls
        self._handle = handle
        self._request = nv.c_nvmlGpmMetricsGet_t(version=nv.NVML_GPM_METRICS_GET_VERSION)
        self._bytes = memoryview(self._request).cast("B")[_METRICS_AT:]
        self._last: dict[str, Any] = {}
        self._spare: Any = None

    def read(self, uuid: str, gpu_instance: int | None, table: Table, fields: Fields) -> None:
        """Adds the means since this device's last sample, if it has one."""
        get = self._calls.get
        sample, self._spare = self._spare or get(nv.nvmlGpmSampleAlloc), None
        if sample is None:
            return
        if gpu_instance is None:
            taken = get(nv.nvmlGpmSampleGet, self._handle, sample)
        else:
            taken = get(nv.nvmlGpmMigSampleGet, self._handle, gpu_instance, sample)
        last = self._last.pop(uuid, None)
        if taken is None:
            nv.nvmlGpmSampleFree(sample)
        else:
            self._last[uuid] = sample
        self._spare = last
        if taken is not None and last is not None:
            self._compare(last, sample, table, fields)

    def keep_only(self, uuids: set[str]) -> None:
        for uuid in self._last.keys() - uuids:
            nv.nvmlGpmSampleFree(self._last.pop(uuid))

    def close(self) -> None:
        self.keep_only(set())
        if self._spare is not None:
            nv.nvmlGpmSampleFree(self._spare)
            self._spare = None

    def _compare(self, first: Any, second: Any, table: Table, fields: Fields) -> None:
        request = self._request
        request.numMetrics, request.sample1, request.sample2 = len(table), first, second
        for place, (_, metric, _) in enumerate(table):
            METRIC.pack_into(self._bytes, place * METRIC.size, metric, 0, float("nan"))
        if self._calls.get(nv.nvmlGpmMetricsGet, request) is None:
            return
        for (key, _, valid), (_, status, value) in zip(
            table, METRIC.iter_unpack(self._bytes[: len(table) * METRIC.size]), strict=True
        ):
            if status:
                self._calls.refused(status)
            else:
                self._calls.keep(fields, key, value, valid)
                if valid is _PERCENT and 100 < value <= valid[1]:
                    fields[key] = 100.0
