"""The agent: its components, and the cycle that runs them."""

from __future__ import annotations

import contextlib
import functools
import logging
import os
import socket
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, Self

from msgspec.structs import replace

from otel_dra.allocation import ledger_format
from otel_dra.allocation.cycle import Cycle
from otel_dra.allocation.ledger import Ledger
from otel_dra.allocation.values import UNRESOLVED
from otel_dra.model import keys
from otel_dra.model.attributes import Attributes
from otel_dra.model.batch import Batch, Event, Signal
from otel_dra.model.catalog import agent as catalog
from otel_dra.model.errors import ConfigError
from otel_dra.model.plugin import Context
from otel_dra.model.readings import Readings
from otel_dra.model.telemetry import Telemetry
from otel_dra.node.api.view import Name
from otel_dra.node.snapshot import Snapshot
from otel_dra.service import registry
from otel_dra.service.config import Config, PipelineSettings
from otel_dra.service.config.defaults import unheeded_protocols
from otel_dra.service.node_reader import Clock, NodeReader
from otel_dra.service.outlet import Outlet, with_node
from otel_dra.service.resource import make_resource
from otel_dra.service.source import Source, describe_failure
from otel_dra.service.storage import UNREAD, Storage

log = logging.getLogger("otel_dra")

CLOSE_TIMEOUT = 3.3
LAST_COMMIT_WAIT = 0.8
"""The seconds of the time to close that the exporters leave to the disk."""
_NAMESPACE_FILE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")


class Agent:
    """Making one only checks the config. Use it in a `with` block, or call `start` and `close`."""

    def __init__(self, config: Config, clock: Clock = time) -> None:
        self.config = config
        self.telemetry = Telemetry(clock.time_ns)
        self.last: Cycle | None = None
        self._clock = clock
        self._storage = Storage(config.service.storage.directory, self.telemetry)
        node_name = config.node.node_name
        self._context = functools.partial(
            Context,
            node_name=node_name,
            host_root=Path(config.node.host_root),
            interval=config.service.interval,
            resource=make_resource(node_name, config.service.resource),
            telemetry=self.telemetry,
            store=self._storage,
        )
        self.receivers, self.processors, self.exporters = (self._build(role) for role in registry.ROLES)
        self._node_attribute = Attributes.of({keys.NODE: node_name})
        self._outlets = {name: Outlet(name, one, self.telemetry) for name, one in self.exporters.items()}
        self._kinds = {name: frozenset(getattr(one, "kinds", ())) for name, one in self.receivers.items()}
        self._ledger = Ledger(
            frozenset().union(*self._kinds.values()), config.service.ledger.idle_threshold, _own_pod()
        )
        self._writer = ledger_format.LedgerWriter() if self._storage.durable else None
        self._node: NodeReader | None = None
        self._sources: dict[str, Source[Readings]] = {}
        self._late_events: dict[str, list[Event]] = {}
        self._started: list[Any] = []
        self._booking = threading.Lock()
        listed = {name: pipeline.exporters for name, pipeline in config.service.pipelines.items()}
        for warning in unheeded_protocols(listed, os.environ):
            self.telemetry.warn(warning, f"{config.origin}: {warning}")

    def start(self) -> Self:
        self._storage.open()
        self._restore_ledger()
        try:
            for component in self._components():
                getattr(component, "start", lambda: None)()
                self._started.append(component)
        except BaseException:
            self.close()
            raise
        for outlet in self._outlets.values():
            outlet.start()
        self._node = NodeReader(self.config.node, self.telemetry, self._clock)
        for name, receiver in self.receivers.items():
            if not getattr(receiver, "after_ledger", False):
                self._sources[name] = Source(name, self.telemetry, functools.partial(self._keep_events, name))
        return self

    def cycle(self, timeout: float | None = None) -> Cycle:
        began = time.monotonic()
        cycle = self.process(*self.collect(timeout))
        self.telemetry.gauge(catalog.CYCLE_DURATION, round(time.monotonic() - began, 6))
        return cycle

    def collect(self, timeout: float | None = None) -> tuple[Snapshot, dict[str, Readings]]:
        """All of a cycle's input. Nothing after this reads the node."""
        assert self._node is not None, "the agent has not been started"
        snapshot = self._node.read(timeout or self.config.service.timeout)
        for name, source in self._sources.items():
            source.begin(functools.partial(self.receivers[name].read, snapshot))
        readings = {
            name: source.finish(snapshot.deadline) or Readings() for name, source in self._sources.items()
        }
        while self._late_events:
            name, events = self._late_events.popitem()
            readings[name] = replace(readings[name], events=[*events, *readings[name].events])
        return snapshot, readings

    def process(self, snapshot: Snapshot, readings: Mapping[str, Readings]) -> Cycle:
        with self._booking:
            cycle = self._ledger.advance(snapshot, readings)
            self.telemetry.count(catalog.CYCLES)
            for reason in UNRESOLVED:
                self.telemetry.gauge(
                    catalog.UNRESOLVED_ALLOCATIONS, cycle.resolution.unresolved[reason], reason=reason
                )
            own = {name: self._read_last(name, snapshot) for name in self.receivers if name not in readings}
            cycle = self.last = replace(cycle, readings={**readings, **own})

            batches: dict[tuple[Outlet, Signal], list[Batch]] = {}
            for name, pipeline in self.config.service.pipelines.items():
                if batch := self._run_pipeline(name, pipeline, cycle):
                    for exporter in pipeline.exporters:
                        batches.setdefault((self._outlets[exporter], batch.signal), []).append(batch)
            # Nothing may be seen outside before it is committed, or a counter could fall after a crash.
            self._send(batches, queued=True)
            for key, record in self._writer.records(self._ledger).items() if self._writer else ():
                self._storage.save(key, record)
            self._storage.commit()
            self._send(batches, queued=False)
        return cycle

    def flush(self, timeout: float = 60.0) -> None:
        """Waits until the exporters without a queue of their own have taken the last cycle."""
        deadline = time.monotonic() + timeout
        for outlet in self._outlets.values():
            outlet.flush(deadline)

    def tell(self, method: str) -> None:
        """Calls `reload`, `release` or `resume` on each component that has it."""
        for component in self._started:
            _attempt(getattr(component, method, lambda: None))

    def close(self, timeout: float = CLOSE_TIMEOUT) -> None:
        end = time.monotonic() + timeout
        deadline = end - min(LAST_COMMIT_WAIT, timeout / 2)
        # The lock is never released: a cycle that is still reading must not book after the last commit.
        between_cycles = self._booking.acquire(timeout=timeout / 3)
        outlets = {id(self.exporters[name]): outlet for name, outlet in self._outlets.items()}

        def close_one(component: Any) -> None:
            if outlet := outlets.get(id(component)):
                outlet.close(deadline)
            getattr(component, "close", lambda deadline: None)(deadline)

        # All at once, so that a dead endpoint takes no time from the others.
        calls: list[Callable[[], None]] = [
            functools.partial(close_one, component) for component in self._started
        ]
        calls += [part.close for part in (self._node, *self._sources.values()) if part]
        threads = [threading.Thread(target=_attempt, args=(call,), daemon=True) for call in calls]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join(max(min(deadline + 0.2, end) - time.monotonic(), 0))
        self._started = []
        if between_cycles:
            self._storage.commit(wait=False)
        self._storage.close(end)

    __enter__ = start

    def __exit__(self, *_: object) -> None:
        self.close()

    def _build(self, role: registry.Role) -> dict[str, Any]:
        components = {}
        for name in self.config.used(role):
            try:
                components[name] = registry.load(role, name)(
                    self.config.components[role][name], self._context(name)
                )
            except ConfigError as error:
                problem = str(error).removeprefix(f"{role}.").removeprefix(f"{name}: ")
                raise ConfigError(f"{self.config.origin}: {role}.{name}: {problem}") from None
        return components

    def _components(self) -> Iterator[Any]:
        for by_name in (self.receivers, self.processors, self.exporters):
            yield from by_name.values()

    def _restore_ledger(self) -> None:
        layout, figures = self._storage.load(ledger_format.LAYOUT), self._storage.load(ledger_format.FIGURES)
        if layout is None and figures is None:
            return
        try:
            ledger_format.restore(self._ledger, layout or b"", figures or b"")
        except ledger_format.UnreadableLedger as error:
            log.warning(
                "the ledger in %s is set aside there, as %s; totals start again from 0",
                self.config.service.storage.directory,
                error,
            )
            self._storage.save(UNREAD + ledger_format.LAYOUT, layout or b"")
            self._storage.save(UNREAD + ledger_format.FIGURES, figures or b"")

    def _keep_events(self, receiver: str, late: Readings) -> None:
        self._late_events.setdefault(receiver, []).extend(late.events)

    def _read_last(self, name: str, snapshot: Snapshot) -> Readings:
        receiver = self.receivers[name]
        if not getattr(receiver, "after_ledger", False):
            return Readings()
        try:
            readings: Readings = receiver.read(snapshot)
        except Exception as error:
            self.telemetry.warn(name, f"{name}: {describe_failure(error)}")
            return Readings()
        return readings

    def _run_pipeline(self, name: str, pipeline: PipelineSettings, cycle: Cycle) -> Batch | None:
        readings = [cycle.readings[receiver] for receiver in pipeline.receivers]
        kinds = frozenset().union(*(self._kinds[receiver] for receiver in pipeline.receivers))
        if name.startswith("metrics"):
            batch = Batch(
                "metrics", cycle.snapshot.time, [p for r in readings for p in r.points], kinds=kinds
            )
        else:
            batch = Batch(
                "logs", cycle.snapshot.time, events=[e for r in readings for e in r.events], kinds=kinds
            )
        for processor in pipeline.processors:
            try:
                batch = self.processors[processor].process(batch, cycle)
            except Exception as error:
                self.telemetry.discard(processor, "failed", len(batch.points) + len(batch.events))
                self.telemetry.warn(
                    processor, f"pipeline {name} lost a batch in {processor}: {describe_failure(error)}"
                )
                return None
        return with_node(batch, self._node_attribute)

    @staticmethod
    def _send(batches: Mapping[tuple[Outlet, Signal], list[Batch]], *, queued: bool) -> None:
        for (outlet, _), some in batches.items():
            if outlet.queued == queued:
                outlet.send(some)


def _attempt(call: Callable[[], None]) -> None:
    try:
        call()
    except Exception as error:
        log.warning("%s", describe_failure(error))


def _own_pod() -> Name | None:
    namespace = os.environ.get("POD_NAMESPACE", "")
    with contextlib.suppress(OSError):
        namespace = namespace or _NAMESPACE_FILE.read_text().strip()
    return (namespace, os.environ.get("POD_NAME") or socket.gethostname()) if namespace else None
