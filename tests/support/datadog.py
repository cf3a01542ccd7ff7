"""A loopback server that enforces the documented limits of Datadog's OTLP intake."""

import math
import time

from otel_dra.simulator.sink import Sink, decode_metrics

API_KEY = "0123456789abcdef"
MAX_BYTES = 500_000
TAGS = {
    "k8s.pod.name": "pod_name",
    "k8s.namespace.name": "kube_namespace",
    "k8s.container.name": "kube_container_name",
    "k8s.deployment.name": "kube_deployment",
}


def tags(point):
    """Of the resource only known keys become tags. A point's attributes keep their keys."""
    return {tag: point.resource[key] for key, tag in TAGS.items() if key in point.resource} | point.attributes


class DatadogIntake(Sink):
    """`refusals` has the status and the reason of each request that broke a rule."""

    def __init__(self, **options):
        super().__init__(**options)
        self.refusals = []

    def answer_http(self, signal, body, call):
        points = list(decode_metrics(body)) if signal == "metrics" else []
        numbers = [point.value for point in points if isinstance(point.value, float)]
        rules = [
            (403, "no API key", call.headers.get("dd-api-key") != API_KEY),
            (413, "too large", signal == "metrics" and len(body) > MAX_BYTES),
            (400, "cumulative", any(point.temporality == "cumulative" for point in points)),
            (400, "out of time", any(not -3600 < point.time / 1e9 - time.time() < 600 for point in points)),
            (400, "not finite", not all(map(math.isfinite, numbers))),
        ]
        for status, reason, broken in rules:
            if broken:
                self.refusals.append((status, reason))
                return status, {}, reason.encode()
        return super().answer_http(signal, body, call)
