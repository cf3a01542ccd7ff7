"""Claims that are still waiting for prepare, of any driver."""

from __future__ import annotations

from otel_dra.model import keys
from otel_dra.model.attributes import Attributes
from otel_dra.model.batch import Point
from otel_dra.model.catalog import cpu as catalog
from otel_dra.node.api.view import ApiView, Name
from otel_dra.node.podresources import PodResources

UNKNOWN_DRIVER = "unknown"


def waiting_points(kubelet: PodResources, api: ApiView | None) -> list[Point]:
    """A point for each driver that the node is known to have, so that an alert sees it rise from 0."""
    api = api or ApiView()
    prepared_by: dict[Name, set[str]] = {}
    for pod in kubelet.pods:
        for claim in (claim for container in pod.containers for claim in container.claims):
            drivers = prepared_by.setdefault((claim.namespace, claim.name), set())
            drivers.update(device.driver for device in claim.devices)
        # The kubelet lists none of a container's claims until it has begun on all of them. It never lists
        # an init container's, and creates no container before prepare is over.
        spec = api.pods.get((pod.namespace, pod.name))
        if spec and not spec.finished and not any(container.id for container in spec.containers):
            for container in spec.containers:
                for use in container.claims if container.role != "init" else ():
                    prepared_by.setdefault((pod.namespace, use.claim), set())

    known = {UNKNOWN_DRIVER, *(driver for driver, _ in api.pools)}.union(*prepared_by.values())
    counts = dict.fromkeys(known, 0)
    for name, prepared in prepared_by.items():
        wanted = {result.driver for result in api.claims[name].results} if name in api.claims else set()
        for driver in (wanted or prepared or {UNKNOWN_DRIVER}) - prepared:
            counts[driver] = counts.get(driver, 0) + 1
    return [
        Point(catalog.CLAIMS_AWAITING_PREPARE, count, Attributes.of({keys.DRIVER: driver}))
        for driver, count in sorted(counts.items())
    ]
