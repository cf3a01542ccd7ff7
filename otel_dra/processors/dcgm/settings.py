"""The `dcgm` processor's config, and what its dialects differ in."""

from __future__ import annotations

import re
from typing import Literal, NamedTuple

from otel_dra.model.settings import ByteSize, Duration, Settings
from otel_dra.processors.dcgm.selection import Selection


class Dialect(NamedTuple):
    host_label: str
    renamed: bool
    """Whether the default counters have the new names and units."""
    decimals: int | None
    types: tuple[str, ...]
    """What a TYPE line can say. Any other type is `untyped`."""
    dynamic_mig_uuid: bool


DIALECTS = {
    "4.8.2": Dialect("Hostname", False, 6, ("gauge", "counter", "histogram", "summary"), True),
    "4.8.3": Dialect("hostname", False, None, ("gauge", "counter"), True),
    "4.9.0": Dialect("hostname", True, None, ("gauge", "counter"), False),
}


class HpcJobSettings(Settings, frozen=True):
    directory: str | None = None
    max_file_bytes: ByteSize = ByteSize(65536)
    max_job_id_bytes: int = 256
    max_jobs_per_file: int = 64

    def __post_init__(self) -> None:
        if min(self.max_file_bytes, self.max_job_id_bytes, self.max_jobs_per_file) < 1:
            raise ValueError("each limit must be 1 or more")


class DcgmSettings(Settings, frozen=True):
    dialect: Literal["4.8.2", "4.8.3", "4.9.0"] = "4.8.2"
    counters_file: str | None = None
    counters: str | None = None
    """The text of a counters file. With neither, the dialect's default counters are served."""
    devices: str = "f"
    hostname: bool = True
    old_namespace: bool = False
    replace_blanks_in_model_name: bool = False
    kubernetes: bool = True
    dra: bool = True
    virtual_gpus: bool = False
    pod_uid: bool = False
    pod_labels: tuple[str, ...] = ()
    """Regular expressions that pick among the labels which `node.pod_labels` lets in."""
    hpc_jobs: HpcJobSettings = HpcJobSettings()
    xid_window: Duration = Duration(300)
    clock_events_window: Duration = Duration(300)

    def __post_init__(self) -> None:
        Selection(self.devices)
        if self.counters_file and self.counters:
            raise ValueError("set counters_file or counters, not both")
        if min(self.xid_window, self.clock_events_window) <= 0:
            raise ValueError("xid_window and clock_events_window must be above 0")
        for pattern in self.pod_labels:
            try:
                re.compile(pattern)
            except (re.error, OverflowError, RecursionError) as error:
                raise ValueError(f'pod_labels: "{pattern[:80]}" is no regular expression: {error}') from None
