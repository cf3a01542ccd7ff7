"""The ledger as two stored records: a layout that changes with the allocations, and each cycle's figures.

Both are MessagePack maps, so a later release can add fields. Any other change needs a new `VERSION`,
and a migration here.
"""

from __future__ import annotations

from typing import Annotated

import msgspec
from msgspec import Struct

from otel_dra.allocation.accounts import Account, Key
from otel_dra.allocation.counters import Counter
from otel_dra.allocation.gpu_ledger import Meter
from otel_dra.allocation.inventory import Inventory
from otel_dra.allocation.ledger import Ledger, Moment
from otel_dra.allocation.resolve import Resolution
from otel_dra.allocation.values import Allocation
from otel_dra.allocation.waiting import Contest, new_tally
from otel_dra.model import catalog
from otel_dra.model.attributes import EMPTY, Attributes, Items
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


class _Tally(Struct):
    totals: dict[str, float]
    notes: dict[str, float]
    idle_for: float = 0.0


class _Member(Struct):
    """It is stored whole, because it may have been closed since."""

    account: _Opened
    held: float
    only_watched: bool
    part: _Tally | None
    """None for one that was not in doubt."""


class _Contest(Struct):
    device: Device
    members: list[_Member]
    unplaced: _Tally


class _Figures(_Versioned):
    last: Moment
    accounts: list[_Tally]
    series: list[tuple[float, float | None, float]]
    meters: dict[str, tuple[float, float]]
    contests: list[_Contest]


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
            [_tally(account) for account in accounts],
            [(counter.value, counter.reported, counter.resting) for counter in series.values()],
            {board: (meter.joules, meter.seconds) for board, meter in ledger.gpus.meters.items()},
            [_contest(contest) for contest in ledger.gpus.waiting.contests],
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
    for opened, tally in accounts:
        ledger.accounts[opened.key] = _fill(_account(opened), tally)
    metrics = {metric.name: metric for metric in catalog.metrics()}
    for (name, items, start), (value, reported, resting) in series:
        if name in metrics:  # Else it is a later release's.
            ledger.counters.series[metrics[name], Attributes.ordered(items)] = Counter(
                start, value, reported, resting
            )
    ledger.gpus.meters = {board: Meter(*meter) for board, meter in figures.meters.items()}
    for stored in figures.contests:
        contest = Contest(stored.device, [], {}, _fill(new_tally(), stored.unplaced))
        for member in stored.members:
            account = ledger.accounts.get(member.account.key)
            if account is None or account.start != member.account.start:
                account = _account(member.account)
                account.phase, account.only_watched = "left", member.only_watched
            contest.held[account] = member.held
            if member.part is None:
                contest.holders.append(account)
            else:
                contest.doubted[account] = _fill(new_tally(), member.part)
        ledger.gpus.waiting.contests.append(contest)


def _opened(account: Account) -> _Opened:
    return _Opened(account.key, account.id, account.start, account.adopted, account.allocations)


def _account(opened: _Opened) -> Account:
    account = Account(opened.key, EMPTY, id=opened.id, start=opened.start, adopted=opened.adopted)
    account.describe(opened.allocations)
    return account


def _contest(contest: Contest) -> _Contest:
    parts = {account: _tally(tally) for account, tally in contest.doubted.items()}
    members = [_Member(_opened(a), held, a.only_watched, parts.get(a)) for a, held in contest.held.items()]
    return _Contest(contest.device, members, _tally(contest.unplaced))


def _tally(account: Account) -> _Tally:
    return _Tally(account.totals, account.notes, account.idle_for)


def _fill(account: Account, tally: _Tally) -> Account:
    account.totals, account.notes, account.idle_for = tally.totals, tally.notes, tally.idle_for
    return account
