"""Opens and closes accounts as allocations come and go. `presence` says when they did."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from otel_dra.allocation import presence
from otel_dra.allocation.accounts import Account, Key, account_key
from otel_dra.allocation.interval import Interval
from otel_dra.allocation.presence import Arrival, Departure, Stay
from otel_dra.allocation.reserved import update_share
from otel_dra.allocation.resolve import Resolution
from otel_dra.allocation.sightings import Sighted
from otel_dra.allocation.values import Allocation, Status, continues
from otel_dra.node.edges import PATIENCE

Closed = dict[tuple[str, str], float]
"""By pod UID and what it held, when an account was last closed. One that returns must not begin again."""


class Turnover:
    """Of one interval. It changes the accounts and the `Closed` that it is given."""

    def __init__(self, interval: Interval, accounts: dict[Key, Account], closed: Closed) -> None:
        self._interval = interval
        self._closed = closed
        self._accounts = accounts
        self._there = list(accounts.values())
        self._were_open = set(self._there)
        self._came: dict[Account, Arrival] = {}
        self._went: dict[Account, Departure] = {}

    def follow(self, sighted: Sequence[Sighted]) -> dict[Account, Stay]:
        """Returns the stay of each account that was open at any time in the interval."""
        interval = self._interval
        # A claim in doubt has an account too, so that its seconds can wait and it does not start twice.
        listed = [a for a in interval.resolution.allocations if not interval.span(a.holder.pod_uid).gone]
        current = _by_account(listed, "claim_unverified") | _by_account(listed, "holds")
        watching = _by_account(listed, "admin_access", "other_request")
        seen = _by_account((a for one in sighted for a in one.allocations), "claim_unverified", "holds")

        for key, account in list(self._accounts.items()):
            if not interval.rebooted and account.goes_on_in(current.get(key, ())):
                self._keep(account, current[key])
            else:
                self._end(key, seen.get(key, ()), watching.get(key, ()))
        self._pass_through(sighted, listed)
        for key, allocations in current.items():
            if key not in self._accounts:
                self._accounts[key] = self._open(key, allocations)
                self._notice_emptiness(self._accounts[key])
        self._remember_the_closed()
        return {account: self._stay(account) for account in self._there}

    def _remember_the_closed(self) -> None:
        """For as long as `presence` could take their pods' edges for a new account's."""
        now = self._interval.ends
        for what, moment in list(self._closed.items()):
            if not self._interval.begins - PATIENCE < moment <= now or self._interval.span(what[0]).gone:
                del self._closed[what]
        for account in self._there:
            if account.closed and not self._interval.span(account.holder.pod_uid).gone:
                self._closed[_what_of(account)] = now

    def _stay(self, account: Account) -> Stay:
        interval = self._interval
        stay = presence.stay(account.holder, interval, self._came.get(account), self._went.get(account))
        if stay.ran:
            began, ended = map(interval.time_at, stay.ran)
            account.ran = (began if stay.arrived else account.ran[0], ended if account.closed else None)
        return stay

    def _keep(self, account: Account, allocations: list[Allocation]) -> None:
        account.describe(allocations)
        self._settle_start(account, last_chance=False)
        self._notice_emptiness(account)

    def _end(self, key: Key, sighted: Sequence[Allocation], watching: Sequence[Allocation]) -> None:
        account = self._accounts.pop(key)
        if account.goes_on_in(sighted):  # It may have had no UID or container when it was last listed.
            account.describe(sighted)
        account.only_watched = account.goes_on_in(watching)
        self._close(account)

    def _pass_through(self, sighted: Sequence[Sighted], listed: Sequence[Allocation]) -> None:
        """Opens and closes the accounts of allocations that neither snapshot has."""
        known: dict[tuple[str, ...], list[Allocation]] = {}
        if sighted:
            _note(known, (a for a in listed if a.status != "finished"))
            _note(known, (a for account in self._there for a in account.allocations))
        for one in sighted:
            new = [a for a in one.allocations if not any(continues(b, a) for b in known.get(a.key, ()))]
            for key, allocations in _by_account(new, "claim_unverified", "holds").items():
                _note(known, allocations)
                self._pass(key, allocations, one.resolution)

    def _pass(self, key: Key, allocations: list[Allocation], then: Resolution) -> None:
        holder = allocations[0].holder
        others = self._of_the_same_pod_and_device(key, holder.pod_uid)
        if key.kind == "cpu" and holder.is_init and self._were_open.intersection(others):
            return  # The pod's other container is booked these CPUs already.
        account = self._open(key, allocations)
        if account.device:
            update_share(account, then.holding.get(account.device.id, allocations))
        self._close(account)

    def _open(self, key: Key, allocations: list[Allocation]) -> Account:
        interval = self._interval
        account = Account(key, first_seen=interval.snapshot.time)
        account.describe(allocations)
        if interval.watched and presence.edge_is_due(account.holder, interval):
            account.awaits_edge_since = interval.ends
            came = presence.arrival_at(interval.ends, interval)
        else:
            others = self._of_the_same_pod_and_device(key, account.holder.pod_uid)
            joins = _what_of(account) in self._closed or any(one in self._were_open for one in others)
            came = presence.arrival(account.holder, interval, self._handed_on(others), joins=joins)
        self._begin(account, came, booked_from=interval.begins)
        self._came[account] = came
        self._there.append(account)
        return account

    def _begin(self, account: Account, came: Arrival, booked_from: float) -> None:
        account.start, account.earliest, account.adopted = came.start, came.earliest, came.adopted
        account.start_estimated = came.estimated
        if came.moment < booked_from and not came.estimated:
            account.unbooked = (came.moment, booked_from)

    def _settle_start(self, account: Account, *, last_chance: bool) -> None:
        """Gives an account that was opened before its edge was known its start."""
        since, interval = account.awaits_edge_since, self._interval
        if since is None:
            return
        began = None if interval.rebooted else presence.edge_of_arrival(account.holder, interval)
        if began is None:
            may_wait = not last_chance and interval.ends - since < PATIENCE
            if may_wait and presence.edge_is_due(account.holder, interval):
                return
            account.start_estimated = True
        elif began >= interval.begins:  # The kubelet listed it before its cgroup was made.
            self._came[account] = presence.arrival_at(began, interval)
            self._begin(account, self._came[account], booked_from=interval.begins)
        else:
            self._begin(account, presence.arrival_at(min(began, since), interval), booked_from=since)
        account.awaits_edge_since = None

    def _notice_emptiness(self, account: Account) -> None:
        """While a listed pod has no cgroup inside it, its time is not booked: most likely it has ended."""
        ended = self._interval.span(account.holder.pod_uid).ended
        self._notice_return(account, ended)
        account.empty_since = ended
        if ended is not None:
            self._went[account] = Departure(ended)

    def _notice_return(self, account: Account, ended: float | None) -> None:
        """A pod that was empty and has started another container has held all along."""
        if account.empty_since is not None and account.empty_since != ended:
            earlier = account.unbooked[0] if account.unbooked else account.empty_since
            account.unbooked = (earlier, self._interval.begins)

    def _close(self, account: Account) -> None:
        self._settle_start(account, last_chance=True)
        went = self._went[account] = presence.departure(account, self._interval)
        if self._interval.rebooted:
            account.unbooked = None
        else:
            self._notice_return(account, went.moment)
            if not went.estimated or went.moment < self._interval.begins:
                account.end = self._interval.time_of(went.moment)
        account.closed, account.empty_since = True, None

    def _of_the_same_pod_and_device(self, key: Key, uid: str) -> list[Account]:
        # The CPU manager gives each container CPUs of its own, and those accounts hold nothing by name.
        if not key.holds or not self._interval.span(uid).runs:
            return []
        return [one for one in self._there if one.key.holds == key.holds and one.holder.pod_uid == uid]

    def _handed_on(self, accounts: Iterable[Account]) -> float | None:
        """When the last of these was seen to end while its pod went on."""
        moments = []
        for account in (one for one in accounts if one.closed):
            went, pod_ended = self._went[account], self._interval.span(account.holder.pod_uid).ended
            if not went.estimated and went.moment != pod_ended:
                moments.append(went.moment)
        return max(moments, default=None)


def _note(known: dict[tuple[str, ...], list[Allocation]], allocations: Iterable[Allocation]) -> None:
    for allocation in allocations:
        known.setdefault(allocation.key, []).append(allocation)


def _what_of(account: Account) -> tuple[str, str]:
    return account.holder.pod_uid, account.key.holds or account.key.container


def _by_account(allocations: Iterable[Allocation], *statuses: Status) -> dict[Key, list[Allocation]]:
    found: dict[Key, list[Allocation]] = {}
    for allocation in allocations:
        if allocation.status in statuses and (key := account_key(allocation)):
            found.setdefault(key, []).append(allocation)
    return found
