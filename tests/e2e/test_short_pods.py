"""76 pods that run for 0 to 3 s on real nodes, metered at the default interval.

Each node has two agents, one with the API server and one without, which see the same pods.
"""

import contextlib
import itertools
from collections import Counter, defaultdict
from typing import NamedTuple

import pytest

from otel_dra.simulator.scenario import gpu_uuid
from tests.e2e.harness import objects
from tests.e2e.harness.agent import Agent, simulated_gpus
from tests.e2e.harness.drivers import DevicePlugin
from tests.e2e.harness.pod_cgroups import PodCgroups
from tests.e2e.harness.tap import Tap, seconds_held
from tests.support.agent import merged, usual_config
from tests.support.waiting import wait_for

NAMESPACE = "short"
TOLERANCE = 0.25
PLUGIN_MINORS = range(8, 12)  # The DRA driver has those below.


class Kind(NamedTuple):
    pods: int
    at_once: int
    source: str
    type: str
    asks: dict


KINDS = {
    "gpu-claim": Kind(32, 4, "dra", "gpu", {"claims": {"device": "one-gpu"}}),
    "gpu-plugin": Kind(32, 4, "device_plugin", "gpu", {"limits": {"nvidia.com/gpu": "1"}}),
    "cpu-claim": Kind(6, 1, "dra", "cpu", {"claims": {"device": "one-cpu"}}),
    "cpu-static": Kind(6, 1, "cpu_manager", "cpu", {"limits": {"cpu": "1", "memory": "64Mi"}}),
}


class Truth(NamedTuple):
    kind: str
    uid: str
    claim: str | None
    began: float
    ended: float


class Metered(NamedTuple):
    """What the agents of both nodes sent, and the truth by pod name."""

    with_api: bool
    starts: list
    ends: list
    truth: dict


def name_of(event):
    return event.attributes["k8s.pod.name"]


@contextlib.contextmanager
def metering(node, directory, with_api):
    """Yields the tap of an agent that has finished its first cycle."""
    directory.mkdir()
    api = {"kubeconfig": str(node.kubeconfig_for()), "start_jitter": "0s"}
    library = simulated_gpus(directory, gpus=[{"minor": minor} for minor in range(PLUGIN_MINORS.stop)])
    with contextlib.closing(Tap(node)) as tap:
        config = usual_config({"otlp_http": {"endpoint": tap.url}})
        config["service"] = {"pipelines": config["service"]["pipelines"]}  # The default interval.
        own = {
            "node": {"api_server": api, "pod_labels": ["job"]} if with_api else {},
            "receivers": {"nvml": {"library": library}},
        }
        with Agent(node, directory, merged(config, own)):
            wait_for(lambda: tap.live("hw.power"), "the first reading", every=0.2)
            yield tap


def short_pod(kind, number):
    name, command = f"{kind}-{number}", ["sleep", str(number % 4)]
    own = {"labels": {"job": name, "kind": kind}, "spec": {"restartPolicy": "Never"}, "command": command}
    return objects.pod(NAMESPACE, name, **own, **KINDS[kind].asks)


def run_all(node_of):
    """Returns the finished pods. One is made as soon as another of its kind has finished."""
    path, nodes = f"/api/v1/namespaces/{NAMESPACE}/pods", set(node_of.values())
    waiting = {name: [short_pod(name, number) for number in range(kind.pods)] for name, kind in KINDS.items()}

    def all_have_finished():
        busy = [
            pod for node in nodes for pod in node.get(path, fieldSelector="status.phase!=Succeeded")["items"]
        ]
        if failed := [pod["status"] for pod in busy if pod["status"]["phase"] == "Failed"]:
            pytest.fail(f"a pod failed: {failed}")
        running = Counter(pod["metadata"]["labels"]["kind"] for pod in busy)
        finished = not busy and not any(waiting.values())
        for kind, pods in waiting.items():
            for _ in range(min(KINDS[kind].at_once - running[kind], len(pods))):
                node_of[kind].create_pod(pods.pop(0))
        return finished

    wait_for(all_have_finished, "the pods to finish", timeout=450, every=0.3)
    return [pod for node in nodes for pod in node.get(path)["items"]]


def wait_for_two_more_cycles(taps):
    """The first may have begun before the last pod ended."""

    def cycles(tap):
        return len(tap.points("otel_dra.cycles"))

    wanted = {tap: cycles(tap) + 2 for tap in taps}
    wait_for(lambda: all(cycles(tap) >= count for tap, count in wanted.items()), "two cycles", every=0.2)


@pytest.fixture(scope="module")
def runs(node, cpu_node, tmp_path_factory):
    directory = tmp_path_factory.mktemp("short")
    node_of = {kind: cpu_node if kind == "cpu-claim" else node for kind in KINDS}
    with contextlib.ExitStack() as stack:
        stack.enter_context(DevicePlugin(node, ids=[gpu_uuid(minor) for minor in PLUGIN_MINORS]))
        cgroups, taps = {}, {True: [], False: []}
        for one in (node, cpu_node):
            one.apply(
                objects.namespace(NAMESPACE),
                objects.claim_template(NAMESPACE, "one-gpu", objects.GPU_REQUEST),
                objects.claim_template(NAMESPACE, "one-cpu", objects.cpu_request(1)),
            )
            cgroups[one] = stack.enter_context(PodCgroups(one))
            for with_api, own in taps.items():
                files = directory / f"{one.cpu_manager_policy}-{'api' if with_api else 'alone'}"
                own.append(stack.enter_context(metering(one, files, with_api)))
        pods = run_all(node_of)
        wait_for_two_more_cycles([*taps[True], *taps[False]])

    truth = {}
    for pod in pods:
        kind = pod["metadata"]["labels"]["kind"]
        uid, seen = pod["metadata"]["uid"], cgroups[node_of[kind]]
        claim = pod["status"].get("resourceClaimStatuses", [{}])[0].get("resourceClaimName")
        truth[pod["metadata"]["name"]] = Truth(kind, uid, claim, seen.began(uid), seen.ended(uid))
    assert len(truth) == 76
    return {
        with_api: Metered(
            with_api,
            [event for tap in own for event in tap.events("dra.allocation.start")],
            [event for tap in own for event in tap.events("dra.allocation.end")],
            truth,
        )
        for with_api, own in taps.items()
    }


@pytest.fixture(params=[True, False], ids=["with the API server", "without"])
def metered(request, runs):
    return runs[request.param]


def test_each_pod_is_one_allocation_with_a_start_and_an_end(metered):
    assert Counter(map(name_of, metered.starts)) == Counter(metered.truth.keys())
    assert Counter(map(name_of, metered.ends)) == Counter(metered.truth.keys())
    ids = {name_of(event): event.attributes["dra.allocation.id"] for event in metered.starts}
    assert {name_of(event): event.attributes["dra.allocation.id"] for event in metered.ends} == ids
    assert len(set(ids.values())) == 76


def test_each_event_has_its_pod_its_claim_and_its_label(metered):
    for event in (*metered.starts, *metered.ends):
        truth = metered.truth[name_of(event)]
        expected = {
            "k8s.pod.uid": truth.uid,
            "k8s.container.name": "ctr",
            "dra.allocation.source": KINDS[truth.kind].source,
            "dra.claim.name": truth.claim,
            "k8s.pod.label.job": name_of(event) if metered.with_api else None,
        }
        assert {key: event.attributes.get(key) for key in expected} == expected, event


def test_each_time_held_is_within_a_quarter_second_of_the_pods_cgroups(metered):
    errors = defaultdict(dict)
    for event in metered.ends:
        name, truth = name_of(event), metered.truth[name_of(event)]
        start, end = (event.attributes[f"dra.allocation.{edge}_time"] for edge in ("start", "end"))
        held = truth.ended - truth.began
        errors["start"][name] = start - truth.began
        errors["end"][name] = end - truth.ended
        errors["end minus start"][name] = end - start - held
        errors["totals"][name] = seconds_held(event, KINDS[truth.kind].type) - held
    print("worst errors:", {what: f"{max(of.values(), key=abs):+.3f} s" for what, of in errors.items()})
    assert len(errors["totals"]) == 76
    assert {(what, n): e for what, of in errors.items() for n, e in of.items() if abs(e) > TOLERANCE} == {}


def test_none_is_incomplete_or_adopted(metered):
    flags = ("dra.allocation.incomplete", "dra.allocation.adopted")
    assert [
        (name_of(event), flag) for event in metered.ends for flag in flags if event.attributes[flag]
    ] == []


def test_no_two_holders_of_a_device_overlap(metered):
    turns = defaultdict(list)
    for event in metered.ends:
        kind, of = metered.truth[name_of(event)].kind, event.attributes
        device = of["hw.id"] if KINDS[kind].type == "gpu" else (kind, of["dra.cpuset"])
        turns[device].append((of["dra.allocation.start_time"], of["dra.allocation.end_time"], name_of(event)))
    handovers = [pair for held in turns.values() for pair in itertools.pairwise(sorted(held))]
    assert len(handovers) >= 76 - PLUGIN_MINORS.stop - 2
    assert [(first, second) for first, second in handovers if first[1] > second[0]] == []
