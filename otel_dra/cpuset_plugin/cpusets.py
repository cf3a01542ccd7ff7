"""Keeps each slot's files in step with the kubelet and the CPU driver."""

from __future__ import annotations

import logging
import threading
import time
from collections.abc import Sequence

import grpc

from otel_dra.cpuset_plugin import assignment
from otel_dra.cpuset_plugin import deviceplugin_pb2 as pb
from otel_dra.cpuset_plugin.assignment import NotEstablished, User
from otel_dra.cpuset_plugin.client import call_once
from otel_dra.cpuset_plugin.settings import PluginSettings
from otel_dra.cpuset_plugin.slots import SlotFiles
from otel_dra.model.cpulist import format_cpu_list
from otel_dra.model.errors import SourceError
from otel_dra.model.telemetry import Telemetry
from otel_dra.node.cdi import CpuSpecs
from otel_dra.node.kubelet import SERVICE, Kubelet

log = logging.getLogger("otel_dra")

KUBELET_TIMEOUT = 5.0  # The kubelet gives PreStartContainer 30 s.


class Cpusets:
    """Safe to call from any thread."""

    def __init__(self, settings: PluginSettings, files: SlotFiles, telemetry: Telemetry) -> None:
        self._settings = settings
        self._files = files
        self._telemetry = telemetry
        self._kubelet = Kubelet(str(settings.podresources_socket))
        self._specs = CpuSpecs(settings.cdi_dir, telemetry)
        self._lock = threading.Lock()

    def close(self) -> None:
        with self._lock:
            self._kubelet.close()

    def allocate(self, slot: str) -> str:
        """Forgets the slot's last user, and returns its CDI name.

        The runtime notices a new spec a moment late. With the old one gone by then, the worst that can
        happen is a start that fails and is tried again.
        """
        with self._lock:
            self._files.clear(slot)
        return self._files.cdi_name(slot)

    def prepare(self, slots: Sequence[str]) -> None:
        """Writes the files of a container that is about to be created. Raises NotEstablished."""
        with self._lock:
            try:
                self._prepare(slots)
            except (NotEstablished, SourceError, OSError) as error:
                for slot in slots:
                    self._files.withdraw(slot)
                raise NotEstablished(f"cannot tell the container its CPUs: {error}") from error

    def follow(self) -> None:
        """Brings the running containers' files up to date. One whose set is in doubt keeps what it has."""
        with self._lock:
            if not self._files.records:
                return
            try:
                kubelet = self._kubelet.read(time.monotonic() + KUBELET_TIMEOUT)
                claims = self._specs.scan()
            except SourceError as error:
                self._telemetry.source("following changes", str(error))
                return
            self._telemetry.source("following changes")
            users = assignment.users_by_slot(kubelet, self._settings.resource_name)
            for slot, record in self._files.records.items():
                try:
                    container = users.get(slot, {}).get(record.user)
                    if container is None:
                        # Its directory stays: a kubelet that has just started lists no pods, though they run.
                        self._files.withdraw(slot)
                        continue
                    cpus = assignment.assigned_cpus(container, record.claims, claims)
                    if self._files.update(slot, cpus):
                        log.info("%s now has the CPUs %r", record.user, format_cpu_list(cpus))
                except (NotEstablished, OSError) as error:
                    self._telemetry.warn(record.directory, f"{record.user} keeps its last set: {error}")

    def _prepare(self, slots: Sequence[str]) -> None:
        kubelet = self._kubelet.read(time.monotonic() + KUBELET_TIMEOUT)
        claims = self._specs.scan()
        users = assignment.users_by_slot(kubelet, self._settings.resource_name)
        for slot in slots:
            user, container = assignment.sole_user(slot, users.get(slot, {}))
            if claims and not assignment.lists_any_claim(kubelet):
                self._check_that_claims_are_listed(user)
            uids = assignment.cpu_claim_uids(container)
            cpus = assignment.assigned_cpus(container, uids, claims)
            self._files.assign(slot, user, uids, cpus)
            log.info("%s starts with the CPUs %r", user, format_cpu_list(cpus))

    def _check_that_claims_are_listed(self, user: User) -> None:
        """Before 1.34 a kubelet hides all claims and gives no error. Its Get, off for as long, does."""
        request = pb.PodName(name=user.pod, namespace=user.namespace).SerializeToString()
        try:
            call_once(self._settings.podresources_socket, f"/{SERVICE}/Get", request, KUBELET_TIMEOUT)
        except grpc.RpcError as error:
            raise NotEstablished(
                f"the node has CPU claims, but the kubelet lists none and its Get fails ({error.details()}); "
                "before 1.34, enable the feature gates KubeletPodResourcesDynamicResources and "
                "KubeletPodResourcesGet"
            ) from error
