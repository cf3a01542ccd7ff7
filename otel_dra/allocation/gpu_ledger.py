"""Books an interval of each GPU: its time by the rules of `split`, and then its energy."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence, Set
from dataclasses import dataclass, field
from typing import NamedTuple

from otel_dra.allocation import presence
from otel_dra.allocation.accounts import Account, Payer, no_one
from otel_dra.allocation.counters import Counters
from otel_dra.allocation.energy import MAX_WATTS as MAX_WATTS
from otel_dra.allocation.energy import Meter
from otel_dra.allocation.gpu_activity import Activity
from otel_dra.allocation.gpu_users import Users
from otel_dra.allocation.interval import Interval
from otel_dra.allocation.inventory import Inventory
from otel_dra.allocation.measures import ENERGY, TIME, Amounts
from otel_dra.allocation.presence import Stay, Stays
from otel_dra.allocation.reserved import book_reserved
from otel_dra.allocation.split import Parts, split, split_busy, split_downtime
from otel_dra.allocation.statements import GpuStatement
from otel_dra.allocation.vendors import Vendors
from otel_dra.allocation.waiting import Waiting
from otel_dra.model.batch import Point
from otel_dra.model.readings import GpuReading
from otel_dra.model.subjects import Device

USUAL_SLICES = 7
"""Of a board that does not say how many compute slices it has."""


class Portion(NamedTuple):
    """What one device was of its board in an interval. A board's portions add up to the whole."""

    device: Device
    holders: Stays
    lifetime: float
    """The fraction of the interval for which it was there."""
    size: float
    """The fraction of the board."""


@dataclass
class GpuBooking:
    stays: dict[Account, Stay] = field(default_factory=dict)
    """As they were booked."""
    statements: list[GpuStatement] = field(default_factory=list)

    def gauges(self) -> list[Point]:
        return [point for statement in self.statements for point in statement.points()]


class GpuLedger:
    def __init__(self, counters: Counters, vendors: Vendors, idle_threshold: float) -> None:
        self._counters = counters
        self._vendors = vendors
        self._idle_threshold = idle_threshold
        self._users = Users()
        self._devices_before: dict[str, Device] = {}
        self._kubelet_has_answered = False
        self.waiting = Waiting()
        self.meters: dict[str, Meter] = {}

    def book(
        self, interval: Interval, stays: Stays, inventory: Inventory, readings: Mapping[str, GpuReading]
    ) -> GpuBooking:
        self._kubelet_has_answered |= interval.snapshot.kubelet is not None
        holders: dict[str, dict[Account, Stay]] = {}
        devices = dict(inventory.by_id)
        for account, stay in stays.items():
            if account.device and not account.only_watched:
                holders.setdefault(account.device.id, {})[account] = stay
                if not account.device.parent:  # A board that is no longer listed is still held.
                    devices.setdefault(account.device.id, account.device)

        came_or_went = devices.keys() ^ self._devices_before.keys() if interval.watched else set()
        boards = _by_board({**self._devices_before, **devices}.values())
        booking = GpuBooking()
        for board, own in boards.items():
            seconds: dict[Payer, Amounts] = {}
            for portion in _portions(own, holders, came_or_went):
                reading = readings.get(portion.device.id) or GpuReading(portion.device)
                activity, held = self._observe(interval, portion, reading)
                seconds |= self._book_time(interval, portion, activity, held)
                booking.statements += activity.update(held)
                booking.stays |= presence.in_interval(held, portion.lifetime)
            self._book_energy(interval, board, readings.get(board), seconds)

        self.waiting.release(self._counters)
        self._users.end_interval(interval)
        self._devices_before = devices
        self.meters = {board: meter for board, meter in self.meters.items() if board in boards}
        return booking

    def _observe(self, interval: Interval, portion: Portion, reading: GpuReading) -> tuple[Activity, Stays]:
        """Who kept the device busy, and its holders' stays in the light of that."""
        holders = presence.on_device(portion.holders, portion.lifetime)
        processes = self._users.sort(interval, reading.device, reading.processes or (), holders)
        busy = None
        if interval.watched:
            # A board in MIG mode stands for its unpartitioned slices, on which nothing runs.
            if reading.busy is not None and not reading.device.mig_mode:
                busy = split_busy(reading.busy, processes, holders)
            holders = presence.fit_to_work(holders, busy.of_holders(holders) if busy else None)
        return Activity(reading, processes, busy, interval.seconds, self._idle_threshold), holders

    def _book_time(
        self, interval: Interval, portion: Portion, activity: Activity, holders: Stays
    ) -> dict[Payer, Amounts]:
        """Returns the whole-GPU seconds that it booked."""
        whole = interval.seconds * portion.lifetime * portion.size
        parts = self._split(interval, portion, activity, holders)
        seconds_held = {account: whole * stay.part for account, stay in holders.items()}
        if any(account.in_doubt for account in holders):
            doubt = self.waiting.hold(portion.device, seconds_held)
            unexplained = activity.busy is not None and activity.busy.may_be_a_holders
            parts = doubt.divert(parts, no_one(portion.device) if unexplained else None)
        else:
            holding = interval.resolution.holding.get(portion.device.id, [])
            for account, held in seconds_held.items():
                book_reserved(self._counters, account, held, holding)

        seconds = {payer: dict.fromkeys(payer.states, 0.0) for payer, _ in parts}
        for (payer, state), part in parts.items():
            seconds[payer][state] = whole * part
        for payer, amounts in seconds.items():
            payer.book(self._counters, TIME, amounts)
        return seconds

    def _split(self, interval: Interval, portion: Portion, activity: Activity, holders: Stays) -> Parts:
        nobody = no_one(portion.device)
        if not interval.watched:
            parts = split_downtime(holders)
        elif self._may_be_held(interval, activity.reading.device):
            parts = split(holders, activity.busy, nobody, "unknown")
        else:
            parts = split(holders, activity.busy, nobody, "free")
        payers: list[Payer] = [*holders, *activity.processes.users, nobody]
        for payer in payers:  # Each has its series, if only at 0.
            parts.setdefault((payer, "busy"), 0.0)
        return parts

    def _may_be_held(self, interval: Interval, device: Device) -> bool:
        """By someone whom the agent cannot name."""
        if not self._kubelet_has_answered:
            return True
        return self._vendors.may_be_held(device, interval.resolution.without_device)

    def _book_energy(
        self, interval: Interval, board: str, reading: GpuReading | None, seconds: Mapping[Payer, Amounts]
    ) -> None:
        if board not in self.meters and reading and reading.energy is not None:
            self.meters[board] = Meter(reading.energy)
        if meter := self.meters.get(board):
            meter.add_time(interval.seconds, seconds)
            for payer, joules in meter.read(reading).items():
                payer.book(self._counters, ENERGY, joules)


def _by_board(devices: Iterable[Device]) -> dict[str, list[Device]]:
    boards: dict[str, list[Device]] = {}
    for device in devices:
        boards.setdefault(device.board, []).append(device)
    return boards


def _portions(
    devices: Sequence[Device], holders: Mapping[str, Stays], came_or_went: Set[str]
) -> list[Portion]:
    """A MIG instance weighs its compute slices while it is there, and the board has what is left."""
    board = next((device for device in devices if not device.parent), None)
    lifetimes: dict[Device, float] = {}
    for instance in (device for device in devices if device.parent):
        lifetimes[instance] = 1.0
        if instance.id in came_or_went:
            lifetimes[instance] = presence.instance_lifetime(holders.get(instance.id, {}).values())

    partitioned = sum(lifetime * instance.slices for instance, lifetime in lifetimes.items())
    slices = max(board.slices if board and board.slices else USUAL_SLICES, partitioned)
    portions = [
        Portion(instance, holders.get(instance.id, {}), lifetime, instance.slices / slices)
        for instance, lifetime in lifetimes.items()
    ]
    if board:
        portions.append(Portion(board, holders.get(board.id, {}), 1.0, 1 - partitioned / slices))
    return portions
