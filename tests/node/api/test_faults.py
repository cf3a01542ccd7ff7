"""The reader on an API server that refuses, fails or lies."""

import contextlib
import io
import json
import logging

import pytest
from hypothesis import given
from hypothesis import strategies as st

from otel_dra.model.catalog import agent
from otel_dra.node.api import client
from otel_dra.node.api.timing import Timing
from otel_dra.simulator.node import SimulatedNode
from otel_dra.simulator.scenario import Gpu, Scenario
from tests.support.api_reader import Reader
from tests.support.sample_node import DATA, gpu_claim, pod_with
from tests.support.waiting import wait_for

FIRST, SECOND = ("team-a", "first"), ("team-a", "second")
"""Each is the name of a pod and of its claim. The second comes at 5 s."""


@pytest.fixture
def node():
    pods = [pod_with("first", gpu_claim("first", 0)), pod_with("second", gpu_claim("second", 1), start=5)]
    with SimulatedNode(
        Scenario(gpus=[Gpu(minor=0), Gpu(minor=1)], pods=pods), stepped=True, api=True
    ) as node:
        yield node


def parts(view):
    return {"pods": view.pods, "resourceslices": view.pools, "resourceclaims": view.claims}


@pytest.mark.parametrize("resource", ["pods", "resourceslices", "resourceclaims"])
def test_a_resource_denied_from_the_start_costs_only_itself(node, resource):
    node.api.denied = {resource}
    with Reader(node.api.kubeconfig) as reader:
        reader.listed = {FIRST: ""}
        view = reader.view()
        assert {name for name, part in parts(view).items() if not part} == {resource}
        assert (view.pods_live, view.awaited) == (resource != "pods", frozenset())
        assert f" on {resource} " in reader.problem
        assert reader.telemetry.value(agent.SOURCE_UP, source="api_server") == 0
        node.api.denied = set()
        assert all(parts(reader.until_healthy()).values())


@pytest.mark.parametrize("resource", ["pods", "resourceslices", "resourceclaims"])
def test_a_resource_denied_later_keeps_what_it_had(node, resource):
    with Reader(node.api.kubeconfig) as reader:
        reader.listed = {FIRST: ""}
        before = reader.view()
        node.api.denied = {resource}
        node.advance(5)
        reader.listed[SECOND] = ""
        reader.until_problem(f"{resource} are denied")
        view = reader.view()
        assert parts(view)[resource] == parts(before)[resource]
        assert (SECOND in view.pods, SECOND in view.claims) == (
            resource != "pods",
            resource != "resourceclaims",
        )
        node.api.denied = set()
        reader.until_healthy()
        assert reader.until(lambda view: SECOND in view.pods and SECOND in view.claims)


def test_denied_claims_cost_one_request_for_all_of_them(node):
    node.api.denied = {"resourceclaims"}
    with Reader(node.api.kubeconfig, first_retry=600, longest_denied_retry=600) as reader:
        for n in range(50):
            reader.listed["team-a", f"claim-{n}"] = ""
            assert not reader.view().awaited
        assert node.api.requests["get resourceclaims"] == 1


def test_a_denied_watch_is_not_made_up_for_with_lists(node):
    node.api.denied = {"watch pods"}
    with Reader(node.api.kubeconfig) as reader:
        wait_for(lambda: node.api.requests["watch pods"] >= 3, "retries")
        assert (FIRST in reader.view().pods, reader.view().pods_live) == (True, False)
        assert node.api.requests["list pods"] == 1


def test_denied_namespaces_and_jobs_leave_the_pods_as_they_are(node):
    node.scenario.pods[0].workload = "Job/j"
    node.update(node.scenario)
    node.api.denied = {"namespaces", "jobs"}
    with Reader(node.api.kubeconfig, namespace_labels=["owner"], cronjobs=True) as reader:
        view = reader.view()
        assert (view.pods[FIRST].workload, list(view.claims)) == (("Job", "j"), [FIRST])
        assert "get on jobs of the API group batch" in reader.problem
        assert "get on namespaces" in reader.problem


def test_an_expired_version_brings_a_new_list_and_is_no_problem(node, caplog):
    with Reader(node.api.kubeconfig) as reader:
        reader.view()
        with node.api.store.changed:
            node.api.store.delete("pods", *FIRST)
            node.api.store.forget_history()
        reader.until(lambda view: view.pods_live and not view.pods)
        assert node.api.requests["list pods"] == 2
    assert not caplog.records


def test_a_server_that_is_behind_after_a_restore_is_listed_afresh(node):
    with Reader(node.api.kubeconfig) as reader:
        reader.view()
        node.api.stop()
        node.api.store.version = node.api.store.oldest = 1
        node.advance(5)
        node.api.start()
        assert reader.until(lambda view: view.pods_live and SECOND in view.pods)


def test_while_the_server_is_down_the_view_stands_and_no_cycle_waits(node):
    with Reader(node.api.kubeconfig) as reader:
        before = reader.view()
        node.api.stop()
        reader.until(lambda view: not view.pods_live and "cannot be reached" in reader.problem)
        node.advance(5)
        reader.listed = {SECOND: ""}
        view = reader.view(patience=3600)
        assert (parts(view), view.awaited) == (parts(before), frozenset())
        node.api.start()
        assert reader.until(lambda view: SECOND in view.pods and SECOND in view.claims and not reader.problem)


@pytest.mark.parametrize("at_start", [True, False])
@pytest.mark.parametrize(
    ("outage", "complaint"),
    [
        ("throttle", "throttled (429)"),
        ("error", "status 500"),
        ("nonsense", "not the Kubernetes object"),
        ("endless", "over the limit"),
    ],
)
def test_an_outage_is_named_without_the_token_and_is_survived(node, caplog, outage, complaint, at_start):
    caplog.set_level(logging.INFO)
    node.api.outage = outage if at_start else None
    with Reader(node.api.kubeconfig) as reader:
        reader.view()
        node.api.outage = outage
        reader.until_problem(complaint)
        assert node.api.token not in reader.problem + caplog.text
        node.advance(5)
        node.api.outage = None
        assert reader.until(lambda view: SECOND in view.claims and view.pools and not reader.problem)


def test_a_hung_server_is_noticed_through_its_silent_watches(node):
    with Reader(node.api.kubeconfig, request=1, silence=0.2) as reader:
        reader.until_healthy()
        node.api.outage = "hang"
        view = reader.until(lambda view: not view.pods_live and "does not answer in time" in reader.problem)
        assert FIRST in view.pods
        node.api.outage = None
        reader.until_healthy()


def test_cycles_stop_waiting_for_an_answer_that_does_not_come(node):
    with Reader(node.api.kubeconfig, patience=0.05, request=3600, awaited=3600) as reader:
        reader.view()
        node.api.outage = "hang"
        reader.listed = {SECOND: ""}
        assert reader.view(patience=0.1).awaited == {SECOND}
        assert reader.view(patience=3600).awaited == {SECOND}
        node.advance(5)
        node.api.outage = None
        assert not reader.until(lambda view: SECOND in view.claims).awaited


def test_a_rotated_token_is_picked_up_with_no_outage(node, caplog):
    with Reader(node.api.kubeconfig) as reader:
        reader.view()
        node.api.rotate_token()
        node.advance(5)
        assert SECOND in reader.view().claims
    assert not caplog.records


def test_one_malformed_pod_costs_only_itself(node, caplog):
    odd = {
        "metadata": {"namespace": "n", "name": "odd", "uid": "u"},
        "spec": {"nodeName": "node-a", "containers": 1},
    }
    node.api.store.put("pods", odd)
    with Reader(node.api.kubeconfig) as reader:
        assert (list(reader.view().pods), reader.problem) == ([FIRST], "")
        assert reader.telemetry.value(agent.DISCARDED_READINGS, source="api_server") == 1
    assert "n/odd" in caplog.text


def test_a_real_servers_events_bookmarks_and_410_are_followed(node, monkeypatch):
    files = ["watch-modified-deleted-bookmark.jsonl", "watch-410.jsonl"]
    streams = [(DATA / "apiserver-1.34" / file).read_bytes().splitlines() for file in files]
    versions, pools, watch = [], [], client.Client.watch

    def replay():
        for line in streams.pop(0):
            yield line
            pools.append(("dra.cpu", "node-a") in reader.view(patience=0).pools)

    def recorded(self, path, resource, query):
        if resource.plural == "pods" or not streams:
            return watch(self, path, resource, query)
        versions.append(query["resourceVersion"])
        return contextlib.nullcontext(replay())

    monkeypatch.setattr(client.Client, "watch", recorded)
    node.api.store.version = 222
    with (reader := Reader(node.api.kubeconfig)):
        wait_for(lambda: node.api.requests["list resourceslices"] >= 2, "a second list")
    assert (versions, pools) == (["222", "226"], [True, False, False, False])


@pytest.mark.parametrize(
    ("content", "complaint"),
    [
        (None, "No configuration found"),
        ("users: [{user: {token: s3cret", "malformed"),
        ("- s3cret", "malformed"),
        ("token with a line break", "malformed"),
    ],
)
def test_an_unusable_kubeconfig_is_named_and_not_quoted_and_is_read_again(node, tmp_path, content, complaint):
    file, good = tmp_path / "kubeconfig", node.api.kubeconfig.read_text()
    if content == "token with a line break":
        content = json.dumps(
            {**json.loads(good), "users": [{"name": "agent", "user": {"token": "s3cret\nx"}}]}
        )
    if content:
        file.write_text(content)
    with Reader(file) as reader:
        reader.until_problem(complaint)
        assert str(file) in reader.problem
        assert "s3cret" not in reader.problem
        file.write_text(good)
        reader.until_healthy()


def test_outside_a_cluster_with_no_kubeconfig_the_remedy_is_given():
    with Reader(None) as reader:
        reader.view()
        assert "set node.api_server.kubeconfig" in reader.problem


def test_pauses_grow_are_jittered_and_honour_retry_after():
    throttled = client.refusal(429, None, "7")
    pauses = {
        failures: [throttled.pause(failures, Timing()) - 7 for _ in range(20)] for failures in (1, 4, 999)
    }
    for failures, longest in {1: 1, 4: 8, 999: 60}.items():
        assert longest / 2 <= min(pauses[failures]) < max(pauses[failures]) <= longest
    assert [client.refusal(429, None, text).retry_after for text in ("86400", "soon", "-1")] == [300, 0, 0]


@given(st.lists(st.text("ab{}", min_size=1, max_size=20), max_size=8), st.integers(1, 30))
def test_a_watchs_lines_do_not_depend_on_how_they_arrive(lines, size):
    class Trickle(io.BytesIO):
        def read1(self, _):
            return self.read(size)

    assert [line.decode() for line in client._lines(Trickle("\n".join(lines).encode()))] == lines
