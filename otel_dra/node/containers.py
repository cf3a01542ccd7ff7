"""Which containers exist and which of them run, from the names of log links and from cgroups."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from pathlib import Path

from msgspec import Struct

from otel_dra.node.cgroups import CgroupTree

LOG_LINKS = "var/log/containers"
SCAN_EVERY = 6
"""Reads. The cgroups are listed this often even if inotify tells of no change, in case it is wrong."""

_LINK = re.compile(r"([^_]+)_([^_]+)_(.+)-([0-9a-f]{64})\.log")
_TARGET = re.compile(r"/[^/_]+_[^/_]+_([^/_]+)/[^/]+/[^/]+$")


class Container(Struct, frozen=True):
    namespace: str
    pod: str
    name: str
    pod_uid: str
    """Empty where the link's target does not show it."""
    started: int
    """Nanoseconds since the epoch."""


class Containers(Struct, frozen=True):
    by_id: Mapping[str, Container] = {}
    """Ended ones stay for a while. Pause containers are never here."""
    cgroups: Mapping[str, str] | None = None
    """The running containers, pause containers too: from id to the path below the cgroup mount.

    None, as is `pod_uids`, where no pod's cgroup is in sight.
    """
    pod_uids: frozenset[str] | None = None
    """The pods that have a cgroup. A finished pod has none."""


class ContainerReader:
    def __init__(self, host_root: Path) -> None:
        self.directory = host_root / LOG_LINKS
        self._tree = CgroupTree(host_root)
        self._links: dict[str, tuple[str, Container] | None] = {}
        self._last = Containers()
        self._revision: int | None = None
        self._reads_since_scan = 0

    def read(self, revision: int | None = None) -> Containers:
        """`revision` is the watcher's. While it and the links stay the same, most reads list no cgroup."""
        try:
            names = os.listdir(self.directory)
        except OSError:
            names = []
        by_id = self._last.by_id
        same_links = self._links.keys() == set(names)
        same_cgroups = revision is not None and revision == self._revision
        self._reads_since_scan += 1
        if same_links and same_cgroups and self._reads_since_scan < SCAN_EVERY:
            return self._last
        if not same_links:
            self._links = {name: self._links.get(name) or read_link(self.directory, name) for name in names}
            by_id = dict(link for link in self._links.values() if link)
        cgroups, pod_uids = self._tree.scan()
        self._revision, self._reads_since_scan = revision, 0
        current = Containers(by_id, cgroups if pod_uids else None, pod_uids or None)
        if current != self._last:
            self._last = current
        return self._last


def read_link(directory: Path, name: str) -> tuple[str, Container] | None:
    """The container that a log link stands for, and its id."""
    match = _LINK.fullmatch(name)
    if not match:
        return None
    # pathlib would intern each new name, and Python's table of those then doubles, by about 1 MiB.
    path = f"{directory}/{name}"
    try:
        target, started = _TARGET.search(os.readlink(path)), os.lstat(path).st_mtime_ns
    except OSError:
        return None
    return match[4], Container(match[2], match[1], match[3], target[1] if target else "", started)
