"""The rule for each second of one GPU or MIG instance. The parts always add up to the whole.

1. Busy time goes to those whose processes ran, by their utilisation.
2. Busy time that no process explains goes to the sole holder, and with several holders to no one.
3. The rest of the time held is idle, or with no reading unknown. The holders share it by their stays.
4. What is left is no one's: free, or unknown if the device may have a holder that the agent cannot name.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from otel_dra.allocation import presence
from otel_dra.allocation.accounts import Account, Payer
from otel_dra.allocation.gpu_users import Processes
from otel_dra.allocation.presence import Stays
from otel_dra.model.readings import Process

Parts = dict[tuple[Payer, str], float]
"""Fractions of the interval, by payer and state."""


class Busy(NamedTuple):
    """A device's busy time, in fractions of the interval."""

    of_payers: Mapping[Payer, float]
    unowned: float
    may_be_a_holders: bool
    """There is unowned time, and it is not known to be a stranger's."""

    def of(self, payer: Payer) -> float:
        return self.of_payers.get(payer, 0.0)

    def of_holders(self, holders: Stays) -> dict[Account, float]:
        return {account: self.of(account) for account in holders}


def split_busy(busy: float, processes: Processes, holders: Stays) -> Busy:
    busy = min(max(busy, 0.0), 1.0)
    weigh = _number if processes.have_one_owner_and_no_utilization() else _utilization
    weights = {payer: weigh(own) for payer, own in processes.of_payers.items()}
    total = sum(weights.values()) + weigh(processes.of_strangers) + weigh(processes.unplaced)

    of_payers: dict[Payer, float] = {}
    unowned, unexplained = 0.0, busy
    if total:
        of_payers = {payer: busy * weight / total for payer, weight in weights.items()}
        unowned = busy * weigh(processes.of_strangers) / total
        unexplained = busy * weigh(processes.unplaced) / total

    turns = presence.turns(holders)
    for account, turn in turns.items():
        of_payers[account] = of_payers.get(account, 0.0) + unexplained * turn
    if not turns:
        unowned += unexplained
    only_strangers = bool(processes.of_strangers) and not processes.unplaced
    return Busy(of_payers, unowned, may_be_a_holders=unowned > 0 and not only_strangers)


def split(holders: Stays, busy: Busy | None, no_one: Payer, unheld: str) -> Parts:
    """An interval that the agent watched. `busy` is None with no reading; `unheld` is rule 4's state."""
    parts: Parts = {}
    if busy is not None:
        parts = {(payer, "busy"): part for payer, part in busy.of_payers.items()}
        parts[no_one, "busy"] = busy.unowned
    not_busy = max(1 - sum(parts.values()), 0.0)

    rest = _rest_of_the_time_held(holders, busy, not_busy)
    for account, part in rest.items():
        parts[account, "unknown" if busy is None else "idle"] = part
    parts[no_one, unheld] = max(not_busy - sum(rest.values()), 0.0)
    return parts


def split_downtime(holders: Stays) -> Parts:
    """Those who held before and after it share it evenly. With no such holder it is not booked."""
    stayed = [account for account, stay in holders.items() if stay.throughout]
    return {(account, "unknown"): 1 / len(stayed) for account in stayed}


def _rest_of_the_time_held(holders: Stays, busy: Busy | None, not_busy: float) -> dict[Account, float]:
    held = presence.held_part(holders.values())
    weights = {account: stay.part for account, stay in holders.items()}
    if busy is not None and not any(stay.throughout for stay in holders.values()):
        # With no one there throughout, each is idle for the part of its own stay in which it was not busy.
        worked = busy.of_holders(holders)
        weights = {account: stay.part - worked[account] for account, stay in holders.items()}
        held = min(held - sum(worked.values()), sum(weights.values()))

    total = sum(weights.values())
    if total <= 0 or held <= 0:
        return dict.fromkeys(holders, 0.0)
    return {account: min(held, not_busy) * weight / total for account, weight in weights.items()}


def _utilization(processes: Sequence[Process]) -> float:
    return sum(process.utilization or 0 for process in processes)


def _number(processes: Sequence[Process]) -> float:
    return len(processes)
