"""When each holder was there. No other module decides that.

The kubelet says who holds at the end of each interval. A holder that it named at both ends stayed
throughout. One that came or went in between did so at its edge, if that was seen. Otherwise:

1. It arrived when its container started or, if none has yet, in the middle of the interval.
2. It left in the middle of the interval.
3. A MIG instance that came or went did so with its holders.
4. A GPU's busy time corrects these estimates: see `fit_to_work`.

Of an interval that the agent did not watch, those who came or went get nothing.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import NamedTuple

from otel_dra.allocation.accounts import Account
from otel_dra.allocation.interval import Interval
from otel_dra.allocation.values import Holder

MIDDLE = 0.5
STEADY = 0.2
"""From this utilisation up, a holder's last busy time is taken to show when it left."""


class Stay(NamedTuple):
    """One holder's presence in one interval."""

    part: float
    """The fraction of the interval: its last if the holder arrived, and its first if the holder left."""
    arrived: bool = False
    left: bool = False
    seen: bool = False
    """An edge gave the part, so it is no estimate."""

    @property
    def throughout(self) -> bool:
        return not self.arrived and not self.left


THROUGHOUT = Stay(1.0)

Stays = Mapping[Account, Stay]


class Arrival(NamedTuple):
    stay: Stay
    start: int
    earliest: int
    """The earliest that it can have been."""
    adopted: bool
    """It was before the agent looked."""


def arrival(holder: Holder, interval: Interval) -> Arrival:
    now = interval.snapshot.time
    if not interval.watched:
        return Arrival(Stay(0.0, arrived=True), now, holder.started, adopted=True)

    since_edge = _since_edge(holder, interval, arrives=True)
    if since_edge is not None:
        seconds = at_most = since_edge
    elif holder.started:
        seconds = at_most = _within(interval, (now - holder.started) / 1e9)
    else:
        seconds, at_most = interval.seconds * MIDDLE, interval.seconds
    stay = Stay(_part_of(interval, seconds), arrived=True, seen=since_edge is not None)
    start = now - round(seconds * 1e9)
    # It ran before the last interval too, and the sources did not show it.
    if 0 < holder.started < now - 2e9 * interval.seconds:
        return Arrival(stay, start, holder.started, adopted=True)
    return Arrival(stay, start, now - round(at_most * 1e9), adopted=False)


def departure(holder: Holder, interval: Interval) -> Stay:
    if not interval.watched:
        return Stay(0.0, left=True)
    since_edge = _since_edge(holder, interval, arrives=False)
    if since_edge is None:
        return Stay(MIDDLE, left=True)
    return Stay(1 - _part_of(interval, since_edge), left=True, seen=True)


def end_time(stay: Stay, interval: Interval) -> int:
    """Of a holder that left. In a downtime, that is when it was last seen."""
    if not interval.watched:
        return interval.began
    return interval.snapshot.time - round(interval.seconds * (1 - stay.part) * 1e9)


def instance_lifetime(holders: Collection[Stay]) -> float:
    """The fraction of the interval for which a MIG instance that came or went was there."""
    return max((stay.part for stay in holders if not stay.throughout), default=MIDDLE)


def on_device(holders: Stays, lifetime: float) -> Stays:
    """The stays as fractions of a device's lifetime. If it came or went, its holders had it for all of it."""
    if lifetime == 1:
        return holders
    return {account: stay._replace(part=1.0) for account, stay in holders.items()}


def in_interval(holders: Stays, lifetime: float) -> Stays:
    """The stays on a device, as fractions of the interval again."""
    return {account: stay._replace(part=stay.part * lifetime) for account, stay in holders.items()}


def fit_to_work(holders: Stays, busy: Mapping[Account, float] | None) -> Stays:
    """Corrects the estimates for one GPU's holders by the fraction of the interval that each was busy."""
    if busy is not None:
        holders = {account: _as_worked(stay, account, busy[account]) for account, stay in holders.items()}
    if any(stay.throughout for stay in holders.values()):
        return holders

    # The GPU changed hands, so whoever left made way for whoever arrived.
    until_arrival = 1 - _longest([stay for stay in holders.values() if stay.arrived])
    fitted = dict(holders)
    for account, stay in holders.items():
        if stay.left and not stay.seen:
            worked = busy[account] if busy is not None else 0.0
            fitted[account] = stay._replace(part=max(min(stay.part, until_arrival), worked))
    return fitted


def held_part(holders: Collection[Stay]) -> float:
    """The fraction of the interval in which at least one of them was there."""
    if any(stay.throughout for stay in holders):
        return 1.0
    first = _longest([stay for stay in holders if stay.left])
    last = _longest([stay for stay in holders if stay.arrived])
    return min(first + last, 1.0)


def turns(holders: Stays) -> dict[Account, float]:
    """The fraction of the interval that was each holder's turn. Empty unless they had the GPU one by one."""
    if len(holders) == 1:
        return dict.fromkeys(holders, 1.0)
    left = [account for account, stay in holders.items() if stay.left]
    arrived = [account for account, stay in holders.items() if stay.arrived]
    if len(holders) == 2 and len(left) == len(arrived) == 1:
        later = holders[arrived[0]].part
        return {left[0]: 1 - later, arrived[0]: later}
    return {}


def _as_worked(stay: Stay, account: Account, busy: float) -> Stay:
    """One that left went on at its last pace until it did. No one was there for less than it was busy."""
    part, pace = stay.part, account.utilization or 0.0
    if stay.left and not stay.seen and pace >= STEADY:
        part = busy / pace
    return stay._replace(part=min(max(part, busy), 1.0))


def _since_edge(holder: Holder, interval: Interval, *, arrives: bool) -> float | None:
    span = interval.edges.spans.get(holder.pod_uid) if interval.edges else None
    edge = None if span is None else span.began if arrives else span.ended
    return None if edge is None else _within(interval, interval.snapshot.monotonic - edge)


def _longest(stays: Collection[Stay]) -> float:
    return max((stay.part for stay in stays), default=0.0)


def _within(interval: Interval, seconds: float) -> float:
    return min(max(seconds, 0.0), interval.seconds)


def _part_of(interval: Interval, seconds: float) -> float:
    return seconds / interval.seconds if interval.seconds else 0.0
