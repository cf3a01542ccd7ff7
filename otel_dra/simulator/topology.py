"""A simulated machine's CPUs, and how sysfs shows them. Each socket is one NUMA node."""

from __future__ import annotations

from otel_dra.model.cpulist import format_cpu_list, parse_cpu_list
from otel_dra.simulator.scenario import Cpus


class Topology:
    def __init__(self, cpus: Cpus) -> None:
        self._cpus = cpus
        self._cores = cpus.sockets * cpus.cores_per_socket
        self.present = frozenset(range(self._cores * cpus.threads_per_core))
        self.online = self.present - parse_cpu_list(cpus.offline)
        self.reserved = parse_cpu_list(cpus.reserved)
        self.allocatable = sorted(self.online - self.reserved, key=lambda cpu: (cpu % self._cores, cpu))
        """With a core's threads next to each other, which is the order of the CPU driver's devices."""

    def socket(self, cpu: int) -> int:
        return cpu % self._cores // self._cpus.cores_per_socket

    def core(self, cpu: int) -> int:
        """Its id within the socket."""
        return cpu % self._cpus.cores_per_socket

    def sysfs(self) -> dict[str, str]:
        sockets = range(self._cpus.sockets)
        files: dict[str, object] = {
            "cpu/online": format_cpu_list(self.online),
            "cpu/offline": format_cpu_list(self.present - self.online),
            "cpu/present": format_cpu_list(self.present),
            "cpu/possible": format_cpu_list(self.present),
            "cpu/isolated": "",
            "cpu/smt/control": "on" if self._cpus.threads_per_core > 1 else "notsupported",
            "node/online": format_cpu_list(sockets),
        }
        for socket in sockets:
            files[f"node/node{socket}/cpulist"] = format_cpu_list(
                cpu for cpu in self.online if self.socket(cpu) == socket
            )
        for cpu in self.online:  # An offline CPU has no topology.
            threads = range(cpu % self._cores, len(self.present), self._cores)
            siblings = format_cpu_list(self.online.intersection(threads))
            files[f"cpu/cpu{cpu}/topology/physical_package_id"] = self.socket(cpu)
            files[f"cpu/cpu{cpu}/topology/core_id"] = self.core(cpu)
            files[f"cpu/cpu{cpu}/topology/core_cpus_list"] = siblings
            files[f"cpu/cpu{cpu}/topology/thread_siblings_list"] = siblings
        return {f"sys/devices/system/{path}": f"{value}\n" for path, value in files.items()}
