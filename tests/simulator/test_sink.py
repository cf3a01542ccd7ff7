import http.client

import pytest

from otel_dra.simulator.sink import Sink
from tests.support.delivery import GAUGE, Pusher, point


def test_it_keeps_a_bounded_history_and_only_the_live_series():
    with Sink(history=3) as sink:
        pusher = Pusher("grpc", endpoint=sink.grpc_endpoint)
        for value in range(5):
            pusher.cycle(point(GAUGE, value, id="stays"), point(GAUGE, 0, id=value))
        pusher.close()
    assert len(sink.points()) == 3
    assert [(p.attributes["id"], p.value) for p in sink.latest()] == [("stays", 4), ("4", 0)]


@pytest.mark.parametrize(("path", "status"), [("/v1/metrics", 400), ("/v1/traces", 404)])
def test_it_refuses_what_is_not_otlp(path, status):
    with Sink() as sink:
        client = http.client.HTTPConnection("127.0.0.1", sink.http_port)
        client.request("POST", path, b"\xff")
        assert (client.getresponse().status, sink.requests) == (status, 0)
        client.close()
