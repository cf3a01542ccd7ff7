"""A cycle's input as JSON can hold it. Captures store it by field name, so fields may only be added."""

from __future__ import annotations

import functools
import math
from collections.abc import Hashable, Mapping, Sequence
from typing import Generic, TypeVar

from msgspec import Struct
from msgspec.structs import asdict, replace

from otel_dra.model import catalog
from otel_dra.model.attributes import Attributes, Items
from otel_dra.model.batch import Event, Histogram, Point, Severity
from otel_dra.model.cpus import CpuReading
from otel_dra.model.metric import Instrument, Metric, PrometheusType
from otel_dra.model.readings import GpuReading, Process, Readings, Sample
from otel_dra.model.subjects import Device
from otel_dra.node.api.view import ApiView, Claim, Name, Pod, Pool
from otel_dra.node.edges import Edges, Sighting, Span
from otel_dra.node.snapshot import Snapshot
from otel_dra.service.config import LedgerSettings
from otel_dra.service.inspection.recent import Scene

H = TypeVar("H", bound=Hashable)


class RecordedApi(Struct, frozen=True, kw_only=True):
    """JSON has no pairs as keys."""

    pods: Sequence[tuple[Name, Pod]] = ()
    claims: Sequence[tuple[Name, Claim]] = ()
    pools: Sequence[tuple[tuple[str, str], Pool]] = ()
    pods_live: bool = False
    awaited: Sequence[Name] = ()
    pods_awaited: bool = False

    @staticmethod
    def of(api: ApiView) -> RecordedApi:
        pairs = {name: [*getattr(api, name).items()] for name in _BY_PAIR}
        return RecordedApi(**{**asdict(api), **pairs, "awaited": sorted(api.awaited)})

    def restore(self) -> ApiView:
        mappings = {name: dict(getattr(self, name)) for name in _BY_PAIR}
        return ApiView(**{**asdict(self), **mappings, "awaited": frozenset(self.awaited)})


_BY_PAIR = ("pods", "claims", "pools")


class RecordedSighting(Sighting, frozen=True, kw_only=True):
    api: RecordedApi | None = None  # type: ignore[assignment]


class RecordedSpan(Span, frozen=True, kw_only=True, omit_defaults=True):
    sighting: RecordedSighting | None = None

    @staticmethod
    def of(span: Span) -> RecordedSpan:
        seen = span.sighting
        sighting = seen and RecordedSighting(**{**asdict(seen), "api": seen.api and RecordedApi.of(seen.api)})
        return RecordedSpan(**{**asdict(span), "sighting": sighting})

    def restore(self) -> Span:
        seen = self.sighting
        sighting = seen and Sighting(**{**asdict(seen), "api": seen.api and seen.api.restore()})
        return Span(**{**asdict(self), "sighting": sighting})


class RecordedEdges(Edges, frozen=True, kw_only=True):
    spans: Mapping[str, RecordedSpan] = {}

    @staticmethod
    def of(edges: Edges) -> RecordedEdges:
        spans = {uid: RecordedSpan.of(span) for uid, span in edges.spans.items()}
        return RecordedEdges(**{**asdict(edges), "spans": spans})

    def restore(self) -> Edges:
        return Edges(**{**asdict(self), "spans": {uid: span.restore() for uid, span in self.spans.items()}})


class RecordedSnapshot(Snapshot, frozen=True, kw_only=True):
    api: RecordedApi | None = None  # type: ignore[assignment]
    edges: RecordedEdges | None = None

    @staticmethod
    def of(snapshot: Snapshot) -> RecordedSnapshot:
        api = snapshot.api and RecordedApi.of(snapshot.api)
        edges = snapshot.edges and RecordedEdges.of(snapshot.edges)
        return RecordedSnapshot(**{**asdict(snapshot), "api": api, "edges": edges, "deadline": 0.0})

    def restore(self) -> Snapshot:
        api, edges = self.api and self.api.restore(), self.edges and self.edges.restore()
        return Snapshot(**{**asdict(self), "api": api, "edges": edges})


class RecordedMetric(Struct, frozen=True, omit_defaults=True):
    name: str
    instrument: Instrument
    unit: str = ""
    description: str = ""
    bare: bool = False
    verbatim: PrometheusType | None = None
    node_attribute: bool = True


class RecordedPoint(Struct, frozen=True, array_like=True, omit_defaults=True):
    """`metric`, `attributes` and `subject` are places in the recording's lists, here and below."""

    metric: int
    value: int | float | Histogram | None
    """None for what is not finite."""
    attributes: int
    subject: int | None = None
    start: int = 0
    time: int = 0
    held_at: int = 0


class RecordedEvent(Struct, frozen=True):
    name: str
    time: int
    body: str
    attributes: int
    subject: int | None
    severity: Severity
    details: Mapping[str, str | int | float | bool]


class RecordedGpu(Struct, frozen=True, omit_defaults=True):
    subject: int
    busy: float | None = None
    energy: float | None = None
    memory_used: int | None = None
    processes: Sequence[Process] | None = None
    fields: Mapping[str, int | float | str] = {}
    instances_listed: bool = True
    samples: Sequence[Sample] = ()


_OF_GPU = RecordedGpu.__struct_fields__[1:]


class RecordedReadings(Struct, frozen=True, kw_only=True):
    """Whether it came with a problem is in `Recording.sources`."""

    kinds: Sequence[str] = ()
    points: Sequence[RecordedPoint] = ()
    events: Sequence[RecordedEvent] = ()
    gpus: Sequence[RecordedGpu] | None = None
    relayed_gpus: Sequence[RecordedGpu] = ()
    cpus: CpuReading | None = None


class Recording(Struct, frozen=True, kw_only=True):
    node: str
    interval: float
    idle_threshold: float
    own_pod: Name | None = None
    sources: Mapping[str, bool] = {}
    """Whether each worked. A failure's words are left out, as they may quote a URL or a reply."""
    snapshot: RecordedSnapshot
    devices: Sequence[Device] = ()
    metrics: Sequence[RecordedMetric] = ()
    attributes: Sequence[Items] = ()
    readings: Mapping[str, RecordedReadings] = {}

    def __post_init__(self) -> None:
        """Raises `ValueError` for what a replay could not use."""
        times = (self.snapshot.time, *(event.time for r in self.readings.values() for event in r.events))
        if not all(0 <= time < 2**63 for time in times):
            raise ValueError("a time is out of range")
        LedgerSettings(idle_threshold=self.idle_threshold)

    def restore(self) -> tuple[Snapshot, dict[str, Readings]]:
        """As `Agent.collect` gave it. Raises `IndexError` where a place is not in its list."""
        metrics = [_metric(metric) for metric in self.metrics]
        sets = [Attributes.ordered(items) for items in self.attributes]

        def subject(place: int | None) -> Device | None:
            return None if place is None else self.devices[place]

        def point(p: RecordedPoint) -> Point:
            value = math.nan if p.value is None else p.value
            return Point(
                metrics[p.metric], value, sets[p.attributes], subject(p.subject), p.start, p.time, p.held_at
            )

        def event(e: RecordedEvent) -> Event:
            return Event(
                e.name, e.time, e.body, sets[e.attributes], subject(e.subject), e.severity, e.details
            )

        def gpu(g: RecordedGpu) -> GpuReading:
            return GpuReading(self.devices[g.subject], **{name: getattr(g, name) for name in _OF_GPU})

        return self.snapshot.restore(), {
            name: Readings(
                [*map(point, r.points)],
                [*map(event, r.events)],
                None if r.gpus is None else [*map(gpu, r.gpus)],
                [*map(gpu, r.relayed_gpus)],
                r.cpus,
            )
            for name, r in self.readings.items()
        }


class _Places(dict[H, int], Generic[H]):
    def __missing__(self, item: H) -> int:
        return self.setdefault(item, len(self))


def record(scene: Scene) -> Recording:
    agent, cycle = scene.agent, scene.cycle
    devices, metrics, sets = _Places[Device](), _Places[Metric](), _Places[Attributes]()

    def subject(device: Device | None) -> int | None:
        return None if device is None else devices[device]

    def point(p: Point) -> RecordedPoint:
        return RecordedPoint(
            metrics[p.metric], p.value, sets[p.attributes], subject(p.subject), p.start, p.time, p.held_at
        )

    def event(e: Event) -> RecordedEvent:
        return RecordedEvent(
            e.name, e.time, e.body, sets[e.attributes], subject(e.subject), e.severity, e.details
        )

    def gpu(g: GpuReading) -> RecordedGpu:
        return RecordedGpu(devices[g.device], **{name: getattr(g, name) for name in _OF_GPU})

    readings = {
        name: RecordedReadings(
            kinds=tuple(agent.inputs.receivers[name].kinds),
            points=[*map(point, r.points)],
            events=[*map(event, r.events)],
            gpus=None if r.gpus is None else [*map(gpu, r.gpus)],
            relayed_gpus=[*map(gpu, r.relayed_gpus)],
            cpus=r.cpus,
        )
        for name, r in cycle.readings.items()
        if not agent.inputs.receivers[name].after_ledger
    }
    own = (a.holder.name[:2] for a in cycle.resolution.allocations if a.status == "own_pod")
    return Recording(
        node=agent.config.node.node_name,
        interval=float(agent.config.service.interval),
        idle_threshold=agent.config.service.ledger.idle_threshold,
        own_pod=next(own, None),
        sources={name: state.problem is None for name, state in dict(agent.telemetry.sources).items()},
        snapshot=RecordedSnapshot.of(cycle.snapshot),
        devices=[*devices],
        metrics=[_recorded(metric) for metric in metrics],
        attributes=[one.items for one in sets],
        readings=readings,
    )


def _recorded(metric: Metric) -> RecordedMetric:
    return RecordedMetric(*(getattr(metric, field) for field in RecordedMetric.__struct_fields__))


@functools.cache
def _catalogue() -> dict[RecordedMetric, Metric]:
    return {replace(_recorded(metric), description=""): metric for metric in catalog.metrics()}


@functools.lru_cache(maxsize=4096)
def _metric(recorded: RecordedMetric) -> Metric:
    """A metric goes by its identity, so each must come back as one object, best the catalogue's."""
    return _catalogue().get(replace(recorded, description="")) or Metric(**asdict(recorded))
