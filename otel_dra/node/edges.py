"""What was seen of pods between two snapshots. Times are by the clock of `Snapshot.monotonic`."""

from __future__ import annotations

from collections.abc import Mapping

from msgspec import Struct

from otel_dra.node.api.view import ApiView
from otel_dra.node.containers import Containers
from otel_dra.node.podresources import PodResources

PATIENCE = 60.0
"""Seconds for which a pod may take to start a container, or stay empty, before that means nothing."""


class Run(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """One run of a container that has a log link."""

    began: float | None = None
    """When its link was made. Like every time here, None where that was not seen."""
    ended: float | None = None
    """When its cgroup went."""
    pids: tuple[int, ...] = ()
    """The host's, of the processes that it had just after it began."""
    cpus: frozenset[int] | None = None
    """What its cgroup allowed then. Like the next, it is read only for a pod that has exclusive CPUs."""
    cpu_seconds: float | None = None
    """All that it used, once it has ended."""


class Sighting(Struct, frozen=True, kw_only=True):
    """A snapshot's parts just after a pod started a container, cut down to what is about that pod.

    `kubelet` also has any other pod that named one of its claims' devices then.
    """

    kubelet: PodResources
    containers: Containers
    api: ApiView | None = None
    mig_instances: Mapping[str, tuple[int, int, int]] = {}


class Span(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """One pod's time on the node, in which no one else can have its devices."""

    began: float | None = None
    """When its cgroup was made."""
    ended: float | None = None
    """When the last cgroup inside it went. Until it is `gone` another may come, and this is None again."""
    gone: bool = False
    """Its own cgroup has gone."""
    runs: Mapping[str, Run] = {}
    """By container id."""
    sighting: Sighting | None = None
    """The latest, if the pod holds anything and no earlier snapshot has carried it."""


class Edges(Struct, frozen=True, kw_only=True):
    spans: Mapping[str, Span] = {}
    """By UID, of each pod that had an edge since the last snapshot or in the last `PATIENCE` seconds."""
    watched: bool = True
    """False where the agent itself stood still for a good part of the time since the last snapshot."""
