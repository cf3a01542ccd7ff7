"""The first step of a cycle: a snapshot of the node."""

from __future__ import annotations

import contextlib
import os
import time
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

from otel_dra.model.telemetry import Telemetry
from otel_dra.node.api.settings import is_enabled
from otel_dra.node.api.view import Name
from otel_dra.node.containers import ContainerReader, Containers
from otel_dra.node.kubelet import Kubelet
from otel_dra.node.mig import MigReader
from otel_dra.node.podresources import PodResources
from otel_dra.node.snapshot import Snapshot
from otel_dra.service.config import NodeSettings
from otel_dra.service.source import Source

if TYPE_CHECKING:
    from otel_dra.node.api.reader import ApiReader


class Clock(Protocol):
    """The `time` module is one. A stepped simulated node is another."""

    def time_ns(self) -> int: ...

    def monotonic(self) -> float: ...


class NodeReader:
    def __init__(self, settings: NodeSettings, telemetry: Telemetry, clock: Clock) -> None:
        root = Path(settings.host_root)
        self._clock, self._telemetry = clock, telemetry
        self._boot_id = ""
        with contextlib.suppress(OSError):
            self._boot_id = (root / "proc/sys/kernel/random/boot_id").read_text().strip()
        self._containers = ContainerReader(root)
        self._containers_source = Source[Containers]("containers", telemetry)
        self._kubelet = Kubelet(settings.podresources_socket)
        self._kubelet_source = Source[PodResources]("podresources", telemetry)
        self._mig = MigReader(root, telemetry)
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

    def read(self, timeout: float) -> Snapshot:
        deadline = time.monotonic() + timeout
        # Containers come first, so that every container seen belongs to a pod that the kubelet knows.
        containers = self._containers_source.read(self._containers.read, deadline) or Containers()
        deadline = max(deadline, time.monotonic() + timeout / 2)
        kubelet = self._kubelet_source.read(lambda: self._kubelet.read(deadline), deadline)
        if kubelet is not None and kubelet is not self._listed:
            self._listed = kubelet
            claims = [claim for pod in kubelet.pods for c in pod.containers for claim in c.claims]
            self._claims = {(claim.namespace, claim.name): claim.uid for claim in claims}
            self._mig_devices = [
                (c.namespace, c.name, c.uid, d.name) for c in claims for d in c.devices if "-mig-" in d.name
            ]
        if kubelet and kubelet.pods and not os.path.isdir(self._containers.directory):
            self._telemetry.warn(
                "log links",
                f"{self._containers.directory} is missing, so pods' UIDs and processes' containers are known "
                "only through the API server; mount it, or set node.host_root",
            )
        api = self._api.view(self._claims, deadline) if self._api else None
        # Older drivers put no claim UID in their CDI names, so there it comes from the API server.
        known = api.claims if api else {}
        mig_instances = self._mig.read(
            (uid or (known[namespace, name].uid if (namespace, name) in known else ""), device)
            for namespace, name, uid, device in self._mig_devices
        )
        return Snapshot(
            time=self._clock.time_ns(),
            monotonic=self._clock.monotonic(),
            deadline=time.monotonic() + timeout,
            boot_id=self._boot_id,
            kubelet=kubelet,
            containers=containers,
            api=api,
            mig_instances=mig_instances,
        )

    def close(self) -> None:
        self._containers_source.close()
        self._kubelet_source.close()
        self._kubelet.close()
        if self._api:
            self._api.close()
