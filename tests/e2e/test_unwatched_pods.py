"""Pods that start, or start and end, on the real node while the agent is down."""

import contextlib
import time
from typing import NamedTuple

import pytest

from tests.e2e.harness import objects
from tests.e2e.harness.agent import Agent, simulated_gpus
from tests.e2e.harness.config import agent_config
from tests.e2e.harness.pod_cgroups import PodCgroups
from tests.e2e.harness.tap import Tap, seconds_held
from tests.support.waiting import wait_for

TOLERANCE = 2
"""Seconds. The API server's times are cut to the second, and the kubelet reports an end up to one late."""


class Outage(NamedTuple):
    tap: Tap
    cgroups: PodCgroups
    returned: float
    """When the agent was started again."""


@pytest.fixture(scope="module")
def outage(node, device_plugin, tmp_path_factory):
    """`stays` is made while the agent is down and deleted once it is back. `passes` is over by then."""
    directory = tmp_path_factory.mktemp("outage")
    node.apply(
        objects.namespace("stays"),
        objects.namespace("passes"),
        objects.claim_template("stays", "one-gpu", objects.GPU_REQUEST),
    )
    passing = {
        "limits": {"nvidia.com/gpu": "1"},
        "spec": {"restartPolicy": "Never"},
        "command": ["sleep", "6"],
    }
    with contextlib.closing(Tap(node)) as tap, PodCgroups(node) as cgroups:
        config = agent_config(
            simulated_gpus(directory),
            {"otlp_http": {"endpoint": tap.url}},
            node={"api_server": {"kubeconfig": str(node.kubeconfig_for())}, "pod_labels": ["team"]},
            service={"storage": {"directory": str(directory / "storage")}},
        )
        with Agent(node, directory / "agent", config) as agent:
            wait_for(lambda: any(p.value for p in tap.live("dra.usage.gpu.time")), "the first second")
            agent.kill()
            node.apply(
                objects.pod("stays", "job", claims={"gpu": "one-gpu"}, labels={"team": "red"}),
                objects.pod("passes", "job", labels={"team": "blue"}, **passing),
            )
            node.wait_for_pod("stays", "job")
            node.wait_for_pod("passes", "job", "Succeeded")
            returned = time.time()
            agent.start()
            labelled = {"k8s.namespace.name": "stays", "k8s.pod.label.team": "red", "dra.usage.state": "idle"}
            wait_for(lambda: any(p.value for p in tap.live("dra.usage.gpu.time", labelled)), "its idle time")
            node.delete_pod("stays", "job")
            wait_for(lambda: tap.events("dra.allocation.end", {"k8s.namespace.name": "stays"}), "its end")
            agent.stop()
    return Outage(tap, cgroups, returned)


def usage(tap, namespace):
    """The last totals, by label and state."""
    return {
        (point.attributes.get("k8s.pod.label.team"), point.attributes["dra.usage.state"]): point.value
        for point in tap.points("dra.usage.gpu.time", {"k8s.namespace.name": namespace})
        if point.value
    }


def test_a_pod_that_started_meanwhile_is_booked_from_its_start(outage):
    (start,) = outage.tap.events("dra.allocation.start", {"k8s.namespace.name": "stays"})
    (end,) = outage.tap.events("dra.allocation.end", {"k8s.namespace.name": "stays"})
    uid = end.attributes["k8s.pod.uid"]
    began, ended = outage.cgroups.began(uid), outage.cgroups.ended(uid)
    print(f"held {ended - began:.2f} s; booked {seconds_held(end, 'gpu'):.2f} s")
    assert start.attributes["dra.allocation.start_time"] == pytest.approx(began, abs=TOLERANCE)
    assert seconds_held(end, "gpu") == pytest.approx(ended - began, abs=TOLERANCE)
    assert end.attributes["dra.allocation.gpu.time.unknown"] >= outage.returned - began - TOLERANCE
    assert end.attributes["dra.allocation.incomplete"] is True
    assert sum(usage(outage.tap, "stays").values()) == pytest.approx(seconds_held(end, "gpu"))


def test_a_pod_that_came_and_went_meanwhile_is_booked_as_unknown_with_no_device(outage):
    (end,) = outage.tap.events("dra.allocation.end", {"k8s.namespace.name": "passes"})
    uid = end.attributes["k8s.pod.uid"]
    held = outage.cgroups.ended(uid) - outage.cgroups.began(uid)
    booked = usage(outage.tap, "passes")
    print(f"held {held:.2f} s; booked {booked}")
    assert booked == pytest.approx({("blue", "unknown"): held}, abs=TOLERANCE)
    assert end.attributes["dra.allocation.gpu.time.unknown"] == pytest.approx(booked["blue", "unknown"])
    assert (end.attributes.get("hw.id"), end.attributes["dra.allocation.incomplete"]) == (None, True)
