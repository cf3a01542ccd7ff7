"""Who held a device at a given moment, as when an XID is read after its victim has gone."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable
from typing import NamedTuple

from msgspec.structs import replace

from otel_dra.allocation.accounts import Account
from otel_dra.allocation.values import Allocation
from otel_dra.model.subjects import Device

_REMEMBERED = 128


class History:
    def __init__(self) -> None:
        self._ended: deque[_Stay] = deque(maxlen=_REMEMBERED)

    def close(self, account: Account, seen_gone: int) -> None:
        if account.device and not (account.in_doubt or account.only_watched):
            # Copies have no cached attributes, which would keep every series of the holder in memory.
            copies = tuple(replace(a, holder=replace(a.holder)) for a in account.allocations)
            self._ended.append(_stay(account, seen_gone)._replace(allocations=copies))

    def holders(self, device: Device, moment: int, accounts: Iterable[Account]) -> tuple[Allocation, ...]:
        """A board's holders include those of its instances."""
        stays = [
            stay
            for stay in (
                *self._ended,
                *(_stay(account, None) for account in accounts if account.device and not account.in_doubt),
            )
            if any(a.device and device.id in (a.device.id, a.device.parent) for a in stay.allocations)
            if stay.earliest <= moment and (stay.latest is None or moment <= stay.latest)
        ]
        return tuple(
            allocation
            for stay in stays
            if not any(_replaced(stay, by, moment) for by in stays)
            for allocation in stay.allocations
        )


class _Stay(NamedTuple):
    allocations: tuple[Allocation, ...]
    earliest: int
    latest: int | None
    first_seen: int


def _stay(account: Account, latest: int | None) -> _Stay:
    earliest, first_seen = (
        round(account.notes.get(name, 0) * 1e6) * 1000 for name in ("earliest", "first_seen")
    )
    return _Stay(account.allocations, earliest, latest, first_seen)


def _replaced(stay: _Stay, by: _Stay, moment: int) -> bool:
    """Whether the device passed between the two within an interval, and it was the other's turn."""
    one, other = stay.allocations[0], by.allocations[0]
    if by is stay or one.device != other.device:
        return False
    if _follows(by, stay):
        return 0 < other.holder.started <= moment
    # Start times are known, and the successor has none yet.
    return _follows(stay, by) and other.holder.started > 0 and not one.holder.started


def _follows(later: _Stay, earlier: _Stay) -> bool:
    return earlier.latest is not None and abs(later.first_seen - earlier.latest) <= 10_000
