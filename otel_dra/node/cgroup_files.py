"""What is read from one cgroup at one of its edges. It may have gone already, which gives None."""

from __future__ import annotations

import os
import re
from pathlib import Path

from otel_dra.model.cpulist import MAX_LIST_LENGTH, parse_cpu_list
from otel_dra.node import cgroups

MAX_PIDS = 256

_V1_USAGE = re.compile(r"\A([0-9]{1,20})$")
_V2_USAGE = re.compile(r"^usage_usec ([0-9]{1,20})$", re.MULTILINE)
_PID = re.compile(r"^([1-9][0-9]{0,9})\n", re.MULTILINE)  # One in another PID namespace is given as 0.


class CgroupFiles:
    """Paths are below the cgroup mount."""

    def __init__(self, host_root: Path) -> None:
        self._v1 = cgroups.is_v1(host_root)
        self.root = cgroups.mount(host_root, "cpuset")
        self._cpuacct = cgroups.mount(host_root, "cpuacct")

    def pids(self, path: str) -> tuple[int, ...]:
        return tuple(map(int, _PID.findall(self._of_container(path, "cgroup.procs"))[:MAX_PIDS]))

    def cpus(self, path: str) -> frozenset[int] | None:
        text = self._of_container(path, "cpuset.effective_cpus" if self._v1 else "cpuset.cpus.effective")
        try:
            return parse_cpu_list(text) or None
        except ValueError:
            return None

    def cpu_seconds(self, path: str) -> float | None:
        """With those of the cgroups inside it, even of those that have gone."""
        name, value, per_second = (
            ("cpuacct.usage", _V1_USAGE, 1e9) if self._v1 else ("cpu.stat", _V2_USAGE, 1e6)
        )
        match = value.search(_read(f"{self._cpuacct}/{path}/{name}"))
        return int(match[1]) / per_second if match else None

    def _of_container(self, path: str, name: str) -> str:
        # crun puts the processes in a child, and its older releases narrow only that.
        of_child = _read(f"{self.root}/{path}/container/{name}") if "/crio-" in path else ""
        return of_child or _read(f"{self.root}/{path}/{name}")


def _read(path: str) -> str:
    try:
        descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
        try:
            return os.read(descriptor, MAX_LIST_LENGTH + 1).decode("ascii", "replace")
        finally:
            os.close(descriptor)
    except OSError:
        return ""
