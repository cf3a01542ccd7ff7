"""Whose account a GPU process belongs to."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from otel_dra.allocation.accounts import Account, Key, billed_as
from otel_dra.allocation.holders import add_detail
from otel_dra.allocation.interval import Interval
from otel_dra.allocation.values import UNRESOLVED, Holder, same_uid
from otel_dra.model import keys
from otel_dra.model.attributes import EMPTY, Attributes
from otel_dra.model.readings import Process
from otel_dra.model.subjects import Device

_NO_GRANT = Attributes.of({keys.SOURCE: "none"})


class Use(NamedTuple):
    """A device's processes, by account. None stands for known containers that can be given no account."""

    processes: dict[Account | None, list[Process]]
    unplaced: list[Process]
    """These may be anyone's, and so a sole holder's."""


class Users:
    """Remembers each user without a grant for as long as it has a process on the device."""

    def __init__(self) -> None:
        self._known: dict[tuple[str, str], tuple[Holder | None, Account]] = {}
        self._seen: dict[tuple[str, str], tuple[Holder | None, Account]] = {}
        self._api: object = None

    def end_cycle(self, interval: Interval) -> None:
        self._known, self._seen, self._api = self._seen, {}, interval.snapshot.api

    def sort(
        self,
        interval: Interval,
        device: Device,
        processes: Sequence[Process],
        holders: Sequence[Account],
        waiting: Callable[[Key], Account | None] | None = None,
    ) -> Use:
        """`waiting` gives the account in which the time of an unverified holder waits."""
        use = Use({}, [])
        by_id = {account.holder.container_id: account for account in holders if account.allocations}
        for process in processes:
            account = by_id.get(process.container_id) if process.container_id else None
            if process.on_host:
                account = self._without_grant(device, "", None)
            elif account is None:
                user = self._user(interval, device, process.container_id)
                if user is None and not (process.container_id and by_id and "" not in by_id):
                    use.unplaced.append(process)
                    continue
                if user is not None:
                    account = _of_holder(user, holders) or (waiting(user.name) if waiting else None)
                    if account is None and self._has_no_grant(interval, device, user):
                        account = self._without_grant(device, process.container_id, user)
            use.processes.setdefault(account, []).append(process)
        return use

    def _user(self, interval: Interval, device: Device, container_id: str) -> Holder | None:
        old = self._known.get((device.id, container_id), (None,))[0]
        if not container_id or (old and interval.snapshot.api is self._api):
            return old
        new = interval.directory.user(container_id, interval.snapshot)
        return add_detail(old, new) if old and new else old or new

    def _has_no_grant(self, interval: Interval, device: Device, user: Holder) -> bool:
        """Only the kubelet can show that, and only for a container that it lists."""
        if any(
            a.status in UNRESOLVED and a.kind == "gpu" and a.holder.name == user.name
            for a in interval.resolution.allocations
        ):
            return False
        if (device.id, user.container_id) in self._known:
            return True
        kubelet = interval.snapshot.kubelet
        return kubelet is not None and any(
            container.name == user.container
            for pod in kubelet.pods
            if (pod.namespace, pod.name) == (user.namespace, user.pod)
            for container in pod.containers
        )

    def _without_grant(self, device: Device, container_id: str, user: Holder | None) -> Account:
        key = (device.id, container_id)
        known = self._seen.get(key) or self._known.get(key)
        if known is None or known[0] is not user:
            attributes = device.attributes | (user.attributes if user else EMPTY) | _NO_GRANT
            billed = (user.billed if user else EMPTY) | billed_as(device)
            # A restarted container has another id but the same series, so it must share the account.
            same = (account for _, account in self._seen.values() if account.attributes is attributes)
            known = (user, next(same, None) or Account(("use", *key), attributes, billed, device))
        self._seen[key] = known
        return known[1]


def _of_holder(user: Holder, holders: Sequence[Account]) -> Account | None:
    """By name, for a container that has been restarted and so has another id."""
    for account in holders:
        if (
            account.allocations
            and account.holder.name == user.name
            and same_uid(account.holder.pod_uid, user.pod_uid)
        ):
            return account
    return None
