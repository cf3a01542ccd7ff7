"""What every component is given, and what an exporter must do.

The other two protocols stand beside what they read: `otel_dra.receivers.plugin` and
`otel_dra.processors.plugin`.
"""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

from otel_dra.model.attributes import Attributes
from otel_dra.model.batch import Batch
from otel_dra.model.settings import Settings
from otel_dra.model.store import Store
from otel_dra.model.telemetry import Telemetry


@dataclass(frozen=True)
class Context:
    id: str
    """The component's id in the config, such as `otlp_grpc/backup`."""
    node_name: str
    host_root: Path
    interval: float
    resource: Attributes
    telemetry: Telemetry
    store: Store


class Component(Protocol):
    """A class that an entry point names. The first line of its docstring describes it in `components`.

    The constructor only checks and raises `ConfigError`, because `validate` calls it too. A component
    may have `start()`, where it opens sockets and starts threads and may raise `StartError`, and
    `close(deadline)`, which must return by that `time.monotonic()`. docs/plugins.md lists all that is
    optional.
    """

    @property
    def Config(self) -> type[Settings]:
        """A class in the class, or one assigned there. Only a property lets it be any subclass."""

    def __init__(self, config: Any, context: Context) -> None: ...


class Exporter(Component, Protocol):
    """Delivers batches.

    `export` runs on a thread of the exporter's own, after the cycle is committed, so it may block, and
    it reports a failure by raising. An exporter that sets `queued = True` is instead called on the
    cycle's thread before the commit: it only encodes and queues, and reports on its deliveries itself.
    One that cannot take both signals says so, as in `signals = ("metrics",)`. One that sets
    `concurrent_signals = True` gets a thread for each signal.
    """

    def export(self, batch: Batch) -> None: ...
