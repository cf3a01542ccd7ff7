"""The moments between two snapshots at which pods were seen to come and go."""

from __future__ import annotations

from msgspec import Struct


class Edge(Struct, frozen=True):
    pod_uid: str
    monotonic: float
    """By the clock of `Snapshot.monotonic`."""
    arrives: bool
    """Otherwise the pod leaves."""
