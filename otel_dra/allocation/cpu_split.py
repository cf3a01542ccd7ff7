"""How one interval of a holder's CPUs is split into states, so that the parts add up to the whole.

Each state takes what it can of the seconds that those before it have left:

1. `busy` is the usage of the holder's cgroup.
2. `kernel` is interrupts and steal.
3. `foreign` is other tasks' time, once there is more of it than the readings can be off by.
4. `idle` is the rest. A CPU that is offline has no readings, and its seconds are `unknown`.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from otel_dra.allocation.cpu_placement import Placement
from otel_dra.model.cpus import CpuReading, CpuTimes

STATES = ("busy", "idle", "kernel", "foreign", "unknown")

ROUNDING = 0.03
"""Seconds by which a CPU's task time can be off: it is three columns, each rounded down to 10 ms."""
TICKLESS_LAG = 1.0
"""Seconds by which a running task's usage can be behind on a `nohz_full` CPU."""


@dataclass(slots=True)
class Remainder:
    """What could not be placed yet. A cgroup and /proc/stat agree over time, not in each interval."""

    busy: float = 0.0
    foreign: float = 0.0
    """Task time on the CPUs that the holder's usage does not explain. Below 0, the usage is ahead."""
    skew: float = 0.0
    """The longest that the two have been read apart."""

    def take_busy(
        self, used: float, ran: Sequence[float], room: Sequence[float], tolerance: float
    ) -> list[float]:
        """Spreads the usage by where tasks ran, and keeps what has no room for the next interval."""
        due = used + self.busy
        busy = _spread(due, ran, room)
        self.busy = min(due - sum(busy), tolerance)
        return busy

    def take_foreign(
        self, unexplained: float, ran: Sequence[float], room: Sequence[float], tolerance: float
    ) -> list[float]:
        """Adds up unexplained task time, and spreads it once it is over the tolerance."""
        self.foreign = max(self.foreign + unexplained, min(unexplained, 0) - tolerance)
        if self.foreign <= tolerance:
            return [0.0] * len(room)
        foreign = _spread(self.foreign, ran, room)
        self.foreign = min(self.foreign - sum(foreign), tolerance)
        return foreign


def usage_between(placement: Placement, before: CpuReading, now: CpuReading) -> float | None:
    """The CPU seconds of the holder's containers. None unless each has two readings that do not fall."""
    used = []
    for id in placement.containers:
        if id not in before.usage or id not in now.usage or now.usage[id] < before.usage[id]:
            return None
        used.append(now.usage[id] - before.usage[id])
    return sum(used) if used else None


def split_time(
    placement: Placement, before: CpuReading, now: CpuReading, seconds: float, remainder: Remainder
) -> list[dict[str, float]] | None:
    """Each account's seconds by state, for a holder that was confined throughout. None with no reading.

    It settles with the holder's `remainder`. Each list here has an item for each account.
    """
    used = usage_between(placement, before, now)
    spent = _spent(placement.assigned, before.times, now.times)
    if used is None or not placement.effective <= spent.keys():
        return None
    remainder.skew = max(remainder.skew, before.skew, now.skew)
    tickless = now.topology.tickless.intersection(spent)
    tolerance = len(spent) * (ROUNDING + remainder.skew) + len(tickless) * TICKLESS_LAG

    online = [account.cpus & spent.keys() for account in placement.accounts]
    allowed = [cpus & placement.effective for cpus in online]
    room = _seconds_of(online, seconds)
    unknown = _less(_seconds_of([account.cpus for account in placement.accounts], seconds), room)

    ran = _where_it_ran(placement, allowed, spent, used)
    busy = remainder.take_busy(used, ran, _seconds_of(allowed, seconds), tolerance)
    room = _less(room, busy)

    # On most kernels a task's usage includes the interrupts that it suffered, so those are busy time.
    kernel = list(map(min, _kernel_time(online, spent), room))
    room = _less(room, kernel)

    # Task time is sampled at each tick, and so is noisy. Idle time is exact, but leaves out the cost of
    # waking up. Only what both of them show counts.
    tasks = _task_time(online, spent)
    not_idle = sum(seconds - times.idle - times.kernel for times in spent.values())
    foreign = remainder.take_foreign(min(sum(tasks), not_idle) - used, _less(tasks, busy), room, tolerance)
    idle = _less(room, foreign)

    accounts = zip(busy, idle, kernel, foreign, unknown, strict=True)
    return [dict(zip(STATES, parts, strict=True)) for parts in accounts]


def _where_it_ran(
    placement: Placement, allowed: Sequence[frozenset[int]], spent: Mapping[int, CpuTimes], used: float
) -> list[float]:
    """A cgroup has one figure for all of its claims, so this goes by where any task was seen to run."""
    ran = _task_time(allowed, spent)
    if not placement.intruders:
        return ran
    # What it did not run itself most likely ran where another container may.
    overlap = placement.overlap
    exposed = _task_time([cpus & overlap for cpus in allowed], spent)
    return _less(ran, _spread(max(sum(ran) - used, 0.0), exposed, exposed))


def _seconds_of(sets: Sequence[frozenset[int]], seconds: float) -> list[float]:
    return [len(cpus) * seconds for cpus in sets]


def _task_time(sets: Sequence[frozenset[int]], spent: Mapping[int, CpuTimes]) -> list[float]:
    return [sum(spent[cpu].tasks for cpu in cpus) for cpus in sets]


def _kernel_time(sets: Sequence[frozenset[int]], spent: Mapping[int, CpuTimes]) -> list[float]:
    return [sum(spent[cpu].kernel for cpu in cpus) for cpus in sets]


def _spent(
    cpus: frozenset[int], before: Mapping[int, CpuTimes], now: Mapping[int, CpuTimes]
) -> dict[int, CpuTimes]:
    spent = {}
    for cpu in cpus:
        old, new = before.get(cpu), now.get(cpu)
        # Idle time can step back by a tick, when the kernel moves some of it to iowait.
        if (
            old
            and new
            and new.tasks >= old.tasks
            and new.kernel >= old.kernel
            and new.idle > old.idle - ROUNDING
        ):
            spent[cpu] = CpuTimes(new.tasks - old.tasks, new.kernel - old.kernel, new.idle - old.idle)
    return spent


def _spread(amount: float, weights: Sequence[float], room: Sequence[float]) -> list[float]:
    """Shares by weight, none above its room. What does not fit goes wherever room is left."""
    total = sum(weights)
    shares = [min(amount * w / total, most) if total else 0.0 for w, most in zip(weights, room, strict=True)]
    left = _less(room, shares)
    fill = min(max(amount - sum(shares), 0.0) / sum(left), 1.0) if any(left) else 0.0
    return [share + fill * spare for share, spare in zip(shares, left, strict=True)]


def _less(amounts: Sequence[float], taken: Sequence[float]) -> list[float]:
    return [max(amount - part, 0.0) for amount, part in zip(amounts, taken, strict=True)]
