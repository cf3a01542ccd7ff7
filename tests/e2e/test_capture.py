"""`capture`, `top` and `explain`, attached to an agent on the real node."""

import json

import pytest

from otel_dra.service.inspection import capture_file
from tests.e2e.harness import objects
from tests.e2e.harness.agent import Agent, simulated_gpus
from tests.support.inspection import replayed
from tests.support.waiting import wait_for

SECRET = "swordfish"
GUARANTEED = {"cpu": "1", "memory": "32Mi"}


@pytest.fixture(scope="module", autouse=True)
def workloads(node, device_plugin):
    environment = [{"name": "PASSWORD", "value": SECRET}]
    node.apply(
        *objects.gpu_test1(),
        objects.pod("gpu-test1", "legacy", limits={"nvidia.com/gpu": "1"}, labels={"team": "vision"}),
        objects.pod("gpu-test1", "pinned", limits=GUARANTEED, env=environment),
    )
    for name in ("pod1", "legacy", "pinned"):
        node.wait_for_pod("gpu-test1", name)


@pytest.fixture
def agent(node, collector, tmp_path):
    receivers, processors = ["nvml", "cpuset"], ["podresources", "usage"]
    pipeline = {"receivers": receivers, "processors": processors, "exporters": ["otlp_http"]}
    config = {
        "node": {"api_server": {"kubeconfig": str(node.kubeconfig_for())}, "pod_labels": ["team"]},
        "receivers": {"nvml": {"library": simulated_gpus(tmp_path)}, "cpuset": None},
        "processors": dict.fromkeys(processors),
        "exporters": {"otlp_http": {"endpoint": collector.http_endpoint, "headers": {"x-key": SECRET}}},
        "service": {"interval": "1s", "pipelines": {"metrics": pipeline}},
    }
    with Agent(node, tmp_path / "agent", config) as agent:
        for name, attributes in (
            ("dra.allocation.gpu.utilization", {"k8s.pod.label.team": "vision"}),
            ("dra.allocation.info", {"k8s.pod.name": "pod1", "dra.request.name": "gpu"}),
            ("dra.allocation.cpu.idle_duration", {"k8s.pod.name": "pinned"}),
        ):
            wait_for(lambda name=name, attributes=attributes: collector.tap.live(name, attributes), name)
        yield agent


def attributed(series):
    """Those of pods, as names and attributes."""
    return {
        (name, frozenset(attributes.items())) for name, attributes in series if "k8s.pod.name" in attributes
    }


def replay(path):
    points, _ = replayed(capture_file.read(path))
    return attributed((point.metric.name, dict(point.attributes.items)) for point in points)


def test_a_capture_replays_to_the_series_that_the_collector_got(agent, collector, tmp_path):
    plain, anonymous = tmp_path / "plain.capture", tmp_path / "anonymous.capture"
    agent.cli("capture", "--output", plain)
    agent.cli("capture", "--replay", plain, "--anonymize", "--output", anonymous)

    arrived = attributed((point.name, point.attributes) for point in collector.tap.live())
    assert {dict(attributes)["k8s.pod.name"] for _, attributes in arrived} == {"pod1", "legacy", "pinned"}
    assert replay(plain) == arrived

    def keys_of(series):
        return sorted((name, sorted(dict(attributes))) for name, attributes in series)

    assert keys_of(replay(anonymous)) == keys_of(arrived)
    assert SECRET not in plain.read_text()
    private = (
        "k8s.namespace.name",
        "k8s.pod.name",
        "k8s.pod.uid",
        "k8s.pod.label.team",
        "dra.claim.name",
        "hw.id",
    )
    names = {value for _, attributes in arrived for key, value in attributes if key in private}
    assert [name for name in names if name in anonymous.read_text()] == []


def test_top_and_explain_name_the_real_holders(agent, node):
    overview = json.loads(agent.cli("top", "--format", "json"))
    assert overview["exporters"] == [{"name": "otlp_http", "problem": None}]  # So it is the agent's.
    held = {use["pod"]: gpu["id"] for gpu in overview["gpus"] for use in gpu["holders"]}
    assert held.keys() == {"pod1", "legacy"}
    assert [use["pod"] for use in overview["cpu_holders"]] == ["pinned"]

    text = agent.cli("explain", "pod", "gpu-test1/pod1")
    assert node.pod("gpu-test1", "pod1")["metadata"]["uid"] in text and held["pod1"] in text
    assert "from the static CPU manager" in agent.cli("explain", "pod", "gpu-test1/pinned", "--local")
