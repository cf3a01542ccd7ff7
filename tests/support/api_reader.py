"""An ApiReader that retries quickly, with ways to wait for what it sees."""

import time

from otel_dra.model.settings import Duration
from otel_dra.model.telemetry import Telemetry
from otel_dra.node.api.reader import ApiReader
from otel_dra.node.api.settings import ApiServerSettings
from otel_dra.node.api.timing import Timing
from tests.support.waiting import wait_for

QUICK = {"first_retry": 0.02, "longest_retry": 0.2, "longest_denied_retry": 0.2, "request": 60.0}


class Reader:
    def __init__(self, kubeconfig, *, namespace_labels=(), cronjobs=False, jitter=0, **timing):
        self.settings = ApiServerSettings(
            kubeconfig=kubeconfig and str(kubeconfig), cronjobs=cronjobs, start_jitter=Duration(jitter)
        )
        self.telemetry = Telemetry()
        self.listed = {}
        """The claims that the kubelet lists."""
        self._reader = ApiReader(
            self.settings,
            node_name="node-a",
            pod_labels=["team"],
            namespace_labels=namespace_labels,
            telemetry=self.telemetry,
            timing=Timing(**{**QUICK, **timing}),
        )

    def __enter__(self):
        self._reader.start()
        return self

    def __exit__(self, *_):
        self._reader.close()

    def view(self, patience=60):
        return self._reader.view(self.listed, time.monotonic() + patience)

    def until(self, condition):
        """The first view that meets it."""
        return wait_for(lambda: condition(view := self.view()) and view, "a view that meets the condition")

    @property
    def problem(self):
        """As of the last view."""
        return self.telemetry.sources["api_server"].problem or ""

    def until_problem(self, text):
        return self.until(lambda _: "api_server" in self.telemetry.sources and text in self.problem)

    def until_healthy(self):
        return self.until(lambda view: view.pods_live and not self.problem)
