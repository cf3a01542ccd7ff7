"""Whose the busy time of a GPU was that no process explains, going by when each holder ran."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from otel_dra.allocation.accounts import Account
from otel_dra.allocation.presence import Period, Stays

Samples = Sequence[tuple[Period, float]]
"""Periods of the interval, each with the fraction of it for which the GPU was busy."""

_AT_ONCE = 1e-6
"""Two periods that share less of the interval than this follow one another."""


@dataclass
class Turns:
    """Parts of the busy time, which add up to 1."""

    of_holders: dict[Account, float] = field(default_factory=dict)
    of_several: float = 0.0
    """More than one holder ran then."""
    of_none: float = 0.0
    """No holder was there then."""


def turns(holders: Stays, samples: Samples) -> Turns:
    if any(stay.ran for stay in holders.values()):
        return _by_edges(holders, samples)
    if len(holders) == 1:
        return Turns(dict.fromkeys(holders, 1.0))
    left = [account for account, stay in holders.items() if stay.left]
    arrived = [account for account, stay in holders.items() if stay.arrived]
    if len(holders) == 2 and len(left) == len(arrived) == 1 and left != arrived:  # A handover.
        later = holders[arrived[0]].part
        return Turns({left[0]: 1 - later, arrived[0]: later})
    return Turns(of_several=1.0)


def _by_edges(holders: Stays, samples: Samples) -> Turns:
    """Each sample goes to those who ran in it, or else were there. With no samples, the load is even."""
    there = {account: (stay.begin, stay.end) for account, stay in holders.items()}
    ran = {account: stay.ran or there[account] for account, stay in holders.items()}
    weights = [(period, (period[1] - period[0]) * busy) for period, busy in samples if busy > 0]
    total = sum(weight for _, weight in weights)
    if total <= 0:
        weights, total = [((0.0, 1.0), 1.0)], 1.0

    found = Turns()
    for period, weight in weights:
        _give(found, weight / total, _inside(period, ran) or _inside(period, there))
    return found


def _give(found: Turns, part: float, periods: Mapping[Account, Period]) -> None:
    if not periods:
        found.of_none += part
    elif any(end - begin > _AT_ONCE for (_, end), (begin, _) in itertools.pairwise(sorted(periods.values()))):
        found.of_several += part
    else:
        length = sum(end - begin for begin, end in periods.values())
        for account, (begin, end) in periods.items():
            found.of_holders[account] = found.of_holders.get(account, 0.0) + part * (end - begin) / length


def _inside(period: Period, periods: Mapping[Account, Period]) -> dict[Account, Period]:
    cut = {account: (max(begin, period[0]), min(end, period[1])) for account, (begin, end) in periods.items()}
    return {account: (begin, end) for account, (begin, end) in cut.items() if end > begin}
