"""Delivery."""

from otel_dra.model.metric import Metric

_ITEMS = ("exporter", "signal")

SENT = Metric("otel_dra.exporter.sent", "counter", "{item}", "Points or events delivered.", _ITEMS)
QUEUED = Metric("otel_dra.exporter.queued", "gauge", "{item}", "Points or events waiting to be sent.", _ITEMS)
DROPPED = Metric(
    "otel_dra.exporter.dropped", "counter", "{item}", "Points or events given up.", (*_ITEMS, "reason")
)
