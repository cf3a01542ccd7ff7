"""Puts a library below the binding, and attaches to the driver through it."""

from __future__ import annotations

import ctypes
import time
from collections.abc import Callable
from typing import Any

import pynvml as nv

from otel_dra.receivers.nvml import wire
from otel_dra.receivers.nvml.child.calls import DRIVER_ERRORS, DriverFailed

_INIT_ERRORS = {
    **DRIVER_ERRORS,
    nv.NVML_ERROR_NOT_READY: wire.NO_DRIVER,
    nv.NVML_ERROR_NO_PERMISSION: wire.NO_ACCESS,
    nv.NVML_ERROR_OPERATING_SYSTEM: wire.NO_ACCESS,
}


class Library:
    """The first of several libraries that works with the driver.

    A plugin returns an object with NVML's C functions as attributes. It may set `simulated`, and may have
    `event_time()`, the time in nanoseconds of the event last returned, if it keeps a clock of its own.
    """

    def __init__(self, names: tuple[str, ...]) -> None:
        self._names = names
        self._loaded = False
        self.name = names[0]
        self.simulated = False
        self.event_time: Callable[[], int] = time.time_ns

    def attach(self) -> None:
        if self._loaded:
            _initialize()
            return
        failures = []
        for name in self._names:
            try:
                self._load(name)
                _initialize()
            except DriverFailed as failure:
                failures.append((name, failure))
            else:
                self.name, self._loaded = name, True
                return
        # A library that loads has more to say than one that is not there.
        self.name, reason = min(failures, key=lambda failed: failed[1].args[0] == wire.NO_LIBRARY)
        raise reason

    def count(self) -> int:
        try:
            return int(nv.nvmlDeviceGetCount())
        except nv.NVMLError as error:
            raise _failure(error) from error

    def detach(self) -> None:
        try:
            nv.nvmlShutdown()
        except nv.NVMLError as error:
            raise _failure(error) from error

    def _load(self, name: str) -> None:
        plugin = wire.plugin_of(name)
        try:
            library = _load_plugin(*plugin) if plugin else ctypes.CDLL(name)
        except OSError as error:
            raise DriverFailed(wire.NO_LIBRARY, str(error)) from error
        if plugin:
            self.simulated = bool(getattr(library, "simulated", False))
            self.event_time = getattr(library, "event_time", time.time_ns)
        # The binding has no setting for this: it loads one soname, unless it has a library already.
        nv.nvmlLib = library
        nv._nvmlGetFunctionPointer_cache.clear()


def _load_plugin(name: str, argument: str) -> Any:
    from importlib.metadata import entry_points

    return entry_points(group=wire.PLUGIN_GROUP)[name].load()(argument)


def _initialize() -> None:
    try:
        nv.nvmlInitWithFlags(nv.NVML_INIT_FLAG_NO_GPUS)
    except nv.NVMLError as error:
        raise _failure(error) from error


def _failure(error: Any) -> DriverFailed:
    return DriverFailed(_INIT_ERRORS.get(error.value, wire.BROKEN), str(error))
