"""How one interval of one device is split, so that the parts always add up to the whole."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from otel_dra.allocation.accounts import Account

_STEADY = 0.2
"""From this utilisation up, a holder's last busy time is taken to show when it left."""

Parts = dict[tuple[Account | None, str], float]
"""Fractions of the interval, by account and state. None is no holder."""


def split_busy(
    busy: float, holders: Sequence[Account], by_process: Mapping[Account | None, float], unplaced: float
) -> dict[Account | None, float]:
    """Splits busy time by the processes' utilisation. `unplaced` is that of processes with no known owner."""
    total = sum(by_process.values()) + unplaced
    used = {account: busy * part / total for account, part in by_process.items()} if total else {}
    rest = busy * unplaced / total if total else busy
    for account, part in _sole_holders(holders).items():
        used[account] = used.get(account, 0.0) + rest * part
    return used


def _sole_holders(holders: Sequence[Account]) -> dict[Account | None, float]:
    if len(holders) == 1:
        return {holders[0]: 1.0}
    by_phase = {account.phase: account for account in holders}
    if len(holders) == 2 and by_phase.keys() == {"left", "arrived"}:  # Each was the sole holder in turn.
        later = by_phase["arrived"]
        return {by_phase["left"]: 1 - later.presence, later: later.presence}
    return {None: 1.0}


def split(holders: Sequence[Account], used: Mapping[Account | None, float] | None, unheld: str) -> Parts:
    """`used` is the busy time, or None with no reading. `unheld` is the state of the time left over."""
    if used is not None:
        for account in holders:
            _fit_presence(account, used.get(account, 0.0))
    longest = {"left": 0.0, "arrived": 0.0, "stays": 0.0}
    for account in holders:
        longest[account.phase] = max(longest[account.phase], account.presence)
    held = min(sum(longest.values()), 1.0)
    for account in holders:
        if account.phase == "left" and not longest["stays"]:  # It made way for whoever arrived.
            busy = used.get(account, 0.0) if used else 0.0
            account.presence = max(min(account.presence, 1 - longest["arrived"]), busy)

    parts: Parts = {(account, "busy"): part for account, part in (used or {}).items()}
    rest = max(1 - sum(parts.values()), 0.0)
    weights = {account: account.presence for account in holders}
    if used is not None and not longest["stays"]:
        # With no one there throughout, each is idle for the part of its own stay in which it was not busy.
        weights = {account: account.presence - used.get(account, 0.0) for account in holders}
        held = min(held - sum(used.get(account, 0.0) for account in holders), sum(weights.values()))
    total = sum(weights.values())
    held = min(max(held, 0.0), rest) if total > 0 else 0.0
    for account, weight in weights.items():
        parts[account, "unknown" if used is None else "idle"] = held * weight / total if held else 0.0
    parts[None, unheld] = rest - held
    return parts


def _fit_presence(account: Account, busy: float) -> None:
    pace = account.notes.get("utilization", 0.0)
    if account.phase == "left" and pace >= _STEADY:
        account.presence = busy / pace
    account.presence = min(max(account.presence, busy), 1.0)
