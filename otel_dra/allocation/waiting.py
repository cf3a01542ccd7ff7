"""Seconds that wait in the ledger until the API server says who holds a device and who only watches.

An account in doubt takes part in the split like any other, but its part is only noted. What is certain,
such as a verified holder's busy time, is booked at once.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from otel_dra.allocation.accounts import Account
from otel_dra.allocation.counters import Counters
from otel_dra.allocation.gpu_measures import ENERGY, TIME, book_reserved
from otel_dra.allocation.interval import Interval
from otel_dra.model.attributes import EMPTY
from otel_dra.model.subjects import Device


def new_tally() -> Account:
    return Account(("waiting",), EMPTY)


@dataclass
class Contest:
    """A time in which the same accounts named one device, and some of them were in doubt."""

    device: Device
    holders: list[Account]
    doubted: dict[Account, Account]
    """Each with the tally of its part."""
    unplaced: Account = field(default_factory=new_tally)
    """Busy time that a sole holder would get."""
    held: dict[Account, float] = field(default_factory=dict)
    """Whole-GPU seconds. Their share is unknown until it is known how many hold."""


class Waiting:
    def __init__(self) -> None:
        self.contests: list[Contest] = []

    def contest(self, device: Device, accounts: Sequence[Account]) -> Contest | None:
        holders = [account for account in accounts if not account.in_doubt]
        if len(holders) == len(accounts):
            return None
        doubted = {account: new_tally() for account in accounts if account.in_doubt}
        for contest in self.contests:
            if contest.doubted.keys() == doubted.keys() and set(contest.holders) == set(holders):
                return contest
        self.contests.append(Contest(device, holders, doubted))
        return self.contests[-1]

    @staticmethod
    def counters_for(account: Account, interval: Interval) -> Counters | None:
        return None if account.key[0] == "waiting" else interval.counters

    def release(self, interval: Interval, no_holder: Callable[[Device], Account]) -> None:
        """Books each contest that is decided, or that never will be because a claim has left unverified."""
        self.contests = [c for c in self.contests if not _settle(interval, c, no_holder(c.device))]


def _settle(interval: Interval, contest: Contest, nobody: Account) -> bool:
    members = [*contest.holders, *contest.doubted]
    # A claim that stood alone holds even unverified, as it does where there is no API server.
    alone = len({(a.claim_namespace, a.claim_name) for member in members for a in member.allocations}) == 1
    watchers = [account for account in contest.doubted if account.only_watched]
    cleared = [
        account
        for account in contest.doubted
        if not (account.in_doubt or account.only_watched) and (alone or account.allocations[0].verified)
    ]
    undecided = [account for account in contest.doubted if account not in (*watchers, *cleared)]
    if undecided and all(account.phase != "left" for account in undecided):
        return False

    holders = [*contest.holders, *cleared]
    heirs = [] if undecided else holders
    for account, tally in contest.doubted.items():
        if account in cleared:
            _pass_on(interval, tally, [account], account, nobody, "unknown")
        else:
            _pass_on(interval, tally, heirs, nobody, nobody, "unknown" if undecided else "free")
    _pass_on(interval, contest.unplaced, [], heirs[0] if len(heirs) == 1 else nobody, nobody, "unknown")
    holding = [allocation for account in (*holders, *undecided) for allocation in account.allocations]
    for account in holders:
        book_reserved(interval, account, contest.held.get(account, 0.0), holding)
    return True


def _pass_on(
    interval: Interval, tally: Account, sharing: list[Account], worker: Account, nobody: Account, unheld: str
) -> None:
    """Busy time goes to `worker`. The rest goes to `sharing` evenly, or else to `nobody` as `unheld`."""
    for measure in (TIME, ENERGY):
        for state in ("busy", "idle", "unknown"):
            amount = tally.totals.get(f"{measure.name}.{state}")
            if not amount:
                continue
            if state == "busy":
                worker.book(interval.counters, measure, {state: amount})
            elif not sharing:
                nobody.book(interval.counters, measure, {unheld: amount})
            for account in sharing if state != "busy" else ():
                account.book(interval.counters, measure, {state: amount / len(sharing)})
