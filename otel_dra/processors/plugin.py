"""What a processor must do."""

from __future__ import annotations

from typing import Protocol

from otel_dra.allocation.cycle import Cycle
from otel_dra.model.batch import Batch
from otel_dra.model.plugin import Component


class Processor(Component, Protocol):
    """Turns one batch into another. It runs on the cycle's thread, so it must not block.

    One instance serves every pipeline that lists it, of either signal. If it raises, that pipeline
    loses the cycle's batch, and the others go on.
    """

    def process(self, batch: Batch, cycle: Cycle) -> Batch: ...
