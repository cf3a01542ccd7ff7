"""The event for overlap or drift that lasts."""

from __future__ import annotations

from collections.abc import Collection, Mapping

from otel_dra.allocation.cpu_placement import Name, Placement, union
from otel_dra.allocation.interval import Interval
from otel_dra.allocation.presence import Stays
from otel_dra.model.attributes import Attributes
from otel_dra.model.batch import Event
from otel_dra.model.catalog.allocation import VIOLATION_EVENT
from otel_dra.model.cpulist import format_cpu_list

LASTING = 15.0
"""Seconds. The kubelet takes up to 10 to move other containers off a new holder's CPUs."""
MAX_INTRUDERS_NAMED = 32

_DRIFT = ""


class Violations:
    def __init__(self) -> None:
        # By holder and then by cause: an intruder's id, or drift. Each cause has to last by itself, so that
        # a run of short ones does not add up to an event.
        self._since: dict[Name, dict[str, float]] = {}

    def check(self, interval: Interval, placements: Mapping[Name, Placement], stays: Stays) -> list[Event]:
        now = interval.snapshot.monotonic
        earlier, self._since = self._since, {}
        events = []
        for name, placement in placements.items():
            if not placement.containers:
                continue
            is_new = all(stays[account].arrived for account in placement.accounts)
            known = {} if is_new else earlier.get(name, {})
            since = self._since[name] = {cause: known.get(cause, now) for cause in _causes(placement)}
            lasting = {cause for cause, began in since.items() if now - began >= LASTING}
            if not since:
                _mark(placement, reported=False)
            elif lasting and not _is_reported(placement):
                _mark(placement, reported=True)
                events.append(_event(interval, placement, lasting, now - min(since.values())))
        return events


def _causes(placement: Placement) -> list[str]:
    return [*placement.intruders, _DRIFT] if placement.drift else [*placement.intruders]


def _mark(placement: Placement, *, reported: bool) -> None:
    """The mark is stored with the accounts, so that an episode outlives a restart of the agent."""
    for account in placement.accounts:
        account.violation_reported = reported


def _is_reported(placement: Placement) -> bool:
    return any(account.violation_reported for account in placement.accounts)


def _event(interval: Interval, placement: Placement, causes: Collection[str], duration: float) -> Event:
    ids = [cause for cause in causes if cause != _DRIFT]
    overlap = union(placement.intruders[id] for id in ids)
    drift = placement.drift if _DRIFT in causes else frozenset()
    names = sorted(interval.directory.name_of(id, interval.snapshot) for id in ids)
    assigned, effective = format_cpu_list(placement.assigned), format_cpu_list(placement.effective)

    findings = {}
    if overlap:
        findings["overlap"] = f"{_some(names)} may run on {format_cpu_list(overlap)}"
    if drift:
        findings["drift"] = f"its cgroup allows {effective or 'none'}"
    return Event(
        VIOLATION_EVENT,
        interval.snapshot.time,
        f"{placement.holder} holds CPUs {assigned}, but {' and '.join(findings.values())}",
        _wronged(placement, overlap | drift),
        severity="WARN",
        details={
            "dra.violation.kind": ",".join(findings),
            "dra.violation.cpus": format_cpu_list(overlap | drift),
            "dra.violation.intruders": ",".join(names[:MAX_INTRUDERS_NAMED]),
            "dra.violation.intruder_count": len(names),
            "dra.violation.assigned_cpus": assigned,
            "dra.violation.effective_cpus": effective,
            "dra.violation.duration": duration,
        },
    )


def _some(names: list[str]) -> str:
    named, more = ", ".join(names[:MAX_INTRUDERS_NAMED]), len(names) - MAX_INTRUDERS_NAMED
    return f"{named} and {more} more" if more > 0 else named


def _wronged(placement: Placement, cpus: frozenset[int]) -> Attributes:
    """What the claims with these CPUs have in common, or all of the holder's if the CPUs are of none."""
    accounts = [account for account in placement.accounts if account.cpus & cpus] or placement.accounts
    return Attributes.shared_by(allocation.info for account in accounts for allocation in account.allocations)
