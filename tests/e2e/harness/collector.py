"""The real Collector, running the committed otel-collector.yaml."""

import json

from tests.e2e.harness.program import Program
from tests.e2e.harness.tap import Tap
from tests.e2e.harness.tools import COLLECTOR, REPOSITORY

CONFIG = REPOSITORY / "otel-collector.yaml"


class Collector(Program):
    """`tap` is its backend for events. Metrics go to `prometheus` and the tap, or to the tap alone."""

    def __init__(self, host, directory, prometheus=None, overlays=()):
        super().__init__(host, directory)
        self.tap = Tap(host)
        self.grpc_endpoint, http, self._health = (f"{host.address}:{host.free_port()}" for _ in range(3))
        self.http_endpoint = f"http://{http}"
        self.environment = {
            "COLLECTOR_GRPC_ENDPOINT": self.grpc_endpoint,
            "COLLECTOR_HTTP_ENDPOINT": http,
            "COLLECTOR_HEALTH_ENDPOINT": self._health,
            "COLLECTOR_TELEMETRY_PORT": str(host.free_port()),
            "COLLECTOR_STORAGE_DIRECTORY": str(directory / "queue"),
            "METRICS_BACKEND_ENDPOINT": prometheus.otlp_endpoint if prometheus else self.tap.url,
            "LOGS_BACKEND_ENDPOINT": self.tap.url,
        }
        self._configs = [CONFIG, *overlays]
        if prometheus:
            tapped = {
                "exporters": {
                    "otlp_http/tap": {"endpoint": self.tap.url, "sending_queue": {"num_consumers": 1}}
                },
                "service": {"pipelines": {"metrics": {"exporters": ["otlp_http/metrics", "otlp_http/tap"]}}},
            }
            self._configs.append(f"yaml:{json.dumps(tapped)}")

    def _command(self):
        return [COLLECTOR, *(f"--config={config}" for config in self._configs)]

    def _is_ready(self):
        return self.host.http_get(f"http://{self._health}/")

    def close(self):
        super().close()
        self.tap.close()
