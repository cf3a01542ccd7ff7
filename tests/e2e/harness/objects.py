"""Kubernetes objects for test workloads, as dicts."""

import json

from tests.e2e.harness.tools import REPOSITORY

RESOURCE_API = "resource.k8s.io/v1"
GPU_REQUEST = {"name": "gpu", "exactly": {"deviceClassName": "gpu.nvidia.com"}}


def namespace(name, labels=None):
    return {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, "labels": labels or {}}}


def cpu_request(count):
    capacity = {"requests": {"dra.cpu/cpu": str(count)}}
    return {"name": "cpus", "exactly": {"deviceClassName": "dra.cpu", "capacity": capacity}}


def claim_template(namespace, name, *requests):
    return {
        "apiVersion": RESOURCE_API,
        "kind": "ResourceClaimTemplate",
        "metadata": {"namespace": namespace, "name": name},
        "spec": {"spec": {"devices": {"requests": list(requests)}}},
    }


def pod(namespace, name, *, claims=None, limits=None, labels=None, spec=None, **container):
    """A busybox pod with one container, `ctr`, which sleeps unless given a `command`.

    `claims` maps the pod's name for each claim to its template.
    """
    claims = claims or {}
    resources = {"claims": [{"name": claim} for claim in claims], "limits": limits or {}}
    image = {"image": "localhost/busybox:test", "imagePullPolicy": "Never"}
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"namespace": namespace, "name": name, "labels": labels or {}},
        "spec": {
            "terminationGracePeriodSeconds": 1,
            "containers": [{"name": "ctr", **image, "resources": resources, **container}],
            "resourceClaims": [{"name": c, "resourceClaimTemplateName": t} for c, t in claims.items()],
            **(spec or {}),
        },
    }


def gpu_test1():
    """The pod `gpu-test1/pod1`, whose container `ctr` has one GPU through the template `single-gpu`."""
    return [
        namespace("gpu-test1"),
        claim_template("gpu-test1", "single-gpu", GPU_REQUEST),
        pod("gpu-test1", "pod1", claims={"gpu": "single-gpu"}),
    ]


def samples():
    """data/applied-objects.json, without the classes and slices that the stand-in drivers publish."""
    items = json.loads((REPOSITORY / "tests/e2e/data/applied-objects.json").read_text())["items"]
    return [item for item in items if item["kind"] not in ("DeviceClass", "ResourceSlice")]
