"""What the API server and the CDI specs say of the claims that the kubelet lists."""

from __future__ import annotations

import threading
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from otel_dra.model.telemetry import Telemetry
from otel_dra.node.api.settings import is_enabled
from otel_dra.node.api.view import ApiView, Name
from otel_dra.node.mig import Instance, MigReader
from otel_dra.node.podresources import PodResources
from otel_dra.service.config import NodeSettings

if TYPE_CHECKING:
    from otel_dra.node.api.reader import ApiReader


class ClaimReader:
    """Safe to call from any thread."""

    def __init__(self, settings: NodeSettings, telemetry: Telemetry) -> None:
        self._lock = threading.Lock()
        self._mig = MigReader(Path(settings.host_root), telemetry)
        self._listed: PodResources | None = None
        self._claims: dict[Name, str] = {}
        self._mig_devices: list[tuple[str, str, str, str]] = []
        self._api: ApiReader | None = None
        if is_enabled(settings.api_server):
            from otel_dra.node.api import reader

            self._api = reader.ApiReader(
                settings.api_server,
                node_name=settings.node_name,
                pod_labels=settings.pod_labels,
                namespace_labels=settings.namespace_labels,
                telemetry=telemetry,
            )
            self._api.start()

    def read(
        self, kubelet: PodResources | None, deadline: float
    ) -> tuple[ApiView | None, Mapping[str, Instance]]:
        """A snapshot's `api` and `mig_instances`. While the kubelet is silent, its last list stands."""
        with self._lock:
            if kubelet is not None and kubelet is not self._listed:
                self._listed = kubelet
                claims = [claim for pod in kubelet.pods for c in pod.containers for claim in c.claims]
                self._claims = {(claim.namespace, claim.name): claim.uid for claim in claims}
                self._mig_devices = [
                    (c.namespace, c.name, c.uid, d.name)
                    for c in claims
                    for d in c.devices
                    if "-mig-" in d.name
                ]
            listed, mig_devices = self._claims, self._mig_devices
        api = self._api.view(listed, deadline) if self._api else None
        # Older drivers put no claim UID in their CDI names, so there it comes from the API server.
        known = api.claims if api else {}
        with self._lock:
            return api, self._mig.read(
                (uid or (known[namespace, name].uid if (namespace, name) in known else ""), device)
                for namespace, name, uid, device in mig_devices
            )

    def close(self) -> None:
        if self._api:
            self._api.close()
