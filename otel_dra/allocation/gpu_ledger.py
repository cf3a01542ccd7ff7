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
from otel_dra.allocation.waiting import Contest, Waiting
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
            if account.device and not account.only_watched:
                holders.setdefault(account.device.id, []).append(account)
                if not account.device.parent:  # A board that NVML no longer lists is still held.
                    present.setdefault(account.device.id, account.device)

        boards: dict[str, list[Device]] = {}
        for device in {**self._last, **present}.values():
            boards.setdefault(device.board, []).append(device)
        for board, devices in boards.items():
            seconds: Amounts = {}
            for device, span, weight in self._weights(interval, devices, present, holders):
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
        self,
        interval: Interval,
        devices: Sequence[Device],
        present: Mapping[str, Device],
        holders: Mapping[str, list[Account]],
    ) -> Iterator[tuple[Device, float, float]]:
        """Each of a board's devices, with the part of the interval and the part of the board that it had."""
        board = next((device for device in devices if not device.parent), None)
        instances = [device for device in devices if device.parent]
        spans = []
        for device in instances:
            # One that came or went is taken to have done so with its holder, or else in the middle.
            edges = [account.presence for account in holders.get(device.id, ()) if account.phase != "stays"]
            throughout = not interval.watched or (device.id in present and device.id in self._last)
            spans.append(1.0 if throughout else max(edges, default=0.5))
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
        if span < 1:  # Its holders had it for all of the time that it was there.
            for account in holders:
                account.presence = 1.0
        use = self._users.sort(interval, device, reading.processes or (), holders)

        used = None
        if reading.busy is not None and interval.watched and not device.mig_mode:
            by_process = {a: sum(p.utilization or 0 for p in ps) for a, ps in use.processes.items()}
            unplaced = sum(process.utilization or 0 for process in use.unplaced)
            blind = reading.processes and all(process.utilization is None for process in reading.processes)
            if blind and len(use.processes) == 1 and not use.unplaced:
                by_process = dict.fromkeys(use.processes, 1.0)  # MIG lists processes, but not their use.
            used = split_busy(min(max(reading.busy, 0.0), 1.0), holders, by_process, unplaced)

        if interval.watched:
            parts = split(holders, used, "unknown" if self._may_be_held(interval, device) else "free")
        else:
            survivors = [account for account in holders if account.phase == "stays"]
            parts = {(account, "unknown"): 1 / len(survivors) for account in survivors}
        for payer in (*holders, *use.processes, None):  # Every account has its series, if only at 0.
            parts.setdefault((payer, "busy"), 0.0)

        # Busy time without an owner may be any of the holders', unless it is known to be a stranger's.
        blurred = bool(used and used.get(None)) and (bool(use.unplaced) or None not in use.processes)
        self._report(interval, reading, holders, use, used, blurred)
        contest = self.waiting.contest(device, holders)
        for account in holders:
            held = whole * account.presence
            if contest:
                contest.held[account] = contest.held.get(account, 0.0) + held
            else:
                book_reserved(interval, account, held, interval.resolution.holding.get(device.id, []))
            account.presence *= span
        return _withheld(parts, contest, blurred) if contest else parts

    def _may_be_held(self, interval: Interval, device: Device) -> bool:
        unresolved = interval.resolution.unresolved
        if not self._kubelet_has_answered or unresolved["unsupported_id"]:
            return True
        if not (unresolved["mig_not_found"] and (device.parent or device.mig_mode)):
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
        blurred: bool,
    ) -> None:
        present = [account for account in holders if account.phase != "left"]
        others = [account for account in use.processes if account and account not in holders]
        unowned = used.get(None, 0.0) if used else 0.0
        for account in (*present, *others):
            if account.in_doubt:
                continue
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


def _withheld(parts: Parts, contest: Contest, blurred: bool) -> Parts:
    """The same parts, with those that depend on the verdict going to the contest's tallies."""
    withheld: Parts = {}
    for (payer, state), part in parts.items():
        if payer is not None:
            withheld[contest.doubted.get(payer, payer), state] = part
        else:
            withheld[contest.unplaced if blurred and state == "busy" else None, state] = part
    for account in contest.doubted:
        if account.id:  # Its series stay, and do not begin again when the doubt is over.
            withheld[account, "busy"] = 0.0
    withheld.setdefault((None, "busy"), 0.0)
    return withheld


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
