"""The rows in use, and what the rest of `allocation` asks of them."""

from __future__ import annotations

import functools
from collections.abc import Iterable
from importlib.metadata import entry_points

from otel_dra.allocation.values import Allocation
from otel_dra.allocation.vendors.nvidia import NVIDIA
from otel_dra.allocation.vendors.row import GpuId, Vendor
from otel_dra.model.errors import ConfigError
from otel_dra.model.subjects import Device

ENTRY_POINTS = "otel_dra.vendors"


class Vendors:
    """Where several rows fit, the first decides."""

    def __init__(self, rows: Iterable[Vendor]) -> None:
        self.rows = tuple(rows)

    def of_driver(self, driver: str) -> Vendor | None:
        return next((row for row in self.rows if driver in row.drivers), None)

    def is_gpu_resource(self, resource: str) -> bool:
        return any(resource.startswith(row.resources) for row in self.rows)

    def parse_id(self, resource: str, text: str) -> tuple[Vendor, GpuId] | None:
        for row in self.rows:
            if parsed := row.parse_id(resource, text):
                return row, parsed
        return None

    def may_be_held(self, device: Device, without_device: Iterable[Allocation]) -> bool:
        """Through one of these allocations or, if its vendor has no row, through any name at all."""
        rows = [row for row in self.rows if row.name == device.vendor]
        if not rows:
            return True
        return any(row.grants(one) and row.may_mean(one, device) for one in without_device for row in rows)


BUILT_IN = Vendors([NVIDIA])


@functools.cache
def installed() -> Vendors:
    """The plugins' rows come first, so that one can refine a built-in row."""
    rows = []
    for point in sorted(entry_points(group=ENTRY_POINTS), key=lambda point: point.name):
        where = f"{ENTRY_POINTS}.{point.name}: {point.value}"
        try:
            row = point.load()
        except Exception as error:
            raise ConfigError(f"{where} cannot be loaded: {error!r}") from error
        if not isinstance(row, Vendor):
            raise ConfigError(f"{where} is no otel_dra.allocation.vendors.Vendor")
        rows.append(row)
    return Vendors([*rows, *BUILT_IN.rows])
