"""The API server reader, on a real API server."""

import pytest
import trustme

from otel_dra.node.api.access import check_access
from otel_dra.node.api.client import Client
from otel_dra.node.api.kubernetes_parts import incluster_config
from otel_dra.node.api.view import ClaimUse
from tests.e2e.harness import objects
from tests.e2e.harness.api_server import api_server
from tests.e2e.harness.node import AGENT_RULES
from tests.support.api_reader import Reader
from tests.support.waiting import wait_for

PODS = "/api/v1/namespaces/default/pods"
DRA = "/apis/resource.k8s.io/v1"
OPT_IN_RULES = (
    {"apiGroups": [""], "resources": ["namespaces"], "verbs": ["get"]},
    {"apiGroups": ["batch"], "resources": ["jobs"], "verbs": ["get"]},
)


def add_pod(server, name, node_name="node-a"):
    """With a claim of the same name, allocated as the scheduler would."""
    container = {"name": "ctr", "image": "none", "resources": {"claims": [{"name": "gpu"}]}}
    claims = [{"name": "gpu", "resourceClaimName": name}]
    result = {"request": "gpu", "driver": "gpu.nvidia.com", "pool": node_name, "device": "gpu-0"}
    server.create(
        f"{DRA}/namespaces/default/resourceclaims",
        name,
        spec={"devices": {"requests": [objects.GPU_REQUEST]}},
        status={"allocation": {"devices": {"results": [result]}}},
    )
    server.create(
        PODS, name, spec={"nodeName": node_name, "containers": [container], "resourceClaims": claims}
    )


def delete_pod(server, name):
    server.request("DELETE", f"{PODS}/{name}?gracePeriodSeconds=0")


def restart(server, dra_versions=("v1",)):
    server.kill()
    server.dra_versions = dra_versions
    server.start()


@pytest.fixture(scope="module")
def _server(tmp_path_factory):
    with api_server(tmp_path_factory.mktemp("api")) as server:
        for node_name in ("node-a", "node-b"):
            device = {"name": "gpu-0", "attributes": {"uuid": {"string": f"GPU-{node_name}"}}}
            device["capacity"] = {"memory": {"value": "80Gi"}}
            pool = {"name": node_name, "generation": 1, "resourceSliceCount": 1}
            spec = {"driver": "gpu.nvidia.com", "nodeName": node_name, "pool": pool, "devices": [device]}
            server.create(f"{DRA}/resourceslices", node_name, spec=spec)
        add_pod(server, "resident")
        add_pod(server, "elsewhere", "node-b")
        yield server


@pytest.fixture
def server(_server):
    if "v1" not in _server.dra_versions:
        restart(_server)
    _server.grant(AGENT_RULES)
    return _server


@pytest.fixture(scope="module")
def kubeconfig(_server):
    return _server.kubeconfig()


def denied(reader):
    return {
        f"{right.verb} {right.resource.plural}"
        for right in check_access(reader.settings)
        if not right.allowed
    }


def is_whole(view):
    return view.pods_live and ("default", "resident") in view.claims and view.pools


def test_only_this_node_is_read_and_steady_cycles_ask_nothing(server, kubeconfig):
    def requests():
        return [
            server.metric("apiserver_request_total", resource=resource)
            for resource in ("pods", "resourceslices", "resourceclaims")
        ]

    with Reader(kubeconfig) as reader:
        view = reader.until(is_whole)
        assert list(view.pods) == list(view.claims) == [("default", "resident")]
        assert list(view.pools) == [("gpu.nvidia.com", "node-a")]
        before = requests()
        assert all(reader.view() is view for _ in range(1000))
        assert requests() == before
        add_pod(server, "visitor")
        reader.until(lambda view: ("default", "visitor") in view.claims)
        delete_pod(server, "visitor")
        assert reader.until(lambda later: later == view)


def test_watches_are_renewed_without_a_list(server, kubeconfig):
    def count(verb):
        return server.metric("apiserver_request_total", resource="pods", verb=verb)

    with Reader(kubeconfig, watch=1) as reader:
        view = reader.until(is_whole)
        lists, watches = count("LIST"), count("WATCH")
        wait_for(lambda: count("WATCH") >= watches + 2, "two renewals", every=0.5)
        assert (count("LIST"), reader.problem) == (lists, "")
        assert reader.view() is view


@pytest.mark.parametrize("resource", ["pods", "resourceslices", "resourceclaims"])
def test_each_denial_is_named_costs_only_itself_and_is_mended_by_the_grant(server, kubeconfig, resource):
    (rule,) = (rule for rule in AGENT_RULES if rule["resources"] == [resource])
    server.grant(other for other in AGENT_RULES if other is not rule)
    reader = Reader(kubeconfig)
    reader.listed = {("default", "resident"): ""}
    wait_for(lambda: denied(reader) == {f"{verb} {resource}" for verb in rule["verbs"]}, "the denial")
    with reader:
        view = reader.view()
        parts = {"pods": view.pods, "resourceslices": view.pools, "resourceclaims": view.claims}
        assert [name for name, part in parts.items() if not part] == [resource]
        assert f"grant {' and '.join(rule['verbs'])} on {resource}" in reader.problem
        server.grant(AGENT_RULES)
        reader.until(lambda view: is_whole(view) and not reader.problem)
        assert not denied(reader)


def test_rights_taken_away_later_leave_the_view_standing(server, kubeconfig):
    with Reader(kubeconfig, watch=1) as reader:  # RBAC is applied when a watch is renewed.
        before = reader.until(is_whole)
        server.grant([])
        view = reader.until(lambda view: not view.pods_live and "resourceslices are denied" in reader.problem)
        assert (view.pods, view.claims, view.pools) == (before.pods, before.claims, before.pools)


def test_a_change_that_no_watch_saw_is_caught_up_with_after_a_restart(server, kubeconfig):
    with Reader(kubeconfig, watch=1) as reader:
        reader.until(is_whole)
        rules = [{**rule, "verbs": [v for v in rule["verbs"] if v != "watch"]} for rule in AGENT_RULES]
        server.grant(rules)
        reader.until_problem("pods are denied")
        add_pod(server, "missed")
        server.kill()
        reader.until_problem("cannot be reached")
        assert ("default", "resident") in reader.view().claims
        server.start()
        server.grant(AGENT_RULES)
        reader.until(lambda view: is_whole(view) and ("default", "missed") in view.claims)
    delete_pod(server, "missed")


def test_a_410_inside_a_200_brings_a_new_list(server, kubeconfig, monkeypatch):
    watch, refusals, stale = Client.watch, [], iter(["1"])

    def from_long_ago(self, path, resource, query):
        if resource.plural == "pods" and (version := next(stale, None)):
            refusals.append(
                server.request("GET", f"{path}?watch=true&resourceVersion={version}&timeoutSeconds=9")
            )
            query = {**query, "resourceVersion": version}
        return watch(self, path, resource, query)

    monkeypatch.setattr(Client, "watch", from_long_ago)
    lists = server.metric("apiserver_request_total", resource="pods", verb="LIST")
    with Reader(kubeconfig) as reader:
        wait_for(lambda: server.metric("apiserver_request_total", resource="pods", verb="LIST") == lists + 2)
        reader.until(lambda view: is_whole(view) and not reader.problem)
    assert b'"code":410' in refusals[0]


def test_each_dra_version_is_found_and_read_alike_as_the_server_changes(server, kubeconfig):
    with Reader(kubeconfig, longest_miss=0.5) as old_reader:
        expected = old_reader.until(is_whole)
        device = expected.pools["gpu.nvidia.com", "node-a"].devices["gpu-0"]
        assert (device.attributes, device.capacity) == ({"uuid": "GPU-node-a"}, {"memory": 80 * 2**30})
        for version in ("v1beta2", "v1beta1"):
            restart(server, [version])
            with Reader(kubeconfig) as reader:
                assert reader.until(is_whole) == expected
            assert server.metric(
                "apiserver_request_total", resource="resourceclaims", version=version, verb="GET"
            )
            assert old_reader.until_healthy() == expected
        restart(server, [])
        view = old_reader.until(lambda view: view.pods_live and not view.pools and not old_reader.problem)
        assert view.pods == expected.pods


def test_a_certificate_from_another_authority_is_refused(server, kubeconfig, tmp_path):
    trustme.CA().cert_pem.write_to_path(tmp_path / "ca.crt")
    (tmp_path / "config").write_text(kubeconfig.read_text().replace(str(server.certificate), "ca.crt"))
    with Reader(tmp_path / "config") as reader:
        assert not reader.view().pods
        assert "TLS with 127.0.0.1" in reader.problem


def test_in_a_pod_the_service_accounts_token_is_used_and_followed(server, tmp_path, monkeypatch):
    token = tmp_path / "token"
    token.write_text("expired")
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", str(server.port))
    monkeypatch.setattr(incluster_config, "SERVICE_TOKEN_FILENAME", str(token))
    monkeypatch.setattr(incluster_config, "SERVICE_CERT_FILENAME", str(server.certificate))
    with Reader(None) as reader:
        reader.until_problem("(401)")
        token.write_text(server.token())
        reader.until(lambda view: is_whole(view) and not reader.problem)


def test_real_controllers_pods_have_their_workloads_labels_and_claims(node):
    pod = objects.pod("owners", "", claims={"gpu": "single-gpu"}, labels={"team": "a"})
    template = {"metadata": {"labels": {"team": "a"}}, "spec": pod["spec"]}
    job = {"template": {**template, "spec": {**pod["spec"], "restartPolicy": "Never"}}}
    node.apply(
        objects.namespace("owners", {"owner": "x"}),
        objects.claim_template("owners", "single-gpu", objects.GPU_REQUEST),
        {
            "apiVersion": "apps/v1",
            "kind": "Deployment",
            "metadata": {"namespace": "owners", "name": "web"},
            "spec": {"selector": {"matchLabels": {"team": "a"}}, "template": template},
        },
        {
            "apiVersion": "batch/v1",
            "kind": "CronJob",
            "metadata": {"namespace": "owners", "name": "nightly"},
            "spec": {"schedule": "0 0 1 1 *", "suspend": True, "jobTemplate": {"spec": job}},
        },
    )
    node.kubectl("create", "job", "--namespace=owners", "--from=cronjob/nightly", "nightly-1")

    def running(view):
        return {
            name: pod for name, pod in view.pods.items() if name[0] == "owners" and pod.containers[0].running
        }

    kubeconfig = node.kubeconfig_for("reader", AGENT_RULES + OPT_IN_RULES)
    with node.network(), Reader(kubeconfig, namespace_labels=["owner"], cronjobs=True) as reader:
        view = reader.until(lambda view: len(running(view)) == 2 and not reader.problem)
    pods = running(view)
    assert {(pod.workload, pod.cronjob) for pod in pods.values()} == {
        (("Deployment", "web"), ""),
        (("Job", "nightly-1"), "nightly"),
    }
    for name, pod in pods.items():
        (claim,) = node.claims_of(*name)
        assert (pod.labels, pod.namespace_labels) == ({"team": "a"}, {"owner": "x"})
        assert pod.containers[0].claims == (ClaimUse(claim["metadata"]["name"]),)
        assert pod.containers[0].id == node.cgroup(*name).name
        assert view.claims["owners", claim["metadata"]["name"]].reserved_for == (pod.uid,)
