"""Asks the API server whether the agent has each right that it needs."""

from __future__ import annotations

import contextlib
from collections.abc import Collection
from typing import NamedTuple

import msgspec

from otel_dra.node.api.client import Client, decode
from otel_dra.node.api.resources import CLAIMS, JOBS, NAMESPACES, PODS, SLICES, Resource
from otel_dra.node.api.settings import ApiServerSettings
from otel_dra.node.api.timing import Timing

_REVIEWS = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews"


class Right(NamedTuple):
    resource: Resource
    """Its `loss` and `remedy` say what a denial costs and what mends it."""
    verb: str
    allowed: bool


class _Verdict(msgspec.Struct):
    allowed: bool


class _Review(msgspec.Struct):
    status: _Verdict


def check_access(settings: ApiServerSettings, namespace_labels: Collection[str] = ()) -> list[Right]:
    """Raises SourceError, with the remedy, if the server cannot be asked."""
    with contextlib.closing(Client(settings.kubeconfig, Timing())) as client:
        dra = bool(client.dra_version())
        used = {PODS: True, SLICES: dra, CLAIMS: dra, NAMESPACES: namespace_labels, JOBS: settings.cronjobs}
        return [
            Right(resource, verb, _is_allowed(client, resource, verb))
            for resource in used
            if used[resource]
            for verb in resource.verbs
        ]


def _is_allowed(client: Client, resource: Resource, verb: str) -> bool:
    # Every account may ask this about itself, and the server stores nothing.
    review = {
        "apiVersion": "authorization.k8s.io/v1",
        "kind": "SelfSubjectAccessReview",
        "spec": {"resourceAttributes": {"group": resource.group, "resource": resource.plural, "verb": verb}},
    }
    return decode(client.request(_REVIEWS, body=msgspec.json.encode(review)), _Review).status.allowed
