"""The ledger as two stored records: a layout that changes with the allocations, and each cycle's figures.

Both are MessagePack maps, so a later release can add fields. Any other change needs a new `VERSION`,
and a migration here.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Annotated

import msgspec
from msgspec import Struct

from otel_dra.allocation.accounts import Account, Key
from otel_dra.allocation.counters import Counter
from otel_dra.allocation.energy import Meter
from otel_dra.allocation.held_back import Stretch
from otel_dra.allocation.inventory import Inventory
from otel_dra.allocation.ledger import Ledger, Moment
from otel_dra.allocation.resolve import Resolution
from otel_dra.allocation.values import Allocation
from otel_dra.allocation.waiting import Doubt, SetAside
from otel_dra.model import catalog
from otel_dra.model.attributes import Attributes, Items
from otel_dra.model.subjects import Device

VERSION = 1
LAYOUT, FIGURES = "ledger/layout", "ledger/figures"


class UnreadableLedger(Exception):
    pass


class _Versioned(Struct):
    version: int


class _Opened(Struct):
    key: Key
    id: str
    start: int
    adopted: bool
    allocations: Annotated[tuple[Allocation, ...], msgspec.Meta(min_length=1)]


class _Layout(_Versioned):
    devices: tuple[Device, ...]
    allocations: tuple[Allocation, ...]
    accounts: list[_Opened]
    series: list[tuple[str, Items, int]]


_Time = Annotated[float, msgspec.Meta(ge=-1e10, le=1e10)]
"""Seconds since the epoch."""


class _Notes(Struct, omit_defaults=True):
    """Each is a number, so that the first release can read them."""

    earliest: _Time = 0.0
    first_seen: _Time = 0.0
    utilization: float | None = None
    share: float | None = None
    violation_reported: float = 0.0
    start_estimated: float = 0.0
    awaits_edge_since: float | None = None
    empty_since: float | None = None
    unbooked_from: float | None = None
    unbooked_until: float = 0.0


class _Sums(Struct):
    totals: dict[str, float]
    notes: _Notes
    idle_for: float = 0.0


class _Member(Struct):
    """It is stored whole, because it may have been closed since."""

    account: _Opened
    held: float
    only_watched: bool
    part: _Sums | None
    """None for one that was not in doubt."""


class _Doubt(Struct):
    device: Device
    members: list[_Member]
    unplaced: _Sums


class _Figures(_Versioned):
    last: Moment
    accounts: list[_Sums]
    series: list[tuple[float, float | None, float]]
    meters: dict[str, tuple[float, float]]
    contests: list[_Doubt]
    held_back: list[Stretch] = []
    missing: dict[str, float] = {}


class LedgerWriter:
    def __init__(self) -> None:
        self._layout: _Layout | None = None

    def records(self, ledger: Ledger) -> dict[str, bytes]:
        """The records that have changed. They must be stored together."""
        assert ledger.last is not None
        accounts, series = ledger.accounts.values(), ledger.counters.series
        layout = _Layout(
            VERSION,
            ledger.inventory.devices,
            ledger.resolution.allocations,
            [_opened(account) for account in accounts],
            [
                (metric.name, attributes.items, counter.start)
                for (metric, attributes), counter in series.items()
            ],
        )
        figures = _Figures(
            VERSION,
            ledger.last,
            [_sums(account) for account in accounts],
            [(counter.value, counter.reported, counter.resting) for counter in series.values()],
            {board: (meter.joules, meter.seconds) for board, meter in ledger.gpus.meters.items()},
            [_stored_doubt(doubt) for doubt in ledger.gpus.waiting.doubts],
            ledger.gpus.held_back.stretches,
            ledger.gpus.boards.unlisted(ledger.inventory),
        )
        records = {FIGURES: msgspec.msgpack.encode(figures)}
        if layout != self._layout:
            self._layout, records[LAYOUT] = layout, msgspec.msgpack.encode(layout)
        return records


def restore(ledger: Ledger, layout_record: bytes, figures_record: bytes) -> None:
    """Fills a new ledger, or raises and leaves it empty."""
    try:
        version = msgspec.msgpack.decode(layout_record, type=_Versioned).version
        if version > VERSION:
            raise UnreadableLedger(f"it has format {version}, and this release reads up to {VERSION}")
        layout = msgspec.msgpack.decode(layout_record, type=_Layout)
        figures = msgspec.msgpack.decode(figures_record, type=_Figures)
        accounts = list(zip(layout.accounts, figures.accounts, strict=True))
        series = list(zip(layout.series, figures.series, strict=True))
    except (msgspec.DecodeError, ValueError) as error:
        raise UnreadableLedger(f"it is damaged ({error})") from error

    ledger.last = figures.last
    ledger.inventory, ledger.resolution = Inventory(layout.devices), Resolution(layout.allocations)
    for opened, sums in accounts:
        ledger.accounts[opened.key] = _account(opened, sums)
    metrics = {metric.name: metric for metric in catalog.metrics()}
    for (name, items, start), (value, reported, resting) in series:
        if name in metrics:  # Else it is a later release's.
            ledger.counters.series[metrics[name], Attributes.ordered(items)] = Counter(
                start, value, reported, resting
            )
    _restore_gpus(ledger, figures)


def _restore_gpus(ledger: Ledger, figures: _Figures) -> None:
    ledger.gpus.meters = {board: Meter(*meter) for board, meter in figures.meters.items()}
    ledger.gpus.waiting.doubts = [_doubt(stored, ledger.accounts) for stored in figures.contests]
    ledger.gpus.held_back.stretches = figures.held_back
    ledger.gpus.boards.missing = figures.missing
    held = (account.device for account in ledger.accounts.values())
    boards = (device for device in held if device and not device.parent)
    ledger.gpus.boards.devices = {device.id: device for device in (*boards, *ledger.inventory.devices)}


def _opened(account: Account) -> _Opened:
    return _Opened(account.key, account.id, account.start, account.adopted, account.allocations)


def _sums(account: Account) -> _Sums:
    notes = _Notes(
        earliest=account.earliest / 1e9,
        first_seen=account.first_seen / 1e9,
        utilization=account.utilization,
        share=account.share,
        violation_reported=float(account.violation_reported),
        start_estimated=float(account.start_estimated),
        awaits_edge_since=account.awaits_edge_since,
        empty_since=account.empty_since,
    )
    if account.unbooked:
        notes.unbooked_from, notes.unbooked_until = account.unbooked
    return _Sums(account.totals, notes, account.idle_for)


def _account(opened: _Opened, sums: _Sums) -> Account:
    account = Account(
        opened.key,
        id=opened.id,
        start=opened.start,
        earliest=_nanoseconds(sums.notes.earliest),
        first_seen=_nanoseconds(sums.notes.first_seen),
        adopted=opened.adopted,
        totals=sums.totals,
        idle_for=sums.idle_for,
        utilization=sums.notes.utilization,
        share=sums.notes.share,
        violation_reported=bool(sums.notes.violation_reported),
        start_estimated=bool(sums.notes.start_estimated),
        awaits_edge_since=sums.notes.awaits_edge_since,
        empty_since=sums.notes.empty_since,
    )
    if sums.notes.unbooked_from is not None:
        account.unbooked = (sums.notes.unbooked_from, sums.notes.unbooked_until)
    account.describe(opened.allocations)
    return account


def _nanoseconds(seconds: float) -> int:
    """A float holds today's time only to a microsecond."""
    return round(seconds * 1e6) * 1000


def _stored_doubt(doubt: Doubt) -> _Doubt:
    parts = {account: _Sums(part.totals, _Notes()) for account, part in doubt.doubted.items()}
    members = [_Member(_opened(a), held, a.only_watched, parts.get(a)) for a, held in doubt.held.items()]
    return _Doubt(doubt.device, members, _Sums(doubt.unexplained.totals, _Notes()))


def _doubt(stored: _Doubt, accounts: Mapping[Key, Account]) -> Doubt:
    doubt = Doubt(stored.device, [], {}, SetAside(stored.unplaced.totals))
    for member in stored.members:
        account = accounts.get(member.account.key)
        if account is None or account.start != member.account.start:
            account = _account(member.account, _Sums({}, _Notes()))
            account.closed, account.only_watched = True, member.only_watched
        doubt.held[account] = member.held
        if member.part is None:
            doubt.certain.append(account)
        else:
            doubt.doubted[account] = SetAside(member.part.totals)
    return doubt
