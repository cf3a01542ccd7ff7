"""The reader on a simulated API server that behaves."""

import json
import subprocess
import sys
import threading

import pytest

from otel_dra.node.api.access import check_access
from otel_dra.node.api.objects import parse_claim, parse_pod
from otel_dra.node.api.resources import DRA_VERSIONS
from otel_dra.node.api.settings import ApiServerSettings, is_enabled
from otel_dra.node.api.view import ClaimUse
from otel_dra.simulator.node import SimulatedNode
from otel_dra.simulator.scenario import Container, Cpus, DraDrivers, Gpu, Pod, Scenario, gpu_uuid
from otel_dra.simulator.stories import reference_node
from tests.support.api_reader import Reader
from tests.support.sample_node import DATA, gpu_claim, pod_with, sample_node
from tests.support.waiting import wait_for

CLAIM = ("team-a", "c")


def node_of(*pods, **more):
    return SimulatedNode(Scenario(gpus=[Gpu(minor=0)], pods=list(pods), **more), stepped=True, api=True)


@pytest.mark.parametrize("version", DRA_VERSIONS)
def test_the_first_view_says_what_the_real_server_said_of_the_sample_node(version):
    def real(file):
        items = json.loads((DATA / f"kubelet-1.34/{file}.json").read_text())["items"]
        return {(i["metadata"]["namespace"], i["metadata"]["name"]): json.dumps(i).encode() for i in items}

    def shape(pod):
        return pod.finished, [(c.name, c.role, c.claims, c.running, len(c.id)) for c in pod.containers]

    with SimulatedNode(sample_node(), stepped=True, api=True) as node:
        node.api.versions = [version, "v1alpha3"]
        with Reader(node.api.kubeconfig) as reader:
            view = reader.view()
    assert {name: shape(pod) for name, pod in view.pods.items()} == {
        name: shape(parse_pod(item, ()).pod) for name, item in real("pods").items()
    }
    claims = {name: parse_claim(item).results for name, item in real("resourceclaims").items()}
    assert {name: claim.results for name, claim in view.claims.items()} == {
        n: r for n, r in claims.items() if r
    }
    assert view.pools["gpu.nvidia.com", "node-a"].devices["gpu-3"].attributes["uuid"] == gpu_uuid(3)
    assert (view.pods_live, view.awaited, reader.problem) == (True, frozenset(), "")


def test_a_thousand_steady_cycles_make_no_request():
    with SimulatedNode(reference_node(), stepped=True, api=True) as node:
        with Reader(node.api.kubeconfig, namespace_labels=["cost-center"], cronjobs=True) as reader:
            for pod in node.scenario.pods:
                for claim in pod.claims:
                    reader.listed[pod.namespace, claim.name] = node.claim_uid(pod.namespace, claim.name)
            first = reader.view()
            for cycle in range(1000):
                if cycle % 50 == 0:  # The reader does not see the story's clock, and a step is slow.
                    node.advance(500)
                assert reader.view() is first
        assert node.api.requests == {
            "get discovery": 1,
            "list pods": 1,
            "watch pods": 1,
            "list resourceslices": 1,
            "watch resourceslices": 1,
            "get resourceclaims": 24,
            "get namespaces": 6,
        }


def test_a_change_that_attribution_ignores_keeps_the_view():
    pod = pod_with("p", gpu_claim("c", 0))
    with node_of(pod) as node, Reader(node.api.kubeconfig) as reader:
        first = reader.view()
        pod.labels = {"unlisted": "x"}
        node.update(node.scenario)
        assert reader.view() is first
        pod.labels = {"team": "x"}
        node.update(node.scenario)
        assert reader.view().pods["team-a", "p"].labels == {"team": "x"}


def test_a_finished_pod_still_says_when_it_ran_and_what_it_asked_for():
    container = Container(resources={"nvidia.com/gpu": [gpu_uuid(0)]})
    job = Pod(namespace="team-a", name="p", containers=[container], start=3, end=8)
    with node_of(job) as node, Reader(node.api.kubeconfig) as reader:
        epoch = node.time_ns() // 10**9
        node.advance(4)
        assert reader.view().pods["team-a", "p"].ended == 0
        node.advance(6)
        pod = reader.view().pods["team-a", "p"]
    assert (pod.started, pod.ended) == ((epoch + 3) * 10**9, (epoch + 8) * 10**9)
    assert pod.containers[0].resources == {"nvidia.com/gpu": 1}


def test_each_job_costs_one_request_and_is_forgotten():
    jobs = [pod_with(f"j{n}", gpu_claim(f"j{n}-gpu", 0), start=n, end=n + 1, lingers=1) for n in range(20)]
    with node_of(*jobs) as node, Reader(node.api.kubeconfig) as reader:
        for n in range(20):
            assert list(reader.view().claims) == [("team-a", f"j{n}-gpu")]
            node.advance(1)
        node.advance(1)
        assert (reader.view().pods, reader.view().claims) == ({}, {})
        assert (node.api.requests["get resourceclaims"], node.api.requests["list pods"]) == (20, 1)


@pytest.mark.parametrize("told_by", ["the pod", "the kubelet"])
def test_a_claims_name_that_is_used_again_is_fetched_again(told_by):
    pods = [pod_with("p", gpu_claim("c", 0), end=5), pod_with("p", gpu_claim("c", 1), start=5)]
    with node_of(*pods) as node:
        node.api.denied = set() if told_by == "the pod" else {"pods"}
        with Reader(node.api.kubeconfig) as reader:
            for device in ("gpu-0", "gpu-1"):
                reader.listed = {CLAIM: "" if told_by == "the pod" else node.claim_uid(*CLAIM)}
                claim = reader.view().claims[CLAIM]
                assert (claim.uid, claim.results[0].device) == (node.claim_uid(*CLAIM), device)
                node.advance(5)
        assert node.api.requests["get resourceclaims"] == 2


def test_a_uid_that_stays_different_is_not_fetched_over_and_over():
    with node_of(pod_with("p", gpu_claim("c", 0))) as node, Reader(node.api.kubeconfig) as reader:
        reader.view()
        reader.listed = {CLAIM: "another"}
        for _ in range(10):
            reader.view()
        assert node.api.requests["get resourceclaims"] == 2


def test_a_shared_claim_learns_of_its_second_pod():
    pods = [pod_with("a", gpu_claim("c", 0)), pod_with("b", gpu_claim("c", 0), start=5)]
    with node_of(*pods) as node, Reader(node.api.kubeconfig) as reader:
        reader.view()
        node.advance(5)
        assert reader.view().claims[CLAIM].reserved_for == (pods[0].uid, pods[1].uid)


def test_a_miss_is_cached_and_is_no_problem():
    with node_of() as node, Reader(node.api.kubeconfig, first_miss=600) as reader:
        reader.listed = {CLAIM: "", ("team-a", ""): "", ("team-a", "../x?watch=true"): ""}
        views = [reader.view() for _ in range(50)]
        assert (views[0].claims, views[0].awaited, reader.problem) == ({}, frozenset(), "")
        assert {key: n for key, n in node.api.requests.items() if "claims" in key} == {
            "get resourceclaims": 2
        }


def test_a_miss_is_tried_again_later():
    with node_of() as node, Reader(node.api.kubeconfig, first_miss=0.02, longest_miss=0.1) as reader:
        reader.listed = {("team-a", "shared"): ""}
        assert not reader.view().claims
        for item in json.loads((DATA / "kubelet-1.34/resourceclaims.json").read_text())["items"]:
            node.api.store.put("resourceclaims", item)
        assert list(reader.until(lambda view: view.claims).claims) == [("team-a", "shared")]


@pytest.mark.parametrize("opted_in", [False, True])
def test_namespace_labels_and_cronjobs_are_opt_in(opted_in):
    pod = pod_with("p", gpu_claim("c", 0), workload="Job/nightly-29", cronjob="nightly")
    options = {"namespace_labels": ["owner"], "cronjobs": True} if opted_in else {}
    with node_of(pod, namespace_labels={"team-a": {"owner": "x", "other": "y"}}) as node:
        with Reader(node.api.kubeconfig, **options) as reader:
            seen = reader.view().pods["team-a", "p"]
        assert seen.workload == ("Job", "nightly-29")
        assert (seen.cronjob, seen.namespace_labels) == (
            ("nightly", {"owner": "x"}) if opted_in else ("", {})
        )
        assert node.api.requests["get jobs"] == node.api.requests["get namespaces"] == opted_in


def test_a_new_pod_gets_its_namespaces_present_labels():
    pods = [Pod(namespace="n", name="old"), Pod(namespace="n", name="new", start=5)]
    with (
        node_of(*pods, namespace_labels={"n": {"owner": "before"}}) as node,
        Reader(node.api.kubeconfig, namespace_labels=["owner"], namespace_age=0) as reader,
    ):
        reader.view()
        node.scenario.namespace_labels = {"n": {"owner": "after"}}
        node.update(node.scenario)
        node.advance(5)
        assert reader.view(patience=0).pods["n", "new"].namespace_labels == {}
        assert reader.view().pods["n", "new"].namespace_labels == {"owner": "after"}


def test_static_pods_deployments_and_extended_resources_come_through():
    pods = [
        Pod(namespace="n", name="static", static=True, containers=[Container()]),
        pod_with("web", gpu_claim("c", 0, extended_resource="nvidia.com/gpu"), workload="Deployment/web"),
    ]
    with node_of(*pods) as node, Reader(node.api.kubeconfig) as reader:
        view = reader.view()
    assert view.pods["n", "static"].uid == pods[0].uid
    assert view.pods["team-a", "web"].workload == ("Deployment", "web")
    assert view.pods["team-a", "web"].containers[0].claims == (ClaimUse("c", "gpu"),)
    assert CLAIM in view.claims


def test_a_pool_follows_its_generations():
    cpus = Cpus(sockets=2, cores_per_socket=40, granted_by="dra")
    with (
        node_of(cpus=cpus, dra=DraDrivers(cpu_mode="individual")) as node,
        Reader(node.api.kubeconfig) as reader,
    ):
        pool = reader.view().pools["dra.cpu", "node-a"]
        assert (pool.complete, len(pool.devices)) == (True, 160)
        node.scenario.dra, node.scenario.gpus = DraDrivers(), []
        node.update(node.scenario)
        (pool,) = reader.view().pools.values()
        assert (pool.complete, list(pool.devices)) == (True, ["cpudevnuma000", "cpudevnuma001"])


def test_a_cluster_with_no_dra_api_is_healthy_and_a_later_one_is_found():
    with node_of(Pod(namespace="n", name="p")) as node:
        node.api.versions = []
        with Reader(node.api.kubeconfig, longest_miss=0.05) as reader:
            view = reader.view()
            assert (list(view.pods), view.pools, reader.problem) == ([("n", "p")], {}, "")
            node.api.versions = ["v1"]
            assert reader.until(lambda view: view.pools)


def test_an_upgrade_that_removes_the_version_in_use_is_followed():
    with node_of(pod_with("p", gpu_claim("c", 0), start=5)) as node:
        node.api.versions = ["v1beta1"]
        with Reader(node.api.kubeconfig) as reader:
            reader.view()
            node.api.versions = ["v1"]
            wait_for(lambda: node.api.requests["list resourceslices"] == 2, "a list in the new version")
            node.advance(5)
            assert CLAIM in reader.view().claims


def test_a_bookmark_spares_a_list_when_the_watch_is_renewed():
    with node_of() as node, Reader(node.api.kubeconfig, watch=0.1) as reader:
        reader.view()
        node.api.store.put("resourceclaims", {"metadata": {"name": "elsewhere"}})
        newest = node.api.store.version
        wait_for(lambda: [w.began_at for w in list(node.api.watchers)] == [newest] * 2, "renewed watches")
        assert node.api.requests["list pods"] == node.api.requests["list resourceslices"] == 1


def test_during_the_jitter_nothing_is_asked_and_claims_are_awaited_for_a_bounded_time():
    with node_of() as node, Reader(node.api.kubeconfig, jitter=1e9, awaited=0.1) as reader:
        reader.listed = {CLAIM: ""}
        assert reader.view(patience=3600).awaited == {CLAIM}
        reader.until(lambda view: not view.awaited)
        assert not node.api.requests
        assert not reader.telemetry.sources


@pytest.mark.parametrize("denied", [set(), {"pods"}], ids=["answered", "failed"])
def test_pods_are_awaited_until_their_watch_has_answered_or_failed(denied):
    with node_of() as node:
        node.api.denied = denied
        with Reader(node.api.kubeconfig, jitter=1e9) as reader:
            assert reader.view().pods_awaited
        with Reader(node.api.kubeconfig) as reader:
            view = reader.view()
        assert (view.pods_awaited, view.pods_live) == (False, not denied)


def test_close_ends_the_threads_and_the_watches():
    with node_of() as node:
        before = set(threading.enumerate())
        with Reader(node.api.kubeconfig) as reader:
            reader.view()
            threads = [t for t in set(threading.enumerate()) - before if t.name.startswith("api-")]
        assert len(threads) == 3
        wait_for(lambda: not node.api.connections and not any(t.is_alive() for t in threads), "their end")


def test_access_is_checked_for_each_verb_in_use():
    with node_of() as node:
        node.api.denied = {"watch pods", "jobs"}
        rights = check_access(ApiServerSettings(kubeconfig=str(node.api.kubeconfig), cronjobs=True))
    assert {f"{right.verb} {right.resource.plural}": right.allowed for right in rights} == {
        "list pods": True,
        "watch pods": False,
        "list resourceslices": True,
        "watch resourceslices": True,
        "get resourceclaims": True,
        "get jobs": False,
    }


def test_auto_means_in_a_cluster_or_with_a_kubeconfig(monkeypatch):
    assert not is_enabled(ApiServerSettings())
    assert is_enabled(ApiServerSettings(kubeconfig="file"))
    assert is_enabled(ApiServerSettings(enabled="true"))
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    assert is_enabled(ApiServerSettings())
    assert not is_enabled(ApiServerSettings(enabled="false"))


def test_importing_the_reader_loads_no_kubernetes():
    code = "import sys, otel_dra.node.api.reader; print(*{'kubernetes', 'urllib3'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == ""
