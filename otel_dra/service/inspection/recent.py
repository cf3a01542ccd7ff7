"""The little that is remembered from one cycle to the next for someone who may look later."""

from __future__ import annotations

from collections import deque
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from msgspec import Struct

from otel_dra.allocation.cycle import Cycle
from otel_dra.model import keys
from otel_dra.model.batch import Event, Severity
from otel_dra.model.cpus import CpuReading
from otel_dra.service.agent import Agent

HISTORY = 60
"""Cycles for which each device's utilisation is kept."""
MAX_EVENTS = 50
"""Kept of warnings and errors, and as many again of the rest, so that pod churn buries no XID."""
MAX_BODY = 1000
UNKNOWN = 255


class PastEvent(Struct, frozen=True, kw_only=True):
    time: float
    name: str
    severity: Severity
    body: str
    device: str = ""
    xid: int | None = None
    holders: tuple[str, ...] = ()
    """Each as `namespace/pod/container`."""


class Scene(NamedTuple):
    """A cycle with its recent past. It never changes, so any thread may read it."""

    agent: Agent
    cycle: Cycle
    history: Mapping[str, bytes]
    """By device id: a percentage or `UNKNOWN` for each cycle, oldest first."""
    events: Sequence[PastEvent]
    seconds: float
    """Since the cycle before; 0 in the first."""
    cpus_before: CpuReading | None


class Recent:
    def __init__(self, agent: Agent) -> None:
        self._agent = agent
        self._history: Mapping[str, bytes] = {}
        self._routine: deque[PastEvent] = deque(maxlen=MAX_EVENTS)
        self._notable: deque[PastEvent] = deque(maxlen=MAX_EVENTS)
        self._monotonic: float | None = None
        self._cpus: CpuReading | None = None

    def add(self, cycle: Cycle) -> Scene:
        history = {}
        for device in cycle.inventory.by_id:
            busy = cycle.gpus[device].busy if device in cycle.gpus else None
            percent = UNKNOWN if busy is None else round(min(max(busy, 0), 1) * 100)
            history[device] = self._history.get(device, b"")[1 - HISTORY :] + bytes([percent])
        for event in (*(e for readings in cycle.readings.values() for e in readings.events), *cycle.events):
            (self._routine if event.severity == "INFO" else self._notable).append(_past(event, cycle))
        now = cycle.snapshot.monotonic
        seconds = 0.0 if self._monotonic is None else now - self._monotonic
        scene = Scene(self._agent, cycle, history, (*self._routine, *self._notable), seconds, self._cpus)
        self._history, self._monotonic, self._cpus = history, now, cpu_reading(cycle)
        return scene


def cpu_reading(cycle: Cycle) -> CpuReading | None:
    return next((readings.cpus for readings in cycle.readings.values() if readings.cpus is not None), None)


def _past(event: Event, cycle: Cycle) -> PastEvent:
    device = event.subject.id if event.subject else ""
    named = "/".join(filter(None, map(event.attributes.get, (keys.NAMESPACE, keys.POD, keys.CONTAINER))))
    then = sorted({str(allocation.holder) for allocation in cycle.held_then.get((device, event.time), ())})
    code = str(event.attributes.get(keys.XID_CODE) or event.details.get(keys.XID_CODE, ""))
    return PastEvent(
        time=event.time / 1e9,
        name=event.name,
        severity=event.severity,
        body=event.body[:MAX_BODY],
        device=device,
        xid=int(code) if code.isdecimal() else None,
        holders=(named,) if named else tuple(then),
    )
