"""The committed otel-collector.yaml, between a plain OTLP sender and Prometheus."""

import json
import time
import urllib.request

from tests.e2e.harness.collector import Collector
from tests.e2e.harness.prometheus import Prometheus
from tests.support.waiting import wait_for


def post(collector, signal, message):
    headers = {"Content-Type": "application/json"}
    request = urllib.request.Request(
        f"{collector.http_endpoint}/v1/{signal}", json.dumps(message).encode(), headers
    )
    urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request).close()


def send_cycles(collector, count):
    """One request for each of the last `count` seconds, with the values 0, 1, 2 and so on."""
    start = int(time.time()) - count
    for number in range(count):
        point = {"timeUnixNano": (start + number) * 10**9, "asDouble": number}
        metric = {"name": "cycle", "gauge": {"dataPoints": [point]}}
        post(collector, "metrics", {"resourceMetrics": [{"scopeMetrics": [{"metrics": [metric]}]}]})


def wait_for_cycles(prometheus, count):
    def arrived():
        stored = [value for series in prometheus.query("cycle[10m]") for _, value in series.samples]
        assert stored == list(range(count))
        return True

    wait_for(arrived, "every cycle to be in Prometheus", every=0.2)


def test_a_backlog_drains_in_order_after_a_backend_outage(collector, prometheus):
    prometheus.stop()
    send_cycles(collector, 100)
    prometheus.start()
    wait_for_cycles(prometheus, 100)


def test_a_backlog_survives_a_killed_collector(host, tmp_path):
    window = {"storage": {"tsdb": {"out_of_order_time_window": "30m"}}}
    with (
        Prometheus(host, tmp_path / "prometheus", window) as prometheus,
        Collector(host, tmp_path / "collector", prometheus) as collector,
    ):
        prometheus.stop()
        send_cycles(collector, 20)
        collector.kill()
        prometheus.start()
        collector.start()
        wait_for_cycles(prometheus, 20)


def test_events_reach_the_logs_backend(collector):
    record = {
        "eventName": "nvidia.gpu.xid",
        "attributes": [{"key": "nvidia.xid.code", "value": {"intValue": 79}}],
    }
    post(collector, "logs", {"resourceLogs": [{"scopeLogs": [{"logRecords": [record]}]}]})
    wait_for(lambda: collector.tap.events("nvidia.gpu.xid", {"nvidia.xid.code": 79}), "the event")
