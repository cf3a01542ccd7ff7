"""The resource: what says which node the data is from."""

from __future__ import annotations

import logging
import os
from collections.abc import Mapping

from otel_dra import __version__
from otel_dra.model import keys
from otel_dra.model.attributes import Attributes

log = logging.getLogger("otel_dra")

_OWN_POD = ("k8s.pod.", "k8s.container.", "container.", keys.NAMESPACE, *keys.WORKLOADS.values())


def make_resource(node_name: str, configured: Mapping[str, str]) -> Attributes:
    """The config wins over `OTEL_RESOURCE_ATTRIBUTES` and `OTEL_SERVICE_NAME`, and they over the defaults."""
    given: dict[str, object] = {}
    if os.environ.get("OTEL_RESOURCE_ATTRIBUTES") or os.environ.get("OTEL_SERVICE_NAME"):
        from opentelemetry.sdk.resources import OTELResourceDetector

        given.update(OTELResourceDetector().detect().attributes)
    given.update(configured)
    # Admission webhooks inject these. A backend would then show the agent as every device's holder.
    if own := sorted(key for key in given if key.startswith(_OWN_POD)):
        log.warning("the resource never names the agent's own pod, so it leaves out %s", ", ".join(own))
    return Attributes.of(
        {
            "service.name": "otel-dra",
            "service.version": __version__,
            "service.instance.id": node_name,
            "host.name": node_name,
            **{key: value for key, value in given.items() if key not in own and value != ""},
            keys.NODE: node_name,
        }
    )
