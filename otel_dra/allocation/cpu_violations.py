"""The event for overlap or drift that lasts."""

from __future__ import annotations

from collections.abc import Collection, Mapping

from otel_dra.allocation.cpu_placement import Name, Placement
from otel_dra.allocation.interval import Interval
from otel_dra.model.attributes import Attributes
from otel_dra.model.batch import Event
from otel_dra.model.catalog.allocation import VIOLATION_EVENT
from otel_dra.model.cpulist import format_cpu_list

LASTING = 15.0
"""Seconds. The kubelet takes up to 10 to move other containers off a new holder's CPUs."""
MAX_INTRUDERS_NAMED = 32

_DRIFT = ""
_REPORTED = "violation_reported"


class Violations:
    def __init__(self) -> None:
        # By holder and then by cause: an intruder's id, or drift. Each cause has to last by itself, so that
        # a run of short ones does not add up to an event.
        self._since: dict[Name, dict[str, float]] = {}

    def advance(self, interval: Interval, placements: Mapping[Name, Placement]) -> None:
        now, earlier, self._since = interval.snapshot.monotonic, self._since, {}
        for name, placement in placements.items():
            if not placement.containers:
                continue
            causes = [*placement.intruders, *([_DRIFT] if placement.assigned != placement.effective else [])]
            if not causes:
                for account in placement.accounts:
                    account.notes.pop(_REPORTED, None)
                continue
            new_holder = all(account.phase == "arrived" for account in placement.accounts)
            known = {} if new_holder else earlier.get(name, {})
            since = self._since[name] = {cause: known.get(cause, now) for cause in causes}
            lasting = {cause for cause, began in since.items() if now - began >= LASTING}
            # The mark is stored with the account, so that an episode outlives a restart of the agent.
            if lasting and not any(_REPORTED in account.notes for account in placement.accounts):
                interval.events.append(_event(interval, placement, lasting, now - min(since.values())))
                for account in placement.accounts:
                    account.notes[_REPORTED] = 1.0


def _event(interval: Interval, placement: Placement, causes: Collection[str], duration: float) -> Event:
    ids = [cause for cause in causes if cause != _DRIFT]
    overlap = frozenset[int]().union(*(placement.intruders[id] for id in ids))
    drift = placement.drift if _DRIFT in causes else frozenset()
    cpus = overlap | drift
    names = sorted(str(interval.directory.user(id, interval.snapshot) or id[:12]) for id in ids)
    named = names[:MAX_INTRUDERS_NAMED]
    assigned, effective = format_cpu_list(placement.assigned), format_cpu_list(placement.effective)

    findings = {}
    if overlap:
        more = f" and {len(names) - len(named)} more" if len(names) > len(named) else ""
        findings["overlap"] = f"{', '.join(named)}{more} may run on {format_cpu_list(overlap)}"
    if drift:
        findings["drift"] = f"its cgroup allows {effective or 'none'}"
    accounts = [account for account in placement.accounts if account.cpus & cpus] or placement.accounts
    return Event(
        VIOLATION_EVENT,
        interval.snapshot.time,
        f"{placement.holder} holds CPUs {assigned}, but {' and '.join(findings.values())}",
        Attributes.shared_by(allocation.info for account in accounts for allocation in account.allocations),
        severity="WARN",
        details={
            "dra.violation.kind": ",".join(findings),
            "dra.violation.cpus": format_cpu_list(cpus),
            "dra.violation.intruders": ",".join(named),
            "dra.violation.intruder_count": len(names),
            "dra.violation.assigned_cpus": assigned,
            "dra.violation.effective_cpus": effective,
            "dra.violation.duration": duration,
        },
    )
