"""Which devices an interval is booked for, and what part of its board each was."""

from __future__ import annotations

from collections.abc import Mapping, Sequence, Set
from typing import NamedTuple

from otel_dra.allocation import presence
from otel_dra.allocation.accounts import Account
from otel_dra.allocation.interval import Interval
from otel_dra.allocation.inventory import Inventory
from otel_dra.allocation.presence import Stay, Stays
from otel_dra.model.subjects import Device

USUAL_SLICES = 7
"""Of a board that does not say how many compute slices it has."""
MAX_MISSING = 64


class Portion(NamedTuple):
    """What one device was of its board in an interval. A board's portions add up to the whole."""

    device: Device
    holders: Stays
    lifetime: float
    """The fraction of the interval for which it was there."""
    size: float
    """The fraction of the board."""


class Board(NamedTuple):
    portions: list[Portion]
    missed: float
    """Seconds before this interval for which it was not listed, and so not booked."""


class Boards:
    def __init__(self) -> None:
        self.devices: dict[str, Device] = {}
        """Those at the end of the last interval."""
        self.missing: dict[str, float] = {}
        """The seconds for which the node has been up since each board that is no longer listed was booked."""

    def unlisted(self, inventory: Inventory) -> dict[str, float]:
        """`missing`, with the boards that have dropped out of the inventory since the last interval."""
        return {
            device.board: 0.0 for device in self.devices.values() if device.board not in inventory.by_id
        } | self.missing

    def follow(self, interval: Interval, stays: Stays, inventory: Inventory) -> dict[str, Board]:
        holders = _holders_by_device(stays)
        now, passing = dict(inventory.by_id), {}
        for account, stay in stays.items():
            if account.device and account.device.id in holders:
                if not account.device.parent:  # A board that is no longer listed is still held.
                    now.setdefault(account.device.id, account.device)
                elif stay.arrived and stay.left:
                    passing[account.device.id] = account.device

        by_board: dict[str, list[Device]] = {}
        for device in {**passing, **self.devices, **now}.values():
            by_board.setdefault(device.board, []).append(device)
        lasting = now.keys() & self.devices.keys()
        boards = {
            board: Board(self._portions(interval, board, own, holders, lasting), self.missing.get(board, 0.0))
            for board, own in by_board.items()
        }
        self._remember(interval, now, boards.keys())
        return boards

    def _portions(
        self,
        interval: Interval,
        board: str,
        devices: Sequence[Device],
        holders: Mapping[str, Stays],
        lasting: Set[str],
    ) -> list[Portion]:
        portions = _portions(devices, holders, lasting, interval.watched)
        is_known = board in self.missing or any(device.board == board for device in self.devices.values())
        if interval.watched or is_known:
            return portions
        return [portion._replace(size=0.0) for portion in portions]  # Its time begins at this first sight.

    def _remember(self, interval: Interval, devices: dict[str, Device], booked: Set[str]) -> None:
        self.devices = devices
        missing = {board: s + interval.seconds for board, s in self.missing.items() if board not in booked}
        missing |= dict.fromkeys(booked - {device.board for device in devices.values()}, 0.0)
        self.missing = dict(list(missing.items())[-MAX_MISSING:])


def _holders_by_device(stays: Stays) -> dict[str, dict[Account, Stay]]:
    holders: dict[str, dict[Account, Stay]] = {}
    for account, stay in stays.items():
        if account.device and not account.only_watched:
            holders.setdefault(account.device.id, {})[account] = stay
    return holders


def _portions(
    devices: Sequence[Device], holders: Mapping[str, Stays], lasting: Set[str], watched: bool
) -> list[Portion]:
    """A MIG instance weighs its compute slices while it is there, and the board has what is left."""
    board = next((device for device in devices if not device.parent), None)
    lifetimes: dict[Device, float] = {}
    for instance in (device for device in devices if device.parent):
        lifetimes[instance] = 1.0
        if instance.id not in lasting:
            lifetimes[instance] = presence.instance_lifetime(
                holders.get(instance.id, {}).values(), watched=watched
            )

    partitioned = sum(lifetime * instance.slices for instance, lifetime in lifetimes.items())
    slices = max(board.slices if board and board.slices else USUAL_SLICES, partitioned)
    portions = [
        Portion(instance, holders.get(instance.id, {}), lifetime, instance.slices / slices)
        for instance, lifetime in lifetimes.items()
    ]
    if board:
        portions.append(Portion(board, holders.get(board.id, {}), 1.0, 1 - partitioned / slices))
    return portions
