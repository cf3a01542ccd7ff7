"""Whose account a GPU process belongs to."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from otel_dra.allocation.accounts import Account, billed_as
from otel_dra.allocation.holders import add_detail
from otel_dra.allocation.interval import Interval
from otel_dra.allocation.values import UNRESOLVED, Holder, same_uid
from otel_dra.model import keys
from otel_dra.model.attributes import EMPTY, Attributes
from otel_dra.model.readings import Process
from otel_dra.model.subjects import Device

_NO_GRANT = Attributes.of({keys.SOURCE: "none"})


class Use(NamedTuple):
    """A device's processes, by account. None stands for containers that are no holder and have no name."""

    processes: dict[Account | None, list[Process]]
    unplaced: list[Process]
    """These may be anyone's, and so a sole holder's."""


class _User(NamedTuple):
    holder: Holder | None
    """None for the host."""
    ungranted: bool
    account: Account


class Users:
    """Remembers each user that is no holder for as long as it has a process on the device."""

    def __init__(self) -> None:
        self._known: dict[tuple[str, str], _User] = {}
        self._seen: dict[tuple[str, str], _User] = {}
        self._were_nameless: set[str] = set()
        self._nameless: set[str] = set()
        self._api: object = None

    def end_cycle(self, interval: Interval) -> None:
        self._known, self._seen, self._api = self._seen, {}, interval.snapshot.api
        self._were_nameless, self._nameless = self._nameless, set()

    def sort(
        self, interval: Interval, device: Device, processes: Sequence[Process], holders: Sequence[Account]
    ) -> Use:
        use = Use({}, [])
        by_id = {account.holder.container_id: account for account in holders}
        for process in processes:
            container_id = process.container_id
            account = by_id.get(container_id) if container_id else None
            if account is None and container_id and (user := self._name(interval, device, container_id)):
                account = _of_holder(user, holders) or self._account(interval, device, container_id, user)
            elif account is None and (process.on_host or self._is_outside_pods(interval, container_id)):
                account = self._account(interval, device, "", None)
            if account or (container_id and by_id and "" not in by_id):
                use.processes.setdefault(account, []).append(process)
            else:
                use.unplaced.append(process)
        return use

    def _name(self, interval: Interval, device: Device, container_id: str) -> Holder | None:
        known = self._known.get((device.id, container_id))
        old = known.holder if known else None
        if old and interval.snapshot.api is self._api:
            return old
        new = interval.directory.user(container_id, interval.snapshot)
        return add_detail(old, new) if old and new else old or new

    def _is_outside_pods(self, interval: Interval, container_id: str) -> bool:
        """As is a plain Docker container. It takes two cycles, for a pod may have started within this one."""
        cgroups = interval.snapshot.containers.cgroups
        if not container_id or cgroups is None or container_id in cgroups:
            return False
        self._nameless.add(container_id)
        return container_id in self._were_nameless

    def _account(
        self, interval: Interval, device: Device, container_id: str, holder: Holder | None
    ) -> Account:
        key = (device.id, container_id)
        user = self._seen.get(key) or self._known.get(key)
        ungranted = bool(user and user.ungranted) or holder is None or _has_no_grant(interval, holder)
        if user is None or user.holder is not holder or user.ungranted != ungranted:
            # The cgroup proves who used the device. Where a grant is possible, its source is left out.
            attributes = device.attributes | (holder.attributes if holder else EMPTY)
            attributes = attributes | _NO_GRANT if ungranted else attributes
            billed = (holder.billed if holder else EMPTY) | billed_as(device)
            # A restarted container has another id but the same series, so it must share the account.
            accounts = (other.account for other in (*self._seen.values(), *self._known.values()))
            same = next((account for account in accounts if account.attributes is attributes), None)
            user = _User(holder, ungranted, same or Account(("use", *key), attributes, billed, device))
        self._seen[key] = user
        return user.account


def _has_no_grant(interval: Interval, user: Holder) -> bool:
    """Only the kubelet can show that, and only for a container that it lists, so for no init container."""
    kubelet = interval.snapshot.kubelet
    return (
        kubelet is not None
        and not any(
            a.status in UNRESOLVED and a.kind == "gpu" and a.holder.name == user.name
            for a in interval.resolution.allocations
        )
        and any(
            container.name == user.container
            for pod in kubelet.pods
            if (pod.namespace, pod.name) == (user.namespace, user.pod)
            for container in pod.containers
        )
    )


def _of_holder(user: Holder, holders: Sequence[Account]) -> Account | None:
    """By name, for a container that has been restarted and so has another id."""
    for account in holders:
        if account.holder.name == user.name and same_uid(account.holder.pod_uid, user.pod_uid):
            return account
    return None
