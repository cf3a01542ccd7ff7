"""What a snapshot says of the time since the last, on a stepped node."""

import contextlib
import math
from pathlib import Path

import pytest

from otel_dra.node.edges import PATIENCE, Edges, Span
from otel_dra.simulator.cgroup_layouts import LAYOUTS
from otel_dra.simulator.cpu_time import UPTIME
from otel_dra.simulator.node import SimulatedNode
from otel_dra.simulator.scenario import from_plain
from tests.support.edges import GAPS, Watched, job, only, pinned, times, watched
from tests.support.waiting import wait_for


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_pod_within_one_interval_has_its_edges_its_run_and_its_devices(layout):
    with watched(job(start=2, end=7, **GAPS), job("other", gpu=1), cgroups=layout) as seen:
        spans = seen.after(10)
        pod = seen.node.scenario.pods[0]
        pid = seen.node.scenario.processes()[0][0]
    span, container_id = spans[pod.uid], pod.container_id(pod.containers[0])
    assert (list(spans), times(span), span.gone) == ([pod.uid], (2, 7), True)
    run = span.runs[container_id]
    assert (len(span.runs), times(run), run.pids, run.cpus, run.cpu_seconds) == (
        1,
        (3, 5),
        (pid,),
        None,
        None,
    )
    (listed,) = span.sighting.kubelet.pods
    assert (listed.name, [device.name for device in listed.containers[0].claims[0].devices]) == (
        "job",
        ["gpu-0"],
    )
    containers = span.sighting.containers
    assert (list(containers.by_id), containers.pod_uids) == ([container_id], {pod.uid})
    assert container_id in containers.cgroups


def test_a_quiet_node_has_empty_edges_and_is_listed_once_a_cycle():
    with watched(job()) as seen:
        seen.node.advance(10)
        assert seen.reader.read(30).edges == Edges()
        assert seen.node.kubelet.calls["List"] == 2


def test_a_span_grows_with_each_snapshot_and_is_then_forgotten():
    with watched(job(start=5, end=25, cleanup=10)) as seen:
        spans = [only(seen.after(10)) for _ in range(4)]
        assert [(times(span), span.gone, bool(span.sighting)) for span in spans] == [
            ((5, None), False, True),
            ((5, None), False, False),
            ((5, 25), False, False),
            ((5, 25), True, False),
        ]
        assert seen.after(PATIENCE) == {}
        assert seen.reader._watcher._lives.pods == {}


def test_a_pod_that_was_there_first_has_only_an_end():
    with watched(job(end=4, shutdown=1)) as seen:
        span = only(seen.after(10))
    assert (times(span), times(only(span.runs)), span.sighting) == ((None, 4), (None, 3), None)


def test_a_pod_that_never_had_a_child_ends_with_its_own_cgroup():
    stuck = job(start=1, end=4, cleanup=2)
    stuck["claims"][0]["prepared"] = False
    with watched(stuck) as seen:
        assert only(seen.after(10)) == Span(began=UPTIME + 1, ended=UPTIME + 6, gone=True)


def test_a_pod_that_stays_empty_for_long_ends_with_its_own_cgroup():
    with watched(job(start=1, end=4, cleanup=PATIENCE + 20)) as seen:
        assert times(only(seen.after(PATIENCE + 10))) == (1, None)
        assert times(only(seen.after(20))) == (1, PATIENCE + 24)


def test_a_pod_that_holds_nothing_has_no_sighting():
    with watched(pinned({}, start=1, end=2)) as seen:
        span = only(seen.after(10))
    assert (times(span), span.sighting) == ((1, 2), None)


def test_a_sighting_has_the_other_pods_that_name_its_devices():
    with watched(job(start=1, end=2), job("rival"), job("bystander", gpu=1)) as seen:
        assert [pod.name for pod in only(seen.after(10)).sighting.kubelet.pods] == ["job", "rival"]


def test_a_sighting_keeps_the_claim_and_the_pod_that_the_api_server_has_since_dropped():
    with watched(job(start=1, end=2, lingers=0, workload="Job/build"), job("other", gpu=1), api=True) as seen:
        api = only(seen.after(10)).sighting.api
    assert (list(api.pods), list(api.claims), api.awaited) == ([("ci", "job")], [("ci", "job-gpu")], set())
    assert api.pods["ci", "job"].workload == ("Job", "build")
    assert api.pools


def test_a_sighting_has_its_own_mig_instance():
    instances = [{"profile": "1g.10gb", "placement": n, "gpu_instance": 7 + n} for n in range(2)]
    pods = [job(start=1, end=2), job("other")]
    for pod, instance in zip(pods, (7, 8), strict=True):
        pod["claims"][0]["gpus"][0]["gpu_instance"] = instance
        pod["containers"][0]["processes"] = []
    with watched(*pods, gpus=[{"minor": 0, "mig": instances}]) as seen:
        assert only(only(seen.after(10)).sighting.mig_instances) == (0, 7, 0)


@pytest.mark.parametrize("layout", ["v1-cgroupfs-containerd", "v2-systemd-containerd", "v2-systemd-crun"])
@pytest.mark.parametrize(("start", "seconds"), [(2, 4), (-100, 6)])
def test_each_pinned_container_has_the_cpu_time_that_it_used(layout, start, seconds):
    one, two = {"name": "a", "cpus": "2-3", "cpu_load": 0.5}, {"name": "b", "cpus": "4", "cpu_load": 0.25}
    with watched(pinned(one, two, start=start, end=6), cgroups=layout) as seen:
        runs = only(seen.after(10)).runs.values()
    assert {run.cpus: run.cpu_seconds for run in runs} == {
        frozenset({2, 3}): seconds,
        frozenset({4}): seconds / 4,
    }


def test_a_run_that_ended_before_the_agent_began_is_not_added_to_the_next():
    def story(restarts):
        return from_plain({"pods": [pinned({"cpus": "2", "cpu_load": 1, "restarts": restarts}, end=30)]})

    with SimulatedNode(story(0), stepped=True) as node:
        node.advance(10)
        node.update(story(1))
        node.advance(5)
        seen = Watched(node)
        with contextlib.closing(seen.reader):
            seen.after(5)
            node.update(story(2))
            runs = only(seen.after(20)).runs.values()
    assert [(times(run), run.cpu_seconds) for run in runs] == [((None, 20), 10), ((20, 30), 10)]


def test_a_container_outside_its_pods_cgroup_has_no_cpu_time():
    with watched(pinned({"cpus": "2", "cpu_load": 1}, start=1, end=3), cgroups="v2-systemd-mixed") as seen:
        run = only(only(seen.after(10)).runs)
    assert (times(run), run.cpus, run.cpu_seconds) == ((1, 3), {2}, None)


def test_a_list_that_fails_is_tried_again():
    with watched(pinned({"cpus": "2"}), stepped=False) as seen:
        kubelet, calls = seen.node.kubelet, seen.node.kubelet.calls["List"]
        kubelet.nonsense = True
        seen.node.update(from_plain({"gpus": [{"minor": 0}], "pods": [job(start=0)]}))
        wait_for(lambda: kubelet.calls["List"] >= calls + 2, "a second try")
        kubelet.nonsense = False
        wait_for(lambda: any(span.sighting for span in seen.reader.read(30).edges.spans.values()))


def test_500_pods_in_one_burst_are_all_sighted_with_few_lists():
    pods = [pinned({"resources": {"example.com/slot": [f"s{n}"]}}, name=f"p{n}", start=0) for n in range(500)]
    with watched(stepped=False) as seen:
        began, sighted = seen.node.now(), set()
        seen.node.update(from_plain({"pods": pods}))

        def all_are_sighted():
            spans = seen.reader._watcher.take(None, None)[1].spans
            sighted.update(uid for uid, span in spans.items() if span.sighting and span.began)
            return len(sighted) == 500

        wait_for(all_are_sighted)
        assert seen.node.kubelet.calls["List"] - 1 <= math.ceil(10 * (seen.node.now() - began))


def test_what_happened_while_the_agent_stood_still_has_no_time():
    with watched(job("old", end=5), job(gpu=1, start=8, end=152), job("late", start=155)) as seen:
        seen.node.advance_unobserved(150)
        edges = seen.reader.read(30).edges
        old, new, late = (pod.uid for pod in seen.node.scenario.pods)
        assert (edges.watched, times(edges.spans[old]), edges.spans[old].gone) == (False, (None, None), True)
        assert times(edges.spans[new]) == times(only(edges.spans[new].runs)) == (None, None)
        assert edges.spans[new].sighting
        seen.node.advance(10)
        edges = seen.reader.read(30).edges
    assert (edges.watched, times(edges.spans[new]), times(edges.spans[late])) == (
        True,
        (None, 152),
        (155, None),
    )


def test_a_link_that_comes_after_its_container_has_ended_still_gives_a_run():
    with watched(job(start=1, end=9, shutdown=6)) as seen:
        links, aside = seen.node.host_root / "var/log/containers", seen.node.directory / "link"
        seen.node.observers.insert(0, lambda: [link.rename(aside) for link in links.iterdir()])
        seen.node.advance(4)
        del seen.node.observers[0]
        pod = seen.node.scenario.pods[0]
        aside.rename(links / f"job_ci_ctr-{pod.container_id(pod.containers[0])}.log")
        assert times(only(only(seen.after(1)).runs)) == (3, 3)


def test_the_watches_of_pods_that_have_gone_are_given_back():
    def watches():
        descriptor = seen.reader._watcher._inotify.fileno()
        return Path(f"/proc/self/fdinfo/{descriptor}").read_text().count("inotify wd:")

    with watched(*(job(f"job-{n}", start=1, end=15) for n in range(20))) as seen:
        before = watches()
        seen.after(10)
        assert watches() == before + 20
        seen.after(10)
        assert watches() == before
