"""The whole pipeline, pushing to a server that enforces Datadog's documented limits."""

import pytest
import yaml

from otel_dra.simulator.stories import dense_node
from tests.support.agent import ROOT, rig
from tests.support.datadog import API_KEY, MAX_BYTES, DatadogIntake, tags
from tests.support.delivery import COUNTER, GAUGE, point


def test_the_agentless_preset_is_accepted_and_its_counts_add_up_under_the_workloads_tags():
    preset = yaml.safe_load((ROOT / "deploy/helm/otel-dra/presets/datadog-agentless.yaml").read_text())
    ((name, settings),) = ((k, v) for k, v in preset["config"]["exporters"].items() if "datadog" in k)
    with DatadogIntake() as intake:
        local = {"endpoint": intake.http_endpoint, "headers": {"dd-api-key": API_KEY}}
        with rig(dense_node(jobs=2), exporters={name: settings | local}) as running:
            last = {}  # A job's series leave the batch when it ends.
            for _ in range(2):
                last |= {(p.metric.name, p.attributes): p.value for p in running.step().points}
            running.agent.close(60)
            running.agent = None
    assert not intake.refusals
    assert intake.received_bytes > 3 * MAX_BYTES, "a cycle has to be split"
    for metric in ("dra.usage.gpu.time", "dra.allocation.gpu.time"):
        total = sum(value for (name, _), value in last.items() if name == metric)
        assert sum(p.value or 0 for p in intake.points(metric)) == pytest.approx(total)
        assert total > 0
    held = [attributes for attributes, _ in running.series("dra.allocation.info")]
    assert {(a["k8s.namespace.name"], a["k8s.pod.name"], a.get("dra.claim.name")) for a in held} == {
        (t["kube_namespace"], t["pod_name"], t.get("dra.claim.name"))
        for t in map(tags, intake.latest("dra.allocation.info"))
    }
    assert all("pod_name" not in tags(p) for p in intake.points("otel_dra.cycles"))
    assert "pod_name" in tags(intake.events("dra.allocation.start")[0])


@pytest.mark.parametrize(
    ("settings", "points", "refusal"),
    [
        ({"headers": {}}, [point(GAUGE, 1)], "no API key"),
        ({}, [point(COUNTER, 1)], "cumulative"),
        ({}, [point(GAUGE, 1, id=f"{n:01000}") for n in range(600)], "too large"),
        ({"cycles": -(10**9)}, [point(GAUGE, 1)], "out of time"),
    ],
)
def test_the_server_refuses_what_datadog_would(push, settings, points, refusal):
    with DatadogIntake() as intake:
        pusher = push(
            "http", endpoint=intake.http_endpoint, **{"headers": {"dd-api-key": API_KEY}} | settings
        )
        pusher.cycle(*points)
        pusher.drain()
    assert f"({refusal})" in pusher.problem()
