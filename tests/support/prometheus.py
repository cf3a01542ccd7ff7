"""Both ends of a scrape, for tests of what serves or relays a Prometheus page."""

import contextlib
import http.client
from pathlib import Path
from typing import NamedTuple

from prometheus_client.parser import text_string_to_metric_families

from otel_dra.model.attributes import Attributes
from otel_dra.model.plugin import Context
from otel_dra.model.telemetry import Telemetry
from otel_dra.net.server import HttpServer, Response


class Reply(NamedTuple):
    status: int
    headers: http.client.HTTPMessage
    body: bytes


class Row(NamedTuple):
    labels: dict
    value: float


def component_context(component, interval=10.0):
    resource = Attributes.of(
        {"service.name": "otel-dra", "service.instance.id": "node-a", "k8s.node.name": "node-a"}
    )
    return Context(component, "node-a", Path("/nonexistent"), interval, resource, Telemetry(), store=None)


def get(port, path="/metrics", headers=None, tls=None, method="GET"):
    if tls:
        connection = http.client.HTTPSConnection("127.0.0.1", port, timeout=30, context=tls)
    else:
        connection = http.client.HTTPConnection("127.0.0.1", port, timeout=30)
    with contextlib.closing(connection):
        connection.request(method, path, headers=headers or {})
        response = connection.getresponse()
        return Reply(response.status, response.headers, response.read())


def rows(text):
    """A page's series by name, as read by prometheus_client's parser rather than by ours."""
    # That parser adds `_total` to a counter's name, so it is not shown the types.
    samples = "".join(f"{line}\n" for line in text.split("\n") if not line.startswith("#"))
    found = {}
    for family in text_string_to_metric_families(samples):
        for sample in family.samples:
            found.setdefault(sample.name, []).append(Row(sample.labels, sample.value))
    return found


def types(text):
    return dict(line.split()[2:] for line in text.split("\n") if line.startswith("# TYPE "))


class Target:
    """A server of one page. Set `page` to change it."""

    def __init__(self, page="", **options):
        self.page = page
        self.requests = []
        self._server = HttpServer("127.0.0.1:0", {"/metrics": self._answer}, **options)

    def __enter__(self):
        self._server.start()
        self.endpoint = f"127.0.0.1:{self._server.port}"
        return self

    def __exit__(self, *_):
        self._server.close()

    def _answer(self, request):
        self.requests.append(request)
        if isinstance(self.page, Response):
            return self.page
        return Response(200, self.page.encode() if isinstance(self.page, str) else self.page)
