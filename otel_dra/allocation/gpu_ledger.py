"""What holders did with their GPUs: time by state, energy, utilisation, memory and idleness."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from otel_dra.allocation.accounts import Account, billed_as
from otel_dra.allocation.device_names import parse_mig_name
from otel_dra.allocation.gpu_measures import ENERGY, TIME, book_reserved, states_of
from otel_dra.allocation.gpu_users import Use, Users
from otel_dra.allocation.interval import Interval
from otel_dra.allocation.inventory import Inventory
from otel_dra.allocation.split import Parts, split, split_busy
from otel_dra.allocation.waiting import Waiting
from otel_dra.model.batch import Point
from otel_dra.model.catalog import allocation as catalog
from otel_dra.model.readings import GpuReading
from otel_dra.model.subjects import Device

MAX_WATTS = 10_000
"""A rise in a board's energy that would need more than this is no reading."""

Amounts = dict[Account, dict[str, float]]


@dataclass
class Meter:
    """A board's energy counter, and the seconds booked since it was last read."""

    joules: float
    seconds: float = 0.0
    owed: dict[tuple[Account, str], float] = field(default_factory=dict)


class GpuLedger:
    def __init__(self, idle_threshold: float) -> None:
        self._idle_threshold = idle_threshold
        self._users = Users()
        self._unheld: dict[str, Account] = {}
        self._last: dict[str, Device] = {}
        self._kubelet_has_answered = False
        self.waiting = Waiting()
        self.meters: dict[str, Meter] = {}

    def advance(self, interval: Interval, inventory: Inventory, readings: Mapping[str, GpuReading]) -> None:
        self._kubelet_has_answered |= interval.snapshot.kubelet is not None
        holders: dict[str, list[Account]] = {}
        present = dict(inventory.by_id)
        for account in interval.accounts:
            if account.device:
                holders.setdefault(account.device.id, []).append(account)
                if not account.device.parent:  # A board that NVML no longer lists is still held.
                    present.setdefault(account.device.id, account.device)
        self.waiting.update(interval)

        boards: dict[str, list[Device]] = {}
        for device in {**self._last, **present}.values():
            boards.setdefault(device.board, []).append(device)
        for board, devices in boards.items():
            seconds: Amounts = {}
            for device, span, weight in self._weights(interval, devices, present):
                reading = readings.get(device.id) or GpuReading(device)
                here = holders.get(device.id, [])
                whole = interval.seconds * span * weight
                for (payer, state), part in self._split(interval, reading, here, span, whole).items():
                    payer = payer or self._no_holder(device)
                    amounts = seconds.setdefault(payer, dict.fromkeys(states_of(payer), 0.0))
                    amounts[state] += whole * part
            for payer, amounts in seconds.items():
                payer.book(self.waiting.counters_for(payer, interval), TIME, amounts)
            self._book_energy(interval, devices[0], readings.get(board), seconds)

        self.waiting.release(interval, self._no_holder)
        self._users.end_cycle(interval)
        self._last = present
        self._unheld = {device: account for device, account in self._unheld.items() if device in present}
        self.meters = {board: meter for board, meter in self.meters.items() if board in boards}

    def _weights(
        self, interval: Interval, devices: Sequence[Device], present: Mapping[str, Device]
    ) -> Iterator[tuple[Device, float, float]]:
        """Each of a board's devices, with the part of the interval and the part of the board that it had."""
        board = next((device for device in devices if not device.parent), None)
        instances = [device for device in devices if device.parent]
        # An instance that came or went did so at an unknown moment, which is taken to be the middle.
        spans = [
            1.0 if not interval.watched or (d.id in present and d.id in self._last) else 0.5
            for d in instances
        ]
        partitioned = sum(span * device.slices for device, span in zip(instances, spans, strict=True))
        slices = max((board.slices if board else 0) or 7, partitioned)
        for device, span in zip(instances, spans, strict=True):
            yield device, span, device.slices / slices
        if board:
            yield board, 1.0, 1 - partitioned / slices

    def _split(
        self, interval: Interval, reading: GpuReading, holders: list[Account], span: float, whole: float
    ) -> Parts:
        device = reading.device
        if span < 1:  # A holder that came or went with its instance had it for all of that time.
            for account in holders:
                account.presence = 1.0
        payers = holders
        contest = self.waiting.contest(device)
        if contest:
            payers = [contest.rest]
        use = self._users.sort(
            interval,
            device,
            reading.processes or (),
            [] if contest else holders,
            contest.account_of if contest else None,
        )

        used = None
        if reading.busy is not None and interval.watched and not device.mig_mode:
            by_process = {a: sum(p.utilization or 0 for p in ps) for a, ps in use.processes.items()}
            unplaced = sum(process.utilization or 0 for process in use.unplaced)
            blind = reading.processes and all(process.utilization is None for process in reading.processes)
            if blind and len(use.processes) == 1 and not use.unplaced:
                by_process = dict.fromkeys(use.processes, 1.0)  # MIG lists processes, but not their use.
            used = split_busy(min(max(reading.busy, 0.0), 1.0), payers, by_process, unplaced)

        if interval.watched:
            parts = split(payers, used, "unknown" if self._may_be_held(interval, device) else "free")
        else:
            survivors = [account for account in payers if account.phase == "stays"]
            parts = {(account, "unknown"): 1 / len(survivors) for account in survivors}
        for payer in (*holders, *use.processes, None):  # Every account has its series, if only at 0.
            parts.setdefault((payer, "busy"), 0.0)

        if contest:
            contest.rest.notes["held"] = contest.rest.notes.get("held", 0.0) + whole
        else:
            for account in holders:
                book_reserved(interval, account, whole * account.presence)
            self._report(interval, reading, holders, use, used)
        return parts

    def _may_be_held(self, interval: Interval, device: Device) -> bool:
        if not self._kubelet_has_answered:
            return True
        if not device.parent or not interval.resolution.unresolved["mig_not_found"]:
            return False
        names = (
            parse_mig_name(a.name) for a in interval.resolution.allocations if a.status == "mig_not_found"
        )
        return any(name and name.minor == device.minor for name in names)

    def _report(
        self,
        interval: Interval,
        reading: GpuReading,
        holders: list[Account],
        use: Use,
        used: Mapping[Account | None, float] | None,
    ) -> None:
        present = [account for account in holders if account.phase != "left"]
        others = [account for account in use.processes if account and account not in holders]
        # Busy time without an owner may be any of the holders', so their own figures are then unknown.
        unowned = used.get(None, 0.0) if used else 0.0
        blurred = unowned > 0 and (bool(use.unplaced) or None not in use.processes)
        for account in (*present, *others):
            memory = _memory(reading, use, account, sole=present == [account])
            if memory is not None:
                interval.gauges.append(Point(catalog.GPU_MEMORY_USAGE, memory, account.attributes))
            if used is None:
                account.notes.pop("utilization", None)
                continue
            busy = used.get(account, 0.0)
            if account in others or not blurred:
                interval.gauges.append(Point(catalog.GPU_UTILIZATION, busy, account.attributes))
            if account in others:
                continue
            stay = account.presence or 1.0
            account.notes["utilization"] = busy / stay
            if busy / stay >= self._idle_threshold:
                account.idle_for = 0.0
            elif blurred and (busy + unowned) / stay >= self._idle_threshold:
                account.idle_for = 0.0  # It may have worked, and no one is called idle on a guess.
                continue
            else:
                account.idle_for += interval.seconds * account.presence
            interval.gauges.append(Point(catalog.GPU_IDLE_DURATION, account.idle_for, account.attributes))

    def _book_energy(
        self, interval: Interval, device: Device, reading: GpuReading | None, seconds: Amounts
    ) -> None:
        joules = reading.energy if reading else None
        meter = self.meters.get(device.board)
        if meter is None:
            if joules is None:
                return
            meter = self.meters[device.board] = Meter(joules)
        meter.seconds += interval.seconds
        energy: Amounts = {account: dict.fromkeys(amounts, 0.0) for account, amounts in seconds.items()}
        # What is owed by an account that has been closed falls to no holder.
        meter.owed = {owner: part for owner, part in meter.owed.items() if owner[0] in energy}
        for account, amounts in seconds.items():
            for state, part in amounts.items():
                meter.owed[account, state] = meter.owed.get((account, state), 0.0) + part

        if reading and joules is not None:
            rise = joules - meter.joules
            if 0 < rise <= MAX_WATTS * (meter.seconds + 1) and meter.seconds:  # A fall is a driver reload.
                for (account, state), part in meter.owed.items():
                    energy[account][state] += rise * part / meter.seconds
                unowned = 1 - sum(meter.owed.values()) / meter.seconds
                if unowned > 1e-9:
                    energy[self._no_holder(reading.device)]["unknown"] += rise * unowned
            self.meters[device.board] = Meter(joules)
        for account, amounts in energy.items():
            account.book(self.waiting.counters_for(account, interval), ENERGY, amounts)

    def _no_holder(self, device: Device) -> Account:
        account = self._unheld.get(device.id)
        if account is None or account.attributes is not device.attributes:
            account = Account(("unheld", device.id), device.attributes, billed_as(device), device)
            self._unheld[device.id] = account
        return account


def _memory(reading: GpuReading, use: Use, account: Account, *, sole: bool) -> int | None:
    if reading.processes is None:
        return reading.memory_used if sole else None
    processes = [*use.processes.get(account, ()), *(use.unplaced if sole else ())]
    if not processes and account.allocations and any(process.memory != 0 for process in use.unplaced):
        return None
    sizes = [process.memory for process in processes if process.memory is not None]
    if len(sizes) == len(processes):
        return sum(sizes)
    return reading.memory_used if sole and len(processes) == len(reading.processes) else None
