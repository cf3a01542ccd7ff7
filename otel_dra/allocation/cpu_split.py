"""How one interval of a holder's CPUs is split into states, so that the parts add up to the whole."""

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


def usage_between(placement: Placement, before: CpuReading, now: CpuReading) -> float | None:
    if not placement.containers or not all(
        id in before.usage and id in now.usage for id in placement.containers
    ):
        return None
    used = [now.usage[id] - before.usage[id] for id in placement.containers]
    return sum(used) if min(used) >= 0 else None


def split_time(
    placement: Placement, before: CpuReading, now: CpuReading, seconds: float, remainder: Remainder
) -> list[dict[str, float]] | None:
    """Each account's seconds by state, for a holder that was confined throughout. None with no reading."""
    used = usage_between(placement, before, now)
    spent = _spent(placement.assigned, before.times, now.times)
    if used is None or not placement.effective <= spent.keys():
        return None
    # A CPU that is offline has no times, and its seconds are unknown.
    cpus = [account.cpus & spent.keys() for account in placement.accounts]
    room = [len(own) * seconds for own in cpus]
    tasks = [sum(spent[cpu].tasks for cpu in own) for own in cpus]

    remainder.skew = max(remainder.skew, before.skew, now.skew)
    tolerance = len(spent) * (ROUNDING + remainder.skew)
    tolerance += len(now.topology.tickless.intersection(spent)) * TICKLESS_LAG

    # A cgroup has one figure for all of its claims. It is spread by where tasks were seen to run.
    allowed = [own & placement.effective for own in cpus]
    ran = [sum(spent[cpu].tasks for cpu in own) for own in allowed]
    if placement.intruders:  # What it did not run itself most likely ran where another container may.
        overlap = frozenset[int]().union(*set(placement.intruders.values()))
        exposed = [sum(spent[cpu].tasks for cpu in own & overlap) for own in allowed]
        ran = _less(ran, _spread(max(sum(ran) - used, 0.0), exposed, exposed))
    busy = _spread(used + remainder.busy, ran, [len(own) * seconds for own in allowed])
    remainder.busy = min(used + remainder.busy - sum(busy), tolerance)
    room = _less(room, busy)
    # On most kernels a task's usage includes the interrupts that it suffered, so those are busy time.
    kernel = [min(sum(spent[cpu].kernel for cpu in own), left) for own, left in zip(cpus, room, strict=True)]
    room = _less(room, kernel)

    # Task time is sampled at each tick, and so is noisy. Idle time is exact, but leaves out the cost of
    # waking up. Only what both of them show counts.
    not_idle = sum(seconds - times.idle - times.kernel for times in spent.values())
    unexplained = min(sum(tasks), not_idle) - used
    remainder.foreign = max(remainder.foreign + unexplained, min(unexplained, 0) - tolerance)
    foreign = [0.0] * len(cpus)
    if remainder.foreign > tolerance:
        foreign = _spread(remainder.foreign, _less(tasks, busy), room)
        remainder.foreign = min(remainder.foreign - sum(foreign), tolerance)

    unknown = [(len(a.cpus) - len(own)) * seconds for a, own in zip(placement.accounts, cpus, strict=True)]
    columns = zip(busy, _less(room, foreign), kernel, foreign, unknown, strict=True)
    return [dict(zip(STATES, parts, strict=True)) for parts in columns]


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
