"""The cgroups of a simulated node's pods and containers, made from the outside in and removed in reverse."""

from __future__ import annotations

import hashlib
from collections import defaultdict
from collections.abc import Callable
from typing import NamedTuple

from otel_dra.model.cpulist import format_cpu_list
from otel_dra.simulator.cgroup_layouts import CgroupLayout
from otel_dra.simulator.cpu_time import CpuTime
from otel_dra.simulator.file_tree import Files, FileTree
from otel_dra.simulator.present import LivePod, LiveProcess, Present


class _Cgroup(NamedTuple):
    owner: str
    """A pod's UID or a container's id."""
    pod_path: str
    cpus: str
    pids: tuple[int, ...]
    layout: CgroupLayout


class PodCgroups:
    def __init__(self, tree: FileTree, present: Present, cpu_time: CpuTime) -> None:
        self._tree, self._present, self._cpu_time = tree, present, cpu_time
        self._paths: dict[LivePod, str] = {}
        self._pods: dict[str, _Cgroup] = {}
        self._children: dict[str, _Cgroup] = {}
        self._container_ids: dict[LiveProcess, str] = {}

    def remove(self, after_each: Callable[[], None]) -> None:
        """Removes those that have ended, one by one: containers, then sandboxes, then pods."""
        pods = [pod for pod in self._present.pods.values() if not pod.finished]
        staying = {pod.uid for pod in pods}
        staying.update(container.id for pod in pods for container in pod.running)
        staying.update(_sandbox_id(pod) for pod in pods if pod.has_sandbox)
        for group, cgroups in (("containers", self._children), ("pods", self._pods)):
            for owner in [owner for owner in reversed(cgroups) if owner not in staying]:
                self._tree.drop(group, cgroups.pop(owner))
                after_each()

    def add(self, layout: CgroupLayout) -> None:
        """Makes the new ones, and brings the others up to date."""
        present, pids = self._present, self._pids()
        online, pool = format_cpu_list(present.topology.online), format_cpu_list(present.shared_pool)
        pods = [pod for pod in present.pods.values() if not pod.finished]
        self._paths = {pod: self._paths.get(pod) or layout.pod_path(pod.spec) for pod in pods}
        self._pods, self._children = {}, {}
        for pod, path in self._paths.items():
            self._pods[pod.uid] = _Cgroup(pod.uid, path, online, (), layout)
            allowed = {_sandbox_id(pod): online} if pod.has_sandbox else {}  # Nothing narrows a sandbox.
            for container in pod.running:
                confined_to = container.confined_to
                allowed[container.id] = pool if confined_to is None else format_cpu_list(confined_to)
            for owner, cpus in allowed.items():
                self._children[owner] = _Cgroup(owner, path, cpus, pids.get(owner, ()), layout)
        self._tree.mirror("pods", self._pods.values(), self._pod_files)
        self._tree.mirror(
            "containers", self._children.values(), lambda one: self._container_files(one, online)
        )

    def write_usage(self) -> None:
        for pod, container in self._cpu_time.active:
            _, pod_path, _, _, layout = self._pods[pod.uid]
            self._tree.write(*layout.usage_file(pod_path, self._cpu_time.used(pod.uid)))
            for path in layout.container_paths(pod_path, container.id):
                self._tree.write(*layout.usage_file(path, self._cpu_time.used(container.id)))

    def _pids(self) -> dict[str, tuple[int, ...]]:
        self._container_ids = {
            process: self._container_ids.get(process) or process.pod.container_id(process.container)
            for process in self._present.processes
            if process.pod and process.container
        }
        pids: defaultdict[str, tuple[int, ...]] = defaultdict(tuple)
        for process, container_id in self._container_ids.items():
            pids[container_id] += (process.pid,)
        return pids

    def _pod_files(self, pod: _Cgroup) -> Files:
        return self._files(pod.layout, pod.pod_path, pod.cpus, pod.owner, ())

    def _container_files(self, container: _Cgroup, online: str) -> Files:
        owner, pod_path, cpus, pids, layout = container
        files: dict[str, str] = {}
        paths = layout.container_paths(pod_path, owner)
        for path in paths:
            files.update(self._files(layout, path, cpus, owner, pids if path == paths[-1] else ()))
        for path in layout.monitor_paths(pod_path, owner):
            files.update(self._files(layout, path, online, "", ()))
        return files

    def _files(
        self, layout: CgroupLayout, path: str, cpus: str, owner: str, pids: tuple[int, ...]
    ) -> dict[str, str]:
        usage = layout.usage_file(path, self._cpu_time.used(owner))
        return {**layout.cpuset_files(path, cpus), **dict([usage, layout.procs_file(path, pids)])}


def _sandbox_id(pod: LivePod) -> str:
    return hashlib.sha256(pod.uid.encode()).hexdigest()
