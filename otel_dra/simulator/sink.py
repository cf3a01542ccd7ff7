"""An OTLP receiver on loopback that keeps what arrives as plain values."""

from __future__ import annotations

import gzip
import threading
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, Self

import grpc
from google.protobuf.message import DecodeError
from msgspec import Struct
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest
from opentelemetry.proto.common.v1.common_pb2 import AnyValue, KeyValue
from opentelemetry.proto.metrics.v1 import metrics_pb2

from otel_dra.model.batch import Histogram, Signal

MAX_REQUEST_BYTES = 4 * 2**20  # As a Collector's gRPC receiver.
MAX_SERIES = 200_000

SERVICES: dict[Signal, str] = {
    "metrics": "opentelemetry.proto.collector.metrics.v1.MetricsService",
    "logs": "opentelemetry.proto.collector.logs.v1.LogsService",
}
_TEMPORALITIES = {1: "delta", 2: "cumulative"}


class ReceivedPoint(Struct, frozen=True):
    name: str
    attributes: dict[str, Any]
    resource: dict[str, Any]
    value: float | Histogram | None
    """None in a staleness mark."""
    start: int
    time: int
    flags: int
    instrument: str
    """`gauge`, `counter`, `updowncounter` or `histogram`."""
    temporality: str
    """`cumulative`, `delta`, or empty for a gauge."""
    unit: str
    description: str

    @property
    def stale(self) -> bool:
        return bool(self.flags & metrics_pb2.DATA_POINT_FLAGS_NO_RECORDED_VALUE_MASK)


class ReceivedEvent(Struct, frozen=True):
    name: str
    attributes: dict[str, Any]
    resource: dict[str, Any]
    body: Any
    severity: str
    time: int


class Sink:
    """Listens for gRPC and HTTP from `start()`, or within `with`. Port 0 is any free one.

    It keeps the last `history` points and events, and each live series. With `decode=False` it only counts.
    """

    def __init__(
        self, grpc_port: int = 0, http_port: int = 0, *, history: int = 50_000, decode: bool = True
    ) -> None:
        self.grpc_port, self.http_port = grpc_port, http_port
        self.requests = 0
        self.received_bytes = 0
        self._decode = decode
        self._lock = threading.Lock()
        self._points: deque[ReceivedPoint] = deque(maxlen=history)
        self._events: deque[ReceivedEvent] = deque(maxlen=history)
        self._live: dict[object, ReceivedPoint] = {}
        self._servers: tuple[grpc.Server, ThreadingHTTPServer] | None = None

    @property
    def grpc_endpoint(self) -> str:
        """With `http://`, which tells an exporter to use no TLS."""
        return f"http://127.0.0.1:{self.grpc_port}"

    @property
    def http_endpoint(self) -> str:
        return f"http://127.0.0.1:{self.http_port}"

    def points(self, name: str | None = None) -> list[ReceivedPoint]:
        """In order of arrival, staleness marks included."""
        with self._lock:
            return [point for point in self._points if name in (None, point.name)]

    def latest(self, name: str | None = None) -> list[ReceivedPoint]:
        """The last point of each series that has not ended."""
        with self._lock:
            return [point for point in self._live.values() if name in (None, point.name)]

    def events(self, name: str | None = None) -> list[ReceivedEvent]:
        with self._lock:
            return [event for event in self._events if name in (None, event.name)]

    def start(self) -> Self:
        """After `stop()`, it comes back on the same ports with what it had."""
        options = [("grpc.max_receive_message_length", MAX_REQUEST_BYTES), ("grpc.so_reuseport", 0)]
        handlers = [self._grpc_service(signal) for signal in SERVICES]
        server = grpc.server(ThreadPoolExecutor(4), handlers, options=options)
        http = _HttpServer(("127.0.0.1", self.http_port), _HttpHandler)
        http.sink, http.connections = self, set()
        self.grpc_port, self.http_port = self.bind(server, http), http.server_port
        server.start()
        threading.Thread(target=http.serve_forever, args=(0.05,), name="sink", daemon=True).start()
        self._servers = server, http
        return self

    def stop(self) -> None:
        if self._servers:
            (server, http), self._servers = self._servers, None
            server.stop(0).wait()
            http.shutdown()
            http.server_close()

    __enter__ = start

    def __exit__(self, *_: object) -> None:
        self.stop()

    def accept(self, signal: Signal, body: bytes) -> None:
        """Takes in one request. Raises `DecodeError` if it is not one."""
        points = list(decode_metrics(body)) if self._decode and signal == "metrics" else []
        events = list(decode_logs(body)) if self._decode and signal == "logs" else []
        with self._lock:
            self._points.extend(points)
            self._events.extend(events)
            for point in points:
                # A resource's version changes with an upgrade, and its series go on.
                identity = {**point.resource, **point.attributes, "service.version": ""}
                key = (point.name, frozenset(identity.items()))
                if point.stale:
                    self._live.pop(key, None)
                else:
                    self._live[key] = point
                    if len(self._live) > MAX_SERIES:
                        del self._live[next(iter(self._live))]
            self.requests += 1
            self.received_bytes += len(body)

    # A subclass overrides these to serve TLS or to misbehave.

    def bind(self, server: grpc.Server, http: ThreadingHTTPServer) -> int:
        return server.add_insecure_port(f"127.0.0.1:{self.grpc_port}")

    def answer_grpc(self, signal: Signal, body: bytes, call: grpc.ServicerContext) -> bytes:
        try:
            self.accept(signal, body)
        except DecodeError:
            call.abort(grpc.StatusCode.INVALID_ARGUMENT, "not an OTLP request")
        return b""

    def answer_http(
        self, signal: Signal, body: bytes, call: BaseHTTPRequestHandler
    ) -> tuple[int, Mapping[str, str], bytes]:
        try:
            self.accept(signal, body)
        except DecodeError:
            return 400, {}, b""
        return 200, {}, b""

    def _grpc_service(self, signal: Signal) -> grpc.GenericRpcHandler:
        def export(body: bytes, call: grpc.ServicerContext) -> bytes:
            return self.answer_grpc(signal, body, call)

        method: grpc.RpcMethodHandler[bytes, bytes] = grpc.unary_unary_rpc_method_handler(export)
        return grpc.method_handlers_generic_handler(SERVICES[signal], {"Export": method})


class _HttpServer(ThreadingHTTPServer):
    sink: Sink
    connections: set[Any]

    def finish_request(self, request: Any, client_address: Any) -> None:
        self.connections.add(request)
        try:
            super().finish_request(request, client_address)
        except OSError:
            pass  # The client went away.
        finally:
            self.connections.discard(request)

    def server_close(self) -> None:
        super().server_close()
        for connection in list(self.connections):  # Or a kept-alive one would still be served.
            try:
                connection.shutdown(2)
            except OSError:
                continue


class _HttpHandler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: _HttpServer

    def do_POST(self) -> None:
        status, headers, reply = self._answer()
        self.send_response(status)
        defaults = {"Content-Type": "application/x-protobuf", "Content-Length": str(len(reply))}
        for name, value in {**defaults, **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(reply)

    def _answer(self) -> tuple[int, Mapping[str, str], bytes]:
        length = self.headers.get("Content-Length", "")
        if not length.isdecimal() or int(length) > MAX_REQUEST_BYTES:
            return 413 if length.isdecimal() else 411, {"Connection": "close"}, b""
        body = self.rfile.read(int(length))
        if len(body) < int(length):
            raise ConnectionResetError
        signal = next((s for s in SERVICES if self.path.partition("?")[0].endswith(f"/v1/{s}")), None)
        if signal is None:
            return 404, {}, b""
        if self.headers.get("Content-Encoding") == "gzip":
            body = gzip.decompress(body)
        return self.server.sink.answer_http(signal, body, self)

    def log_message(self, format: str, *args: Any) -> None:
        pass


def decode_metrics(body: bytes) -> Iterator[ReceivedPoint]:
    for of_resource in ExportMetricsServiceRequest.FromString(body).resource_metrics:
        resource = _plain(of_resource.resource.attributes)
        for metric in (metric for scope in of_resource.scope_metrics for metric in scope.metrics):
            kind = metric.WhichOneof("data")
            if kind not in ("gauge", "sum", "histogram"):
                continue
            data = getattr(metric, kind)
            instrument = kind if kind != "sum" else "counter" if data.is_monotonic else "updowncounter"
            temporality = _TEMPORALITIES.get(getattr(data, "aggregation_temporality", 0), "")
            for point in data.data_points:
                yield ReceivedPoint(
                    metric.name,
                    _plain(point.attributes),
                    resource,
                    _value(point),
                    point.start_time_unix_nano,
                    point.time_unix_nano,
                    point.flags,
                    instrument,
                    temporality,
                    metric.unit,
                    metric.description,
                )


def decode_logs(body: bytes) -> Iterator[ReceivedEvent]:
    for of_resource in ExportLogsServiceRequest.FromString(body).resource_logs:
        resource = _plain(of_resource.resource.attributes)
        for record in (record for scope in of_resource.scope_logs for record in scope.log_records):
            yield ReceivedEvent(
                record.event_name,
                _plain(record.attributes),
                resource,
                _scalar(record.body),
                record.severity_text,
                record.time_unix_nano,
            )


def _value(point: metrics_pb2.NumberDataPoint | metrics_pb2.HistogramDataPoint) -> float | Histogram | None:
    if point.flags & metrics_pb2.DATA_POINT_FLAGS_NO_RECORDED_VALUE_MASK:
        return None
    if isinstance(point, metrics_pb2.HistogramDataPoint):
        return Histogram(tuple(point.explicit_bounds), tuple(point.bucket_counts), point.sum)
    return point.as_int if point.HasField("as_int") else point.as_double


def _plain(attributes: Iterable[KeyValue]) -> dict[str, Any]:
    return {pair.key: _scalar(pair.value) for pair in attributes}


def _scalar(value: AnyValue) -> Any:
    kind = value.WhichOneof("value")
    if kind in ("array_value", "kvlist_value"):
        return str(value)
    return getattr(value, kind) if kind else None
