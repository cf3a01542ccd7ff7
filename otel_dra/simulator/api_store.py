"""The simulated API server's objects, and the history of changes that its watches replay."""

from __future__ import annotations

import threading
from collections import defaultdict, deque
from typing import NamedTuple

from otel_dra.simulator import api_objects
from otel_dra.simulator.api_objects import Object
from otel_dra.simulator.present import LivePod, Name, Present

_HISTORY = 4096


class Change(NamedTuple):
    version: int
    resource: str
    type: str
    object: Object


class ApiStore:
    def __init__(self) -> None:
        self.changed = threading.Condition()
        """It guards everything here."""
        self.version = 100
        self.oldest = 0
        """A watch from before this version is refused."""
        self.last_change: defaultdict[str, int] = defaultdict(int)
        self.objects: defaultdict[str, dict[Name, Object]] = defaultdict(dict)
        self._history: deque[Change] = deque()
        self._pods: dict[Name, LivePod] = {}
        self._pools: dict[str, tuple[int, list[Object], list[Object]]] = {}
        self._hardware: object = None

    def put(self, resource: str, item: Object) -> None:
        name = (item["metadata"].get("namespace", ""), item["metadata"]["name"])
        with self.changed:
            kind = "MODIFIED" if name in self.objects[resource] else "ADDED"
            self.objects[resource][name] = self._record(resource, kind, item)

    def delete(self, resource: str, namespace: str, name: str) -> None:
        with self.changed:
            if item := self.objects[resource].pop((namespace, name), None):
                self._record(resource, "DELETED", item)

    def get(self, resource: str, name: Name) -> Object | None:
        """What was put, or else what follows from the story."""
        with self.changed:
            if item := self.objects[resource].get(name):
                return item
            if resource == "namespaces":
                return api_objects.namespace_object(name[1], self._machine)
            pods = [pod for pod in self._pods.values() if pod.spec.namespace == name[0]]
            users = [pod for pod in pods if name[1] in pod.claims and not pod.finished]
            if resource == "resourceclaims" and users:
                return api_objects.claim_object(users[0].claims[name[1]], users, self._machine.node)
            workers = [pod for pod in pods if pod.spec.workload == f"Job/{name[1]}"]
            return api_objects.job_object(workers[0]) if resource == "jobs" and workers else None

    def since(self, version: int, resource: str) -> list[Change]:
        changes = []
        for change in reversed(self._history):
            if change.version <= version:
                break
            if change.resource == resource:
                changes.append(change)
        return changes[::-1]

    def forget_history(self) -> None:
        """As a restart or a compaction does: every watch gets a 410."""
        with self.changed:
            self.version += 1
            self.oldest = self.version
            self._history.clear()
            self.changed.notify_all()

    def show(self, present: Present) -> None:
        with self.changed:
            self._machine = present.machine
            before, self._pods = self._pods, {pod.name: pod for pod in present.latest_pods()}
            for name, pod in before.items():
                if name not in self._pods or self._pods[name].uid != pod.uid:
                    self.delete("pods", *name)
            for name, pod in self._pods.items():
                if pod is not before.get(name):
                    self.put("pods", api_objects.pod_object(pod, present.machine))
            hardware = (present.machine, present.gpus, present.instances, present.cpu_driver)
            if hardware != self._hardware:
                self._hardware = hardware
                for driver, devices in api_objects.published_devices(present).items():
                    self._publish(driver, devices)

    def _publish(self, driver: str, devices: list[Object]) -> None:
        generation, last_devices, last_slices = self._pools.get(driver, (0, [], []))
        if devices != last_devices:
            slices = api_objects.slice_objects(driver, devices, self._machine.node, generation + 1)
            self._pools[driver] = (generation + 1, devices, slices)
            for item in slices:
                self.put("resourceslices", item)
            for item in last_slices[len(slices) :]:
                self.delete("resourceslices", "", item["metadata"]["name"])

    def _record(self, resource: str, kind: str, item: Object) -> Object:
        self.version += 1
        self.last_change[resource] = self.version
        item = {**item, "metadata": {**item["metadata"], "resourceVersion": str(self.version)}}
        self._history.append(Change(self.version, resource, kind, item))
        if len(self._history) > _HISTORY:
            self.oldest = self._history.popleft().version
        self.changed.notify_all()
        return item
