"""The real Prometheus. Debian's has no OTLP receiver, so a Collector in front does remote write."""

import json
import os
import signal
from typing import NamedTuple

from tests.e2e.harness.program import Program
from tests.e2e.harness.tools import COLLECTOR, PROMETHEUS


class Sample(NamedTuple):
    labels: dict
    value: float


class Series(NamedTuple):
    labels: dict
    samples: list
    """(time, value) pairs, oldest first."""


class _OtlpFront(Program):
    """It has no queue and never retries, so a sender gets Prometheus's own verdict on each request."""

    def __init__(self, host, directory, url, settings):
        super().__init__(host, directory)
        address, self._health = (f"{host.address}:{host.free_port()}" for _ in range(2))
        self.endpoint = f"http://{address}/api/v1/otlp"
        http = {"endpoint": address, "metrics_url_path": "/api/v1/otlp/v1/metrics"}
        writer = {
            "endpoint": f"{url}/api/v1/write",
            "timeout": "60s",
            "remote_write_queue": {"enabled": False},
            "retry_on_failure": {"enabled": False},
            "disable_scope_info": True,
            **settings,
        }
        self._config = {
            "receivers": {"otlp": {"protocols": {"http": http}}},
            "exporters": {"prometheus_remote_write": writer},
            "extensions": {"health_check": {"endpoint": self._health}},
            "service": {
                "extensions": ["health_check"],
                "telemetry": {"metrics": {"level": "none"}, "logs": {"level": "warn"}},
                "pipelines": {"metrics": {"receivers": ["otlp"], "exporters": ["prometheus_remote_write"]}},
            },
        }

    def _command(self):
        return [COLLECTOR, f"--config=yaml:{json.dumps(self._config)}"]

    def _is_ready(self):
        return self.host.http_get(f"http://{self._health}/")


class Prometheus(Program):
    """`config` is added to prometheus.yml, but for `otlp`, which sets the translation. `flags` are added too.

    As by default, it refuses samples that arrive out of order.
    """

    def __init__(self, host, directory, config=None, flags=()):
        super().__init__(host, directory)
        self._address = f"{host.address}:{host.free_port()}"
        self.url = f"http://{self._address}"
        self._flags = flags
        self._config = {"global": {"scrape_interval": "1s"}, "scrape_configs": [], **(config or {})}
        self._front = _OtlpFront(host, directory / "otlp", self.url, self._config.pop("otlp", {}))
        self.otlp_endpoint = self._front.endpoint
        self._config_file = directory / "prometheus.yml"
        self._config_file.write_text(json.dumps(self._config))

    def _command(self):
        return [
            PROMETHEUS,
            f"--config.file={self._config_file}",
            f"--storage.tsdb.path={self.directory / 'data'}",
            f"--web.listen-address={self._address}",
            "--web.enable-remote-write-receiver",
            "--scrape.discovery-reload-interval=500ms",
            *self._flags,
        ]

    def _is_ready(self):
        return self.host.http_get(f"{self.url}/-/ready")

    def start(self):
        super().start()
        self._front.start()

    def stop(self, with_signal=signal.SIGTERM):
        if self._front.running:
            self._front.stop(with_signal)
        return super().stop(with_signal)

    def scrape(self, target, job="scrape", **settings):
        """Starts scraping `host:port`. `settings` are those of a scrape config, such as honor_labels."""
        scrape_config = {"job_name": job, "static_configs": [{"targets": [target]}], **settings}
        self._config["scrape_configs"].append(scrape_config)
        self._config_file.write_text(json.dumps(self._config))
        if self.running:
            os.kill(self.pid, signal.SIGHUP)

    def api(self, path, **parameters):
        return self.host.get_json(f"{self.url}/api/v1/{path}", **parameters)["data"]

    def query(self, expression, **parameters):
        """An instant query: Samples for a vector or a scalar, Series for a range such as `up[5m]`."""
        data = self.api("query", query=expression, **parameters)
        if data["resultType"] == "scalar":
            return [Sample({}, float(data["result"][1]))]
        if data["resultType"] == "matrix":
            return [Series(s["metric"], [(t, float(v)) for t, v in s["values"]]) for s in data["result"]]
        return [Sample(s["metric"], float(s["value"][1])) for s in data["result"]]
