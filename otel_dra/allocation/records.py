"""The record of each allocation's start and end."""

from __future__ import annotations

from msgspec.structs import replace

from otel_dra.allocation.accounts import Account
from otel_dra.allocation.interval import Interval
from otel_dra.allocation.presence import Stay
from otel_dra.allocation.statements import Record


def start_of(account: Account) -> Record:
    return Record(
        id=account.id, allocations=account.allocations, start=account.start, adopted=account.adopted
    )


def end_of(account: Account, stay: Stay, interval: Interval) -> Record:
    if account.end is not None:
        end = account.end
    elif not interval.watched and not stay.end:
        end = interval.last_booked
    else:
        end = interval.time_at(stay.end)
    # Input with no edges at all, such as an old capture, has every edge estimated, so that says nothing.
    estimated = stay.end_estimated or account.start_estimated
    incomplete = estimated if interval.edges is not None else stay.end_estimated and not interval.watched
    return replace(
        start_of(account), end=max(end, account.start), incomplete=incomplete, totals=dict(account.totals)
    )
