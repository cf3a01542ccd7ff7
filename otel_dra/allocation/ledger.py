"""The ledger: it opens and closes accounts as allocations come and go, and has each interval booked.

To follow one second to its bill, read `presence` for who was there, `split` for a GPU or `cpu_split` for
CPUs, and then `waiting`, `reserved` and `energy`.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import NamedTuple

from msgspec.structs import replace

from otel_dra.allocation import presence
from otel_dra.allocation.accounts import Account, Key, account_key
from otel_dra.allocation.counters import Counters
from otel_dra.allocation.cpu_ledger import CpuLedger
from otel_dra.allocation.cycle import Cycle
from otel_dra.allocation.gpu_ledger import GpuLedger
from otel_dra.allocation.history import History
from otel_dra.allocation.interval import Interval
from otel_dra.allocation.inventory import Inventory, take_stock
from otel_dra.allocation.presence import Stay, Stays
from otel_dra.allocation.resolve import Resolution, resolve
from otel_dra.allocation.statements import Record
from otel_dra.allocation.values import Allocation, Status
from otel_dra.allocation.vendors import BUILT_IN, Vendors
from otel_dra.model.readings import Readings
from otel_dra.node.api.view import Name
from otel_dra.node.edges import Edges
from otel_dra.node.snapshot import Snapshot


class Moment(NamedTuple):
    time: int
    monotonic: float
    boot_id: str


class Ledger:
    """Call `book` for each look at the node, and `report` for each export."""

    def __init__(
        self,
        kinds: Collection[str],
        idle_threshold: float = 0.05,
        own_pod: Name | None = None,
        vendors: Vendors = BUILT_IN,
    ) -> None:
        """`kinds` is what the receivers watch, of `gpu` and `cpu`."""
        self._kinds = kinds
        self._own_pod = own_pod
        self._vendors = vendors
        # These are what `ledger_format` stores.
        self.last: Moment | None = None
        self.inventory = Inventory()
        self.resolution = Resolution()
        self.accounts: dict[Key, Account] = {}
        self.counters = Counters()
        self.gpus = GpuLedger(self.counters, vendors, idle_threshold)

        self._cpus = CpuLedger(self.counters, idle_threshold)
        self._history = History()
        self._resolved_from: tuple[object, ...] = ()
        self._cpu_claims: Mapping[str, frozenset[int]] = {}
        self._watching = False
        self._unreported: Cycle | None = None
        self._unreported_seconds = 0.0

    def book(self, snapshot: Snapshot, readings: Mapping[str, Readings], edges: Edges | None = None) -> None:
        """Books the time since the last call. The readings and the edges are of that time."""
        now = Moment(snapshot.time, snapshot.monotonic, snapshot.boot_id)
        last = self.last or now
        rebooted = now.boot_id != last.boot_id or now.monotonic < last.monotonic
        if rebooted:
            self.inventory, self.resolution, self.gpus.meters = Inventory(), Resolution(), {}
        self.inventory, gpu_readings = take_stock(readings.values(), self.inventory)
        cpu_reading = next((one.cpus for one in readings.values() if one.cpus is not None), None)
        if cpu_reading is not None:
            self._cpu_claims = cpu_reading.claims
        changed = self._resolve(snapshot)

        seconds = 0.0 if rebooted else now.monotonic - last.monotonic
        interval = Interval(
            snapshot, self.resolution, edges, last.time, seconds, self._watching and not rebooted
        )
        stays = dict.fromkeys(self.accounts.values(), presence.THROUGHOUT)
        if changed:
            stays |= self._follow_allocations(interval, rebooted)

        self.counters.now = snapshot.time
        gpus = self.gpus.book(interval, stays, self.inventory, gpu_readings)
        cpus = self._cpus.book(interval, stays, cpu_reading)
        records = self._announce(interval, stays | gpus.stays)
        self.last, self._watching = now, True

        cycle = Cycle(
            snapshot=snapshot,
            readings=readings,
            inventory=self.inventory,
            gpus=gpu_readings,
            resolution=self.resolution,
            totals=[*gpus.gauges(), *cpus.gauges],
            events=[*(record.event() for record in records), *cpus.violations],
            held_then=self._history.answer(readings.values(), list(self.accounts.values())),
            gpu_accounts=gpus.statements,
            cpu_accounts=cpus.statements,
            records=records,
        )
        self._unreported = cycle.after(self._unreported) if self._unreported else cycle
        self._unreported_seconds += seconds

    def report(self) -> Cycle:
        """All that has been booked since the last report. Only this marks the counters as sent."""
        cycle, seconds = self._unreported, self._unreported_seconds
        if cycle is None:
            raise RuntimeError("nothing has been booked since the last report")
        self._unreported, self._unreported_seconds = None, 0.0
        return replace(cycle, totals=[*cycle.totals, *self.counters.report(seconds)])

    def start_totals_again(self) -> None:
        """For a restored ledger whose later commits are lost, though they may have been published.

        Its allocations go on. Its counters get a new start, and no time before the next look is booked.
        """
        self.last = None
        self.counters.series.clear()
        self.gpus.meters, self.gpus.waiting.doubts = {}, []

    def advance(self, snapshot: Snapshot, readings: Mapping[str, Readings]) -> Cycle:
        """Books and reports."""
        self.book(snapshot, readings, snapshot.edges)
        return self.report()

    def _resolve(self, snapshot: Snapshot) -> bool:
        """Returns whether there was any news."""
        inventory = self.inventory if "gpu" in self._kinds or self.inventory.devices else None
        cpu_claims = self._cpu_claims if "cpu" in self._kinds else None
        node = (snapshot.kubelet, snapshot.containers, snapshot.api, snapshot.mig_instances)
        inputs = (*node, snapshot.boot_id, inventory, cpu_claims)
        if inputs == self._resolved_from:
            return False
        self._resolved_from = inputs
        confirmed = inventory.confirmed() if inventory else None
        previous = self.resolution.allocations
        self.resolution = resolve(snapshot, confirmed, cpu_claims, previous, self._own_pod, self._vendors)
        return True

    def _follow_allocations(self, interval: Interval, rebooted: bool) -> Stays:
        """Closes and opens accounts, and returns the stays of those."""
        # A claim in doubt has an account too, so that its seconds can wait and it does not start twice.
        current = self._by_account("claim_unverified") | self._by_account("holds")
        watching = self._by_account("admin_access", "other_request")

        stays: dict[Account, Stay] = {}
        for key, account in list(self.accounts.items()):
            if not rebooted and account.goes_on_in(current.get(key, ())):
                account.describe(current[key])
            else:
                del self.accounts[key]
                account.closed = True
                account.only_watched = account.goes_on_in(watching.get(key, ()))
                stays[account] = presence.departure(account.holder, interval)

        for key, allocations in current.items():
            if key not in self.accounts:
                account = self.accounts[key] = Account(key, first_seen=interval.snapshot.time)
                account.describe(allocations)
                arrival = presence.arrival(account.holder, interval)
                account.start, account.earliest, account.adopted = (
                    arrival.start,
                    arrival.earliest,
                    arrival.adopted,
                )
                stays[account] = arrival.stay
        return stays

    def _by_account(self, *statuses: Status) -> dict[Key, list[Allocation]]:
        found: dict[Key, list[Allocation]] = {}
        for allocation in self.resolution.allocations:
            if allocation.status in statuses and (key := account_key(allocation)):
                found.setdefault(key, []).append(allocation)
        return found

    def _announce(self, interval: Interval, stays: Stays) -> list[Record]:
        """The starts and ends, oldest first. An account that ends while still in doubt has neither."""
        records = []
        for account, stay in stays.items():
            if not account.closed and not account.id and not account.in_doubt:
                account.give_id()
                records.append(_record(account))
            elif account.closed and account.id:
                end = max(presence.end_time(stay, interval), account.start)
                totals, incomplete = dict(account.totals), not interval.watched
                records.append(replace(_record(account), end=end, incomplete=incomplete, totals=totals))
                self._history.close(account, interval.snapshot.time if interval.watched else interval.began)
        return sorted(records, key=lambda record: record.start if record.end is None else record.end)


def _record(account: Account) -> Record:
    return Record(
        id=account.id, allocations=account.allocations, start=account.start, adopted=account.adopted
    )
