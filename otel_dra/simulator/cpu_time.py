"""CPU time, counted once for each container and once for each CPU, so that the two agree."""

from __future__ import annotations

from collections import defaultdict

from otel_dra.simulator.present import LiveContainer, LivePod, Present

UPTIME = 30 * 86400.0
"""Seconds from boot to the story's time 0."""
TICKS = 100


class CpuTime:
    def __init__(self, present: Present) -> None:
        self._present = present
        self._used: dict[str, float] = {}
        self._busy: defaultdict[int, float] = defaultdict(float)
        self._interrupts = 0.0
        self.reassess()

    def used(self, owner: str) -> float:
        """Seconds, by container id or pod UID."""
        return self._used.get(owner, 0.0)

    def reassess(self) -> None:
        """Works out who burns what where. Call it whenever the pods have changed."""
        pods = self._present.pods.values()
        held = frozenset[int]().union(*(pod.exclusive for pod in pods if pod.exclusive))
        loads = [
            (pod, c, c.spec.cpu_load * (len(c.exclusive) or 1), self._burns_on(pod, c, held))
            for pod in pods
            for c in pod.running
            if c.spec.cpu_load
        ]
        by_set: defaultdict[frozenset[int], float] = defaultdict(float)
        for _, _, load, cpus in loads:
            by_set[cpus] += load
        demand: defaultdict[int, float] = defaultdict(float)
        for cpus, load in by_set.items():
            for cpu in cpus:
                demand[cpu] += load / len(cpus)
        # Where more is asked of a CPU than it has, everyone on it gets the same fraction.
        capacity = 1 - self._present.machine.cpus.interrupts
        self._cpu_rates = {cpu: min(load, capacity) for cpu, load in demand.items()}
        granted = {
            cpus: sum(self._cpu_rates[cpu] / demand[cpu] / len(cpus) for cpu in cpus) for cpus in by_set
        }
        self.active = [(pod, container) for pod, container, _, _ in loads]
        self._rates: defaultdict[str, float] = defaultdict(float)
        for pod, container, load, cpus in loads:
            self._rates[container.id] = load * granted[cpus]
            self._rates[pod.uid] += load * granted[cpus]
        owners = {owner for pod in pods for owner in (pod.uid, *(container.id for container in pod.running))}
        self._used = {owner: seconds for owner, seconds in self._used.items() if owner in owners}

    def elapse(self, seconds: float) -> None:
        for owner, rate in self._rates.items():
            self._used[owner] = self.used(owner) + rate * seconds
        for cpu, rate in self._cpu_rates.items():
            self._busy[cpu] += rate * seconds
        self._interrupts += self._present.machine.cpus.interrupts * seconds

    def proc_stat(self) -> str:
        present = self._present
        rows = {}
        for cpu in sorted(present.topology.online):
            idle = UPTIME + present.now - self._busy[cpu] - self._interrupts
            # Each column is rounded down by itself, as in the kernel; the addend undoes float error.
            rows[f"cpu{cpu}"] = [int(s * TICKS + 1e-4) for s in (self._busy[cpu], idle, self._interrupts)]
        rows = {"cpu ": [sum(column) for column in zip(*rows.values(), strict=True)], **rows}
        lines = [f"{name} {user} 0 0 {idle} 0 0 {soft} 0 0 0\n" for name, (user, idle, soft) in rows.items()]
        return f"{''.join(lines)}intr 0\nctxt 0\nbtime {int(present.machine.epoch - UPTIME)}\nprocesses 2\n"

    def _burns_on(self, pod: LivePod, container: LiveContainer, held: frozenset[int]) -> frozenset[int]:
        if container.confined_to is None:
            return self._present.shared_pool
        if container.spec.effective_cpus is None:
            return container.confined_to
        # An intruder is worth simulating only if it runs where it hurts.
        hurts = (held - pod.exclusive) | container.exclusive
        return container.confined_to & hurts or container.confined_to
