"""The ledger: it opens and closes accounts as allocations come and go, and has each interval booked."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from otel_dra.allocation.accounts import Account, Key, account_key
from otel_dra.allocation.counters import Counters
from otel_dra.allocation.cpu_ledger import CpuLedger
from otel_dra.allocation.cycle import Cycle
from otel_dra.allocation.gpu_ledger import GpuLedger
from otel_dra.allocation.history import History
from otel_dra.allocation.interval import Interval
from otel_dra.allocation.inventory import Inventory, take_stock
from otel_dra.allocation.resolve import Resolution, resolve
from otel_dra.allocation.values import Allocation, continues
from otel_dra.model.attributes import EMPTY
from otel_dra.model.batch import Event
from otel_dra.model.readings import Readings
from otel_dra.node.api.view import Name
from otel_dra.node.snapshot import Snapshot


class Moment(NamedTuple):
    time: int
    monotonic: float
    boot_id: str


class Ledger:
    def __init__(
        self, kinds: Collection[str], idle_threshold: float = 0.05, own_pod: Name | None = None
    ) -> None:
        """`kinds` is what the receivers watch, of `gpu` and `cpu`."""
        self._kinds = kinds
        self._own_pod = own_pod
        self._inputs: tuple[object, ...] = ()
        self._cpu_claims: Mapping[str, frozenset[int]] = {}
        self._watching = False
        self._history = History()
        self._held_then: dict[tuple[str, int], Sequence[Allocation]] = {}
        self._cpus = CpuLedger(idle_threshold)
        # These are what `ledger_format` stores.
        self.gpus = GpuLedger(idle_threshold)
        self.last: Moment | None = None
        self.inventory = Inventory()
        self.resolution = Resolution()
        self.accounts: dict[Key, Account] = {}
        self.counters = Counters()

    def advance(self, snapshot: Snapshot, readings: Mapping[str, Readings]) -> Cycle:
        last = self.last or Moment(snapshot.time, snapshot.monotonic, snapshot.boot_id)
        rebooted = last.boot_id != snapshot.boot_id or snapshot.monotonic < last.monotonic
        if rebooted:
            self.inventory, self.resolution, self.gpus.meters = Inventory(), Resolution(), {}
        self.inventory, gpus = take_stock(readings.values(), self.inventory)
        cpus = next((r.cpus for r in readings.values() if r.cpus is not None), None)
        if cpus is not None:
            self._cpu_claims = cpus.claims
        changed = self._resolve(snapshot)

        self.counters.now = snapshot.time
        seconds = 0.0 if rebooted else snapshot.monotonic - last.monotonic
        interval = Interval(
            snapshot, seconds, self._watching and not rebooted, self.resolution, [], self.counters
        )
        interval.accounts = list(self.accounts.values())
        if changed:
            self._follow_allocations(interval, rebooted)
        self.gpus.advance(interval, self.inventory, gpus)
        self._cpus.advance(interval, cpus)
        events = [*self._settle(interval, last), *interval.events]

        self.last, self._watching = Moment(snapshot.time, snapshot.monotonic, snapshot.boot_id), True
        return Cycle(
            snapshot=snapshot,
            readings=readings,
            inventory=self.inventory,
            gpus=gpus,
            resolution=self.resolution,
            totals=[*interval.gauges, *self.counters.report(seconds)],
            events=events,
            held_then=self._look_back(readings),
        )

    def _resolve(self, snapshot: Snapshot) -> bool:
        inventory = self.inventory if "gpu" in self._kinds or self.inventory.devices else None
        cpu_claims = self._cpu_claims if "cpu" in self._kinds else None
        node = (snapshot.kubelet, snapshot.containers, snapshot.api, snapshot.mig_instances)
        inputs = (*node, snapshot.boot_id, inventory, cpu_claims)
        if inputs == self._inputs:
            return False
        self._inputs = inputs
        self.resolution = resolve(
            snapshot,
            inventory and inventory.confirmed(),
            cpu_claims,
            self.resolution.allocations,
            self._own_pod,
        )
        return True

    def _follow_allocations(self, interval: Interval, rebooted: bool) -> None:
        held: dict[Key, list[Allocation]] = {}
        doubted: dict[Key, list[Allocation]] = {}
        watching: dict[Key, list[Allocation]] = {}
        by_status = {
            "holds": held,
            "claim_unverified": doubted,
            "admin_access": watching,
            "other_request": watching,
        }
        for allocation in self.resolution.allocations:
            if allocation.status in by_status and (key := account_key(allocation)):
                by_status[allocation.status].setdefault(key, []).append(allocation)
        # A claim in doubt has an account too, so that its seconds can wait and it does not start twice.
        current = {**doubted, **held}

        for key, account in list(self.accounts.items()):
            if not rebooted and _goes_on(account, current.get(key, [])):
                account.describe(current[key])
            else:
                account.phase, account.presence = "left", 0.5 if interval.watched else 0.0
                account.only_watched = _goes_on(account, watching.get(key, []))
                del self.accounts[key]
        for key, allocations in current.items():
            if key not in self.accounts:
                account = self.accounts[key] = self._open(interval, key, allocations)
                interval.accounts.append(account)

    def _open(self, interval: Interval, key: Key, allocations: list[Allocation]) -> Account:
        account = Account(key, EMPTY, phase="arrived")
        account.describe(allocations)
        now, started = interval.snapshot.time, account.holder.started
        # It began at some moment of the interval: when its container started, or else in the middle.
        longest = min(max((now - started) / 1e9, 0.0), interval.seconds) if started else interval.seconds
        stayed = 0.0 if not interval.watched else longest if started else longest / 2
        account.presence = stayed / interval.seconds if interval.seconds else 0.0
        account.start = now - round(stayed * 1e9)
        account.adopted = not interval.watched or 0 < started < now - 2e9 * interval.seconds
        account.notes["earliest"] = started / 1e9 if account.adopted else now / 1e9 - longest
        account.notes["first_seen"] = now / 1e9
        return account

    def _settle(self, interval: Interval, last: Moment) -> list[Event]:
        """The events of the accounts that left and arrived, once their last interval is booked."""
        events = []
        for account in interval.accounts:
            if account.phase != "left":
                account.phase, account.presence = "stays", 1.0
                if not account.id and not account.in_doubt:
                    events.append(account.start_event())
            elif account.id:
                before = round(interval.seconds * (1 - account.presence) * 1e9)
                end = interval.snapshot.time - before if interval.watched else last.time
                events.append(account.end_event(max(end, account.start), incomplete=not interval.watched))
                self._history.close(account, interval.snapshot.time if interval.watched else last.time)
        return sorted(events, key=lambda event: event.time)

    def _look_back(self, readings: Mapping[str, Readings]) -> dict[tuple[str, int], Sequence[Allocation]]:
        asked = [(e.subject, e.time) for r in readings.values() for e in r.events if e.subject]
        asked += [
            (p.subject, p.held_at) for r in readings.values() for p in r.points if p.held_at and p.subject
        ]
        # Answers are kept, because a point goes on asking long after the history has forgotten.
        known = self._held_then
        answers = {
            (device.id, moment): known[device.id, moment]
            if (device.id, moment) in known
            else self._history.holders(device, moment, self.accounts.values())
            for device, moment in asked
        }
        others = [item for item in known.items() if item[0] not in answers]
        self._held_then = {**dict(others[-_SPARE_ANSWERS:]), **answers}
        return answers


def _goes_on(account: Account, allocations: list[Allocation]) -> bool:
    return any(continues(old, new) for old in account.allocations for new in allocations)


_SPARE_ANSWERS = 256
"""Answers kept that no one has asked for in this cycle, as while a GPU's readings are missing."""
