"""What a receiver must do."""

from __future__ import annotations

from typing import Protocol

from otel_dra.model.plugin import Component
from otel_dra.model.readings import Readings
from otel_dra.node.snapshot import Snapshot


class Receiver(Component, Protocol):
    """Reads subjects once per cycle.

    `read` runs on a thread of the receiver's own and reports a failure by raising, best `SourceError`.
    The service sets `otel_dra.source.up`, logs once, and stops waiting at `snapshot.deadline`; of a late
    result it keeps only the events. A receiver whose readings feed the ledger says what it watches, as
    in `kinds = ("gpu",)`. One that sets `after_ledger = True` is read last, on the cycle's thread.
    """

    def read(self, snapshot: Snapshot) -> Readings: ...
