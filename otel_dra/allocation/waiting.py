"""Seconds that wait in the ledger until the API server says who holds a device and who only watches."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field

from otel_dra.allocation.accounts import Account, Key
from otel_dra.allocation.counters import Counters
from otel_dra.allocation.gpu_measures import ENERGY, TIME, book_reserved
from otel_dra.allocation.interval import Interval
from otel_dra.model.attributes import EMPTY
from otel_dra.model.subjects import Device


def _account(*name: str) -> Account:
    return Account(("waiting", *name), EMPTY)


@dataclass
class Contest:
    """A time in which the same containers named one device, and not all of them were verified."""

    device: Device
    candidates: frozenset[Key]
    """Namespace, pod and container."""
    rest: Account = field(default_factory=_account)
    """What no process accounts for."""
    users: dict[Key, Account] = field(default_factory=dict)

    def account_of(self, candidate: Key) -> Account | None:
        if candidate not in self.candidates:
            return None
        return self.users.setdefault(candidate, _account(*candidate))


class Waiting:
    def __init__(self) -> None:
        self.contests: list[Contest] = []
        self._open: dict[str, Contest] = {}

    def update(self, interval: Interval) -> None:
        self._open = {}
        if not interval.resolution.unresolved["claim_unverified"]:
            return
        candidates: dict[Device, set[Key]] = {}
        for allocation in interval.resolution.allocations:
            if allocation.status == "claim_unverified" and allocation.device:
                candidates.setdefault(allocation.device, set()).add(allocation.holder.name)
        known = {(contest.device.id, contest.candidates): contest for contest in self.contests}
        for device, names in candidates.items():
            names.update(a.holder.name for a in interval.resolution.holding.get(device.id, ()))
            contest = known.get((device.id, frozenset(names)))
            if contest is None:
                contest = Contest(device, frozenset(names))
                self.contests.append(contest)
            # Downtime is only theirs if they were there before it.
            contest.rest.phase = "stays" if interval.watched or contest.rest.totals else "arrived"
            self._open[device.id] = contest

    def contest(self, device: Device) -> Contest | None:
        return self._open.get(device.id)

    @staticmethod
    def counters_for(account: Account, interval: Interval) -> Counters | None:
        return None if account.key[0] == "waiting" else interval.counters

    def release(self, interval: Interval, no_holder: Callable[[Device], Account]) -> None:
        """Books each contest whose candidates are all verified, or in which one has left unverified."""
        undecided = []
        for contest in self.contests:
            statuses: dict[Key, str] = {
                allocation.holder.name: allocation.status
                for allocation in sorted(
                    interval.resolution.allocations, key=lambda a: a.status == "claim_unverified"
                )
                if allocation.device
                and allocation.device.id == contest.device.id
                and allocation.status != "finished"
            }
            holders: dict[Key, Account] = {
                account.holder.name: account
                for account in interval.accounts
                if account.device and account.device.id == contest.device.id
                if account.holder.name in contest.candidates
                if statuses.get(account.holder.name) == "holds" or account.allocations[0].verified
            }
            complete = contest.candidates <= statuses.keys() | holders.keys()
            if complete and any(statuses.get(name) == "claim_unverified" for name in contest.candidates):
                undecided.append(contest)
                continue
            nobody = no_holder(contest.device)
            for name, account in contest.users.items():
                _pass_on(interval, account, [holders[name]] if name in holders else [], nobody)
            sharing = list(holders.values()) if complete else []
            _pass_on(interval, contest.rest, sharing, nobody)
            for account in sharing:
                book_reserved(interval, account, contest.rest.notes.get("held", 0.0))
        self.contests = undecided


def _pass_on(interval: Interval, source: Account, holders: list[Account], nobody: Account) -> None:
    for measure in (TIME, ENERGY):
        for state in ("busy", "idle", "unknown"):
            amount = source.totals.get(f"{measure.name}.{state}")
            if amount is None:
                continue
            if not holders or (state == "busy" and len(holders) > 1):
                nobody.book(interval.counters, measure, {"busy" if state == "busy" else "unknown": amount})
                continue
            for account in holders:
                account.book(interval.counters, measure, {state: amount / len(holders)})
