"""Which container has a slot, and which CPUs it has. Pure."""

from __future__ import annotations

from collections.abc import Iterable

from msgspec import Struct

from otel_dra.model.cpus import CPU_DRIVER
from otel_dra.node.cdi import Claims
from otel_dra.node.podresources import ListedContainer, PodResources


class NotEstablished(Exception):
    """A container's set cannot be told. The message says why, and ends up in the pod's events."""


class User(Struct, frozen=True):
    namespace: str
    pod: str
    container: str

    def __str__(self) -> str:
        return f"{self.namespace}/{self.pod}/{self.container}"


def users_by_slot(kubelet: PodResources, resource: str) -> dict[str, dict[User, ListedContainer]]:
    users: dict[str, dict[User, ListedContainer]] = {}
    for pod in kubelet.pods:
        for container in pod.containers:
            for slot in container.resources.get(resource, ()):
                users.setdefault(slot, {})[User(pod.namespace, pod.name, container.name)] = container
    return users


def sole_user(slot: str, users: dict[User, ListedContainer]) -> tuple[User, ListedContainer]:
    if not users:
        raise NotEstablished(
            f"the kubelet lists no container with {slot}; an init container cannot ask for this resource, "
            "unless it is a sidecar"
        )
    if len(users) > 1:
        raise NotEstablished(f"the kubelet lists {slot} under {' and '.join(map(str, users))}")
    return next(iter(users.items()))


def cpu_claim_uids(container: ListedContainer) -> tuple[str, ...]:
    uids = []
    for claim in container.claims:
        if not claim.devices:
            raise NotEstablished(f"the claim {claim.name} is not prepared, so it may or may not have CPUs")
        if any(device.driver == CPU_DRIVER for device in claim.devices):
            if not claim.uid:
                raise NotEstablished(f"the kubelet gives no CDI name for the CPU claim {claim.name}")
            uids.append(claim.uid)
    return tuple(uids)


def assigned_cpus(container: ListedContainer, uids: Iterable[str], claims: Claims) -> frozenset[int]:
    cpus = container.cpus
    for uid in uids:
        if uid not in claims:
            raise NotEstablished(
                f"the CPU claim with UID {uid} has no readable CDI spec; check --cdi-dir and the plugin's log"
            )
        cpus |= claims[uid]
    return cpus


def lists_any_claim(kubelet: PodResources) -> bool:
    return any(container.claims for pod in kubelet.pods for container in pod.containers)
