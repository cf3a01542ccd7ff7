"""Every resource that the agent asks for, and the verbs that it needs."""

from __future__ import annotations

from typing import NamedTuple
from urllib.parse import quote

DRA_GROUP = "resource.k8s.io"
DRA_VERSIONS = ("v1", "v1beta2", "v1beta1")
"""In order of preference."""


class Resource(NamedTuple):
    group: str
    plural: str
    verbs: tuple[str, ...]
    loss: str
    """What goes missing without it."""

    def path(self, version: str = "v1", namespace: str = "", name: str = "") -> str:
        parts = ["apis", self.group, version] if self.group else ["api", version]
        parts += ["namespaces", namespace] if namespace else []
        return "".join(f"/{quote(part, safe='')}" for part in (*parts, self.plural, name) if part)

    @property
    def remedy(self) -> str:
        group = f" of the API group {self.group}" if self.group else ""
        return f"grant {' and '.join(self.verbs)} on {self.plural}{group} in the agent's ClusterRole"


PODS = Resource("", "pods", ("list", "watch"), "workloads, labels and init containers' claims")
SLICES = Resource(DRA_GROUP, "resourceslices", ("list", "watch"), "devices' UUIDs and capacities")
CLAIMS = Resource(DRA_GROUP, "resourceclaims", ("get",), "request names and adminAccess")
NAMESPACES = Resource("", "namespaces", ("get",), "namespace labels")
JOBS = Resource("batch", "jobs", ("get",), "CronJobs")
