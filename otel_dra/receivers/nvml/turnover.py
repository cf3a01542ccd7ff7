"""What a snapshot's edges add to a reading of the GPUs, for pods that came or went since the last one."""

from __future__ import annotations

from collections.abc import Mapping

from msgspec import Struct

from otel_dra.model.readings import Sample
from otel_dra.node.edges import Edges
from otel_dra.node.snapshot import Snapshot
from otel_dra.receivers.nvml import wire

_LONGEST_LAG = 5_000_000
"""Microseconds from a snapshot to the reading that follows it."""


class Turnover(Struct, frozen=True):
    has_edge: bool = False
    containers: Mapping[int, str] = {}
    """By PID, where just one of the containers that ran in that time had it."""
    watched: bool = True


def turnover_since(last_reading: float, edges: Edges | None) -> Turnover:
    if edges is None:
        return Turnover()
    has_edge = False
    by_pid: dict[int, set[str]] = {}
    for span in edges.spans.values():
        times = [span.began, span.ended]
        for container, run in span.runs.items():
            times += [run.began, run.ended]
            if run.ended is None or run.ended > last_reading:
                for pid in run.pids:
                    by_pid.setdefault(pid, set()).add(container)
        has_edge = has_edge or any(time is not None and time > last_reading for time in times)
    containers = {pid: min(ids) for pid, ids in by_pid.items() if len(ids) == 1}
    return Turnover(has_edge, containers, edges.watched)


def samples_of(use: wire.Use, snapshot: Snapshot) -> tuple[Sample, ...]:
    """Moves the samples from the library's clock to the snapshot's."""
    at_snapshot = snapshot.time // 1000
    # The library has the wall clock, so it reads a little more than the snapshot, unless that was just set.
    if use.time and not 0 <= use.time - at_snapshot <= _LONGEST_LAG:
        at_snapshot = use.time
    origin = snapshot.monotonic
    return tuple(
        Sample(origin + (began - at_snapshot) / 1e6, origin + (ended - at_snapshot) / 1e6, percent / 100)
        for began, ended, percent in use.samples
    )
