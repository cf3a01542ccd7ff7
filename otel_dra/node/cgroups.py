"""Where containers' cgroups are, in each layout, and which container a process is in."""

from __future__ import annotations

import os
import re
from pathlib import Path
from typing import NamedTuple

# A container's directory: `<id>`, `crio-<id>`, `<runtime>-<id>.scope` or `<pod>.slice:<runtime>:<id>`.
_CONTAINER = re.compile(r"(?:^|[-:])([0-9a-f]{64})(?:\.scope)?$")
# The systemd driver writes `_` for `-`, and a static pod's UID has neither.
_POD = re.compile(r"(?:^|-)pod([0-9a-f]{8}(?:[-_]?[0-9a-f]{4}){3}[-_]?[0-9a-f]{12})(?:\.slice|$)")
# The directories that can lie above a pod's. The last is where containerd puts `<pod>.slice:...`.
_ABOVE_PODS = re.compile(
    r"(kubelet-)?kubepods(-(burstable|besteffort))?(\.slice)?|burstable|besteffort|kubelet(\.slice)?"
    r"|system\.slice|(containerd|k3s|k3s-agent|rke2-agent|rke2-server)\.service"
)
_MAX_DEPTH = 5


def container_id(directory: str) -> str:
    """The id in the name of a container's cgroup, else ""."""
    match = _CONTAINER.search(directory)
    return match[1] if match and "conmon-" not in directory else ""


def container_of(proc_cgroup: str) -> str:
    """The container id in the text of `/proc/PID/cgroup`; "" for a process of the host.

    Only ids are trusted: seen from another cgroup namespace, the path itself leads nowhere.
    """
    lines = [fields for line in proc_cgroup.splitlines() if len(fields := line.split(":", 2)) == 3]
    lines.sort(key=lambda fields: "cpuset" not in fields[1].split(","))
    for _, _, path in lines:
        # In a nested set-up such as kind, the outer container's id comes first.
        for directory in reversed(path.split("/")):
            if found := container_id(directory):
                return found
    return ""


def is_v1(host_root: Path) -> bool:
    return (host_root / "sys/fs/cgroup/cpuset").is_dir()


def mount(host_root: Path, controller: str) -> Path:
    """The root of the tree that has this controller's files."""
    root = host_root / "sys/fs/cgroup"
    return root / controller if is_v1(host_root) else root


class CgroupTree:
    """Finds the cgroups of pods and containers."""

    def __init__(self, host_root: Path) -> None:
        self._host_root = host_root
        self._names: dict[str, Role] = {}

    def scan(self) -> tuple[dict[str, str], frozenset[str]]:
        """The containers' paths below the mount, by id, and the UIDs of the pods."""
        root = str(mount(self._host_root, "cpuset"))
        containers: dict[str, str] = {}
        pods: set[str] = set()
        known, self._names = self._names, {}
        pending = [("", False)]
        while pending:
            parent, in_pod = pending.pop()
            try:
                names = os.listdir(f"{root}/{parent}")
            except OSError:  # A cgroup can vanish at any time.
                continue
            for name in names:
                container, pod, above = self._names[name] = known.get(name) or classify(name)
                if pod:
                    pods.add(pod)
                if container:
                    if pod or in_pod:
                        containers[container] = parent + name
                elif (pod or above) and may_descend(parent):
                    pending.append((f"{parent}{name}/", bool(pod)))
        return containers, frozenset(pods)


class Role(NamedTuple):
    """What a cgroup's name says of it."""

    container: str
    pod: str
    above_pods: bool


def classify(name: str) -> Role:
    pod = _POD.search(name)
    uid = pod[1].replace("_", "-") if pod else ""
    return Role(container_id(name), uid, bool(_ABOVE_PODS.fullmatch(name)))


def may_descend(parent: str) -> bool:
    """Whether pods are sought below the cgroups in this one, whose path ends in a slash."""
    return parent.count("/") < _MAX_DEPTH
