import contextlib
import copy
import json
import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from otel_dra.node.api.client import ApiError
from otel_dra.node.api.objects import (
    SliceRecord,
    parse_claim,
    parse_metadata,
    parse_pod,
    parse_slice,
    pools_of,
)
from otel_dra.node.api.resources import DRA_VERSIONS
from otel_dra.node.api.view import ClaimUse, SliceDevice
from tests.support.sample_node import DATA


def sample(file):
    return {item["metadata"]["name"]: item for item in json.loads((DATA / file).read_text())["items"]}


def encoded(item):
    return json.dumps(item).encode()


PODS = sample("kubelet-1.34/pods.json")
CLAIMS = sample("kubelet-1.34/resourceclaims.json")
(SLICE,) = sample("apiserver-1.34/resourceslicelist.v1.json").values()


def pod(name="pod1", labels=(), status=(), **metadata):
    item = copy.deepcopy(PODS[name])
    item["metadata"].update(metadata, labels=dict(labels))
    item["status"].update(status)
    return parse_pod(encoded(item), ["team"])


@pytest.mark.parametrize("version", DRA_VERSIONS)
def test_each_versions_slices_and_claims_read_the_same(version):
    (item,) = sample(f"apiserver-1.34/resourceslicelist.{version}.json").values()
    device = parse_slice(encoded(item)).devices["cpudevnuma000"]
    assert device.capacity == {"dra.cpu/cpu": 6}
    assert device.attributes["dra.cpu/numaNodeID"] == 0
    assert device.attributes["dra.cpu/smtEnabled"] is True

    claims = sample(f"apiserver-1.34/resourceclaimlist.{version}.json")
    claim = parse_claim(encoded(claims["first-available"]))
    assert [(r.request, r.device, r.consumed) for r in claim.results] == [
        ("cpus/small", "cpudevnuma000", {"dra.cpu/cpu": 1.5})
    ]
    assert claim.reserved_for == ("e189c407-624d-4915-a6ae-e701e4ea63f4",)
    assert parse_claim(encoded(claims["no-capacity"])).results == ()


def test_admin_access_is_read_from_the_results():
    flagged = {
        name
        for name, item in CLAIMS.items()
        if any(r.admin_access for r in parse_claim(encoded(item)).results)
    }
    assert flagged == {"admin-gpu-4m27l"}


def test_a_containers_requests_are_joined_to_the_generated_claim():
    name = "split-requests-gpu-t7c48"
    uses = {container.name: container.claims for container in pod("split-requests").pod.containers}
    assert uses == {"left": (ClaimUse(name, "first"),), "right": (ClaimUse(name, "second"),), "bystander": ()}
    assert pod("shared-a").claims == ("shared",)


def test_containers_have_their_roles_ids_and_states():
    warmup, main = pod("init-holds-gpu").pod.containers
    assert (warmup.role, warmup.running, warmup.id[:8], len(warmup.id)) == ("init", True, "0b4ec193", 64)
    assert (main.role, main.running, main.id) == ("app", False, "")
    assert [container.role for container in pod("sidecar-holds-gpu").pod.containers] == ["sidecar", "app"]
    assert {name for name in PODS if pod(name).pod.finished} == {"finished"}


def test_a_finished_pod_held_its_devices_from_its_start_until_its_sandbox_went():
    finished = pod("finished").pod
    assert finished.started == 1_798_176_711 * 10**9
    assert finished.ended - finished.started == 4 * 10**9
    assert pod("finished", status={"conditions": None}).pod.ended - finished.started == 3 * 10**9


def test_a_pod_that_has_no_sandbox_yet_has_not_ended():
    assert (pod("broken").pod.started, pod("broken").pod.ended) == (1_798_176_711 * 10**9, 0)


@pytest.mark.parametrize(
    "written", [None, "", "noon", "2026-12-25T05:31:51", "0001-01-01T00:00:00Z", "9999-01-01T00:00:00Z"]
)
def test_an_impossible_start_is_no_start(written):
    assert pod(status={"startTime": written}).pod.started == 0


def test_only_the_limits_of_extended_resources_are_kept():
    item = copy.deepcopy(PODS["pod1"])
    native = {"cpu": "1", "hugepages-2Mi": "4Mi", "kubernetes.io/batch-cpu": "1"}
    odd = {"a.io/none": "0", "a.io/word": "x", "a.io/huge": "1e30"}
    extended = {"nvidia.com/gpu": "2", "nvidia.com/gpumem": "3k"}
    item["spec"]["containers"][0]["resources"]["limits"] = native | odd | extended
    (container,) = parse_pod(encoded(item), ()).pod.containers
    assert container.resources == {"nvidia.com/gpu": 2, "nvidia.com/gpumem": 3000}


def test_a_template_with_no_claim_yet_names_nothing():
    record = pod(status={"resourceClaimStatuses": [{"name": "gpu"}]})
    assert record.claims == record.pod.containers[0].claims == ()


def test_an_extended_resource_maps_each_container_to_its_request():
    mappings = [
        {"containerName": name, "resourceName": "nvidia.com/gpu", "requestName": f"container-{n}-request-0"}
        for n, name in enumerate(["ctr", "other"])
    ]
    status = {"extendedResourceClaimStatus": {"resourceClaimName": "p-ext", "requestMappings": mappings}}
    record = pod("static-policy", status=status)
    assert record.claims == ("p-ext",)
    assert record.pod.containers[0].claims == (ClaimUse("p-ext", "container-0-request-0"),)


@pytest.mark.parametrize(
    ("kind", "name", "labels", "workload"),
    [
        ("ReplicaSet", "web-api-5d9", {"pod-template-hash": "5d9"}, ("Deployment", "web-api")),
        ("ReplicaSet", "web-5d9", {"rollouts-pod-template-hash": "5d9"}, ("Rollout", "web")),
        ("ReplicaSet", "web-5d9", {}, ("ReplicaSet", "web-5d9")),
        ("ReplicaSet", "web", {"pod-template-hash": "5d9"}, ("ReplicaSet", "web")),
        ("RayCluster", "ray-5d9", {"pod-template-hash": "5d9"}, ("RayCluster", "ray-5d9")),
    ],
)
def test_the_workload_is_the_controller_or_its_deployment(kind, name, labels, workload):
    owners = [
        {"kind": "ConfigMap", "name": "only-an-owner"},
        {"kind": kind, "name": name, "controller": True},
    ]
    assert pod(labels=labels, ownerReferences=owners).pod.workload == workload


def test_only_allow_listed_labels_are_kept():
    assert pod(labels={"team": "a", "customer": "b"}).pod.labels == {"team": "a"}


def test_only_a_mirror_pod_goes_by_its_config_hash():
    hashed = {"kubernetes.io/config.hash": "ab" * 16}
    owners = [{"kind": "Node", "name": "node-a", "controller": True}]
    mirror = pod(annotations={**hashed, "kubernetes.io/config.mirror": "ab" * 16}, ownerReferences=owners).pod
    assert (mirror.uid, mirror.workload) == ("ab" * 16, None)
    assert pod(annotations=hashed).pod.uid == PODS["pod1"]["metadata"]["uid"]


def test_a_pool_is_its_newest_generation_and_is_complete_when_all_slices_are_in():
    def record(generation, count, device):
        return SliceRecord("d", "p", generation, count, {device: SliceDevice()})

    slices = [record(1, 1, "old"), record(2, 2, "a"), record(2, 2, "b")]
    pools = [pools_of(slices[:n])["d", "p"] for n in (1, 2, 3)]
    assert [(p.complete, list(p.devices)) for p in pools] == [
        (True, ["old"]),
        (False, ["a"]),
        (True, ["a", "b"]),
    ]


def capacity_of(quantity):
    item = copy.deepcopy(SLICE)
    item["spec"]["devices"] = [
        {"name": "d", "capacity": {"c": {"value": quantity}}, "attributes": {"a": {"ints": [1]}}}
    ]
    device = parse_slice(encoded(item)).devices["d"]
    assert device.attributes == {}
    return device.capacity.get("c")


@pytest.mark.parametrize(
    ("quantity", "amount"),
    [
        ("80Gi", 80 * 2**30),
        ("1500m", 1.5),
        ("1e3", 1000),
        ("2k", 2000),
        ("NaN", None),
        ("1e999999Ki", None),
        ("", None),
    ],
)
def test_quantities_are_read_with_their_suffixes(quantity, amount):
    assert capacity_of(quantity) == amount


@given(st.text("0123456789.eE+-KMGimnsNaInf_", max_size=12))
def test_a_quantity_is_finite_or_left_out(text):
    amount = capacity_of(text)
    assert amount is None or math.isfinite(amount)


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(max_size=5),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text(max_size=5), inner, max_size=2),
    max_leaves=4,
)
PARSERS = {
    "pod": (lambda data: parse_pod(data, ()), PODS["init-holds-gpu"]),
    "slice": (parse_slice, SLICE),
    "claim": (parse_claim, CLAIMS["shared"]),
    "metadata": (parse_metadata, CLAIMS["pod1-gpu-crnnb"]),
}


@pytest.mark.parametrize("kind", PARSERS)
@given(data=st.data())
def test_a_damaged_object_is_read_or_refused_with_an_api_error(kind, data):
    parse, item = PARSERS[kind]
    parent = item = copy.deepcopy(item)
    while True:
        key = data.draw(st.sampled_from(list(parent) if isinstance(parent, dict) else range(len(parent))))
        if not (parent[key] and isinstance(parent[key], dict | list)) or not data.draw(st.integers(0, 5)):
            break
        parent = parent[key]
    parent[key] = data.draw(JSON)
    whole = encoded(item)
    with contextlib.suppress(ApiError):
        parse(whole)
    with pytest.raises(ApiError):
        parse(whole[: data.draw(st.integers(0, len(whole) - 1))])


def test_a_star_allows_every_label():
    item = copy.deepcopy(PODS["pod1"])
    item["metadata"]["labels"] = {"team": "a", "customer": "b"}
    assert parse_pod(encoded(item), {"*"}).pod.labels == {"team": "a", "customer": "b"}
