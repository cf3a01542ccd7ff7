"""Checks of the API server: each right that the config needs, and what the agent gets from it."""

from __future__ import annotations

import contextlib
import itertools
import re
import shlex
from collections.abc import Iterator
from typing import NamedTuple

import msgspec
from msgspec import Struct

from otel_dra.cli.doctor.examination import Examination
from otel_dra.cli.doctor.findings import Finding, counted, found, passed, skipped
from otel_dra.model.errors import Problem
from otel_dra.node.api.access import check_access
from otel_dra.node.api.client import ApiError, Client, decode
from otel_dra.node.api.resources import Resource
from otel_dra.node.api.timing import Timing
from otel_dra.node.api.watch import SOURCE

_NODES = Resource("", "nodes", ("get",), "kubelets' versions")
_WHO_AM_I = "/apis/authentication.k8s.io/v1/selfsubjectreviews"


class Release(NamedTuple):
    of: str
    version: tuple[int, int]
    has_dra: bool


class _Details(Struct, rename="camel"):
    username: str = ""
    kubelet_version: str = ""


class _Status(Struct, rename="camel"):
    user_info: _Details = msgspec.field(default_factory=_Details)
    node_info: _Details = msgspec.field(default_factory=_Details)


class _Reply(Struct, rename="camel"):
    """What is wanted of a SelfSubjectReview, of a Node, and of /version."""

    status: _Status = msgspec.field(default_factory=_Status)
    git_version: str = ""


def check_rights(exam: Examination) -> Iterator[Finding]:
    node = exam.config.node
    try:
        rights = check_access(node.api_server, node.namespace_labels)
    except ApiError as error:
        problem = Problem.of(error)
        yield found(problem.cause or "api_unreachable", problem.detail)
        return
    user = "" if all(right.allowed for right in rights) else _user(exam)
    for resource, group in itertools.groupby(rights, lambda right: right.resource):
        if denied := [right.verb for right in group if not right.allowed]:
            yield found(
                "rbac_denied",
                f"{user or 'the agent'} may not {' or '.join(denied)} {resource.plural}, "
                f"so {resource.loss} are unknown",
                **_grant(resource, user),
            )
        else:
            yield passed(f"it may {' and '.join(resource.verbs)} {resource.plural}")


def check_view(exam: Examination) -> Iterator[Finding]:
    snapshot, problem = exam.evidence.snapshot, exam.sources.get(SOURCE)
    view, listed = snapshot.api, snapshot.kubelet
    if problem:
        yield found("api_degraded", problem, pod=exam.pod)
    elif view is None or not view.pods_live:
        yield skipped("it has not listed the pods yet")
    elif listed and listed.pods and not view.pods:
        yield found(
            "wrong_node_name",
            f'the API server has no pod on "{exam.config.node.node_name}", but the kubelet has some',
        )
    else:
        yield passed(f"it shows {counted(len(view.pods), 'pod')} on this node")


def release(exam: Examination) -> Release | None:
    """The kubelet's, if this account may read its Node, as the chart's may not. Else the API server's."""
    with _client(exam) as client:
        node = _ask(client, _NODES.path(name=exam.config.node.node_name))
        own = node.status.node_info.kubelet_version
        match = re.match(r"v([0-9]{1,3})\.([0-9]{1,3})", own or _ask(client, "/version").git_version)
        with contextlib.suppress(ApiError):
            version = (int(match[1]), int(match[2])) if match else (0, 0)
            has_dra = bool(client.dra_version())
            if match or not has_dra:
                return Release("the kubelet" if own else "the API server", version, has_dra)
    return None


def _user(exam: Examination) -> str:
    review = {"apiVersion": "authentication.k8s.io/v1", "kind": "SelfSubjectReview"}
    with _client(exam) as client:
        return _ask(client, _WHO_AM_I, msgspec.json.encode(review)).status.user_info.username


def _grant(resource: Resource, user: str) -> dict[str, str]:
    account = user.removeprefix("system:serviceaccount:")
    subject = (
        f"--user={user}" if user and account == user else f"--serviceaccount={account or 'NAMESPACE:NAME'}"
    )
    # Named after the account, so that mending one agent's rights takes away no other's.
    role = re.sub("[^a-z0-9:.-]+", "-", f"otel-dra:{account}:{resource.plural}".lower()).replace("::", ":")
    return {
        "role": role,
        "verbs": ",".join(resource.verbs),
        "resource": ".".join(filter(None, (resource.plural, resource.group))),
        "subject": shlex.quote(subject),
    }


def _client(exam: Examination) -> contextlib.closing[Client]:
    return contextlib.closing(Client(exam.config.node.api_server.kubeconfig, Timing(request=exam.timeout)))


def _ask(client: Client, path: str, body: bytes | None = None) -> _Reply:
    """An empty reply where there is none: these only add detail."""
    try:
        return decode(client.request(path, body=body), _Reply)
    except ApiError:
        return _Reply()
