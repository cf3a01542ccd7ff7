"""The `prometheus_simple` receiver: relays another program's page."""

from __future__ import annotations

import fnmatch
import functools
import re
from collections.abc import Iterator
from typing import NamedTuple

from otel_dra.model.attributes import MAX_VALUE_LENGTH, Attributes
from otel_dra.model.batch import Histogram, Point
from otel_dra.model.errors import ConfigError, SourceError
from otel_dra.model.metric import Instrument, Metric, PrometheusType
from otel_dra.model.plugin import Context
from otel_dra.model.readings import GpuReading, Readings
from otel_dra.model.settings import ByteSize, Duration, Secret, Settings
from otel_dra.model.subjects import Device
from otel_dra.net.exposition import Family, Labels, Page
from otel_dra.net.scrape import MAX_PAGE_BYTES, ClientTls, Scraper
from otel_dra.node.snapshot import Snapshot

ENGINE_ACTIVITY = (
    "DCGM_FI_PROF_GR_ENGINE_ACTIVE",
    "DCGM_FI_PROF_GR_ENGINE_UTIL_RATIO",
    "dcgm_fi_prof_gr_engine_active",
)
MAX_ACTIVITY_AGE = 120 * 10**9
"""Nanoseconds after which a timestamped engine activity no longer feeds the ledger."""

# What dcgm-exporter says of a holder. The agent knows better, and one copy per pod would count twice.
_HOLDER_LABEL = re.compile(r"(pod_)?namespace|(pod|container)(_name)?|pod_uid|vgpu|hpc_job|dra_\w+")
_SERIES_LABELS = frozenset(
    {"le", "quantile", "xid", "err_code", "err_msg", "clock_event", "window_size_in_ms", "nvlink"}
    | {"health_watch", "health_error_code", "peer_gpu", "link_status"}
    | {"health_error_severity", "health_error_category"}
)
_DEVICE_LABEL = re.compile(r"gpu|UUID|uuid|pci_bus_id|device|modelName|GPU_I_\w+|[Hh]ostname|DCGM_FI_\w+")
# Prometheus would turn these into the agent's own attributes, or refuse the page.
_RESERVED_LABEL = re.compile(r"__.*|k8s_node_name")
_IDENTITY_LABEL = re.compile(r"(k8s|hw|nvidia)_\w+")


class PrometheusSimpleSettings(Settings, frozen=True):
    endpoint: str = "127.0.0.1:9400"
    """`host:port`, or a whole URL."""
    metrics_path: str = "/metrics"
    include: tuple[str, ...] = ()
    """Family names, in which `*` and `?` are wildcards. Empty: all."""
    exclude: tuple[str, ...] = ()
    bearer_token: Secret | None = None
    bearer_token_file: str | None = None
    tls: ClientTls | None = None
    timeout: Duration = Duration(5)
    max_bytes: ByteSize = ByteSize(MAX_PAGE_BYTES)
    honor_timestamps: bool = True

    def __post_init__(self) -> None:
        if self.timeout <= 0 or self.max_bytes <= 0:
            raise ValueError("timeout and max_bytes must be above 0")
        if not self.metrics_path.startswith("/"):
            raise ValueError('metrics_path must begin with "/"')

    @property
    def url(self) -> str:
        scheme = "" if "://" in self.endpoint else "https://" if self.tls else "http://"
        has_path = "/" in self.endpoint.rpartition("://")[2]
        return scheme + self.endpoint + ("" if has_path else self.metrics_path)


class _Series(NamedTuple):
    attributes: Attributes
    device: Device | None
    is_copy: bool
    """Whether it is one pod's copy of a device's series."""
    identity: frozenset[tuple[str, str]]
    """The labels that are kept and those of its holder, in any order."""


class PrometheusSimpleReceiver:
    """Relays a Prometheus endpoint; series with a GPU's UUID become points about that device."""

    Config = PrometheusSimpleSettings

    def __init__(self, config: PrometheusSimpleSettings, context: Context) -> None:
        self._config, self._context = config, context
        try:
            self._scraper = Scraper(
                config.url,
                timeout=config.timeout,
                max_bytes=config.max_bytes,
                bearer_token=config.bearer_token or "",
                bearer_token_file=config.bearer_token_file or "",
                tls=config.tls,
            )
        except ValueError as error:
            raise ConfigError(f"receivers.{context.id}: {error}") from None
        self._wanted = functools.lru_cache(maxsize=4096)(self._is_wanted)
        # Only what the last page had is kept, so that a churning page leaks nothing.
        self._metrics: dict[tuple[str, PrometheusType, Instrument], Metric] = {}
        self._series: dict[Labels, _Series] = {}

    def read(self, snapshot: Snapshot) -> Readings:
        page = self._scraper.scrape(snapshot.deadline or None, self._wanted)
        points = self._points(page)
        if page.broken:
            source = self._context.id
            self._context.telemetry.discard(source, "malformed", page.broken)
            message = f"{self._scraper.url} has lines that cannot be read, first {page.problem}"
            if not points:
                raise SourceError(f"{message}; check that it is a Prometheus page")
            self._context.telemetry.warn(f"{source} malformed", f"{source}: {message}; the rest is relayed")
        return Readings(points=points, relayed_gpus=self._gpus(points, snapshot.time))

    def _is_wanted(self, name: str) -> bool:
        include, exclude = self._config.include or ("*",), self._config.exclude
        matches = functools.partial(fnmatch.fnmatchcase, name)
        return any(map(matches, include)) and not any(map(matches, exclude))

    def _points(self, page: Page) -> list[Point]:
        metrics, self._metrics = self._metrics, {}
        series, self._series = self._series, {}
        points: dict[tuple[Metric, Attributes], Point] = {}
        for family in page.families.values():
            seen: set[tuple[str, frozenset[tuple[str, str]]]] = set()
            for name, labels, value, time in _values(page, family):
                known = self._series.get(labels) or series.get(labels) or _identify(labels)
                attributes, device, is_copy, identity = self._series[labels] = known
                if (name, identity) in seen:
                    page.reject(f"a series of {name} that is there twice, or differs only in a pod's labels")
                    continue
                seen.add((name, identity))
                kind = name, family.type, _instrument(family, name)
                metric = self._metrics.get(kind) or metrics.get(kind)
                if metric is None:
                    metric = Metric(name, kind[2], "", family.help[:MAX_VALUE_LENGTH], verbatim=family.type)
                self._metrics[kind] = metric
                # Beside its per-pod shares, dcgm-exporter keeps a row with no pod for the whole device.
                if not is_copy or (metric, attributes) not in points:
                    time = time if self._config.honor_timestamps else 0
                    points[metric, attributes] = Point(metric, value, attributes, device, time=time)
        return list(points.values())

    def _gpus(self, points: list[Point], now: int) -> list[GpuReading]:
        """A reading for each device on the page, busy as its engine activity says."""
        readings: dict[str, GpuReading] = {}
        for point in points:
            device, busy = point.subject, point.value
            if device is None:
                continue
            if device.id not in readings:
                readings[device.id] = GpuReading(device)
            if point.metric.name not in ENGINE_ACTIVITY or isinstance(busy, Histogram):
                continue
            if not 0 <= busy <= 1:
                self._context.telemetry.discard(self._context.id, "impossible")
            elif point.time and now - point.time > MAX_ACTIVITY_AGE:
                self._context.telemetry.discard(self._context.id, "stale")
            else:
                readings[device.id] = GpuReading(device, busy)
        return list(readings.values())


def _values(page: Page, family: Family) -> Iterator[tuple[str, Labels, float | Histogram, int]]:
    # dcgm-exporter types a plain series `histogram` if its counters file says so.
    if _instrument(family, family.name) == "histogram":
        return ((family.name, h.labels, h.value, h.time) for h in page.histograms(family.name))
    return ((sample.name, sample.labels, sample.value, sample.time) for sample in family.samples)


def _instrument(family: Family, name: str) -> Instrument:
    """On OTLP a counter gains `_total` at the other end, so only one that has it already can be a sum."""
    if family.type == "histogram" and family.samples[0].name != family.name:
        return "histogram"
    return "counter" if family.type == "counter" and name.endswith("_total") else "gauge"


def _identify(labels: Labels) -> _Series:
    values = {name: value[:MAX_VALUE_LENGTH] for name, value in labels if value}
    device = _device(values)
    holder = [pair for pair in values.items() if device and _HOLDER_LABEL.fullmatch(pair[0])]
    if holder and any(name.upper().startswith("DCGM_") or name == "modelName" for name in values):
        # Pod labels have no prefix, so they can be told only by what they are not.
        values = {n: v for n, v in values.items() if n in _SERIES_LABELS or _DEVICE_LABEL.fullmatch(n)}
    elif device:
        values = {name: value for name, value in values.items() if not _HOLDER_LABEL.fullmatch(name)}
    pairs = [
        (
            f"exported_{n}"
            if _RESERVED_LABEL.fullmatch(n) or (device and _IDENTITY_LABEL.fullmatch(n))
            else n,
            v,
        )
        for n, v in values.items()
    ]
    attributes = Attributes.ordered(dict(pairs).items())
    return _Series(attributes, device, bool(holder), frozenset((*attributes.items, *holder)))


def _device(labels: dict[str, str]) -> Device | None:
    uuid = labels.get("UUID") or labels.get("uuid", "")
    if not uuid.startswith("GPU-"):
        return None
    instance, profile = _number(labels.get("GPU_I_ID", "")), labels.get("GPU_I_PROFILE", "")
    return Device(
        id=uuid if instance is None else f"{uuid}/gi{instance}",
        model=labels.get("modelName", ""),
        index=_number(labels.get("gpu", "")) or 0,
        pci_address=labels.get("pci_bus_id", ""),
        parent="" if instance is None else uuid,
        gpu_instance=instance,
        profile=profile,
        slices=_number(profile.partition("g")[0]) or 0,
    )


def _number(text: str) -> int | None:
    return int(text) if re.fullmatch(r"[0-9]{1,9}", text) else None
