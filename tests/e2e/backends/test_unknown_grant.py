"""An init container at work on a device plugin's GPU: its series have a pod, and no source."""

import re

import pytest

from otel_dra.simulator.scenario import from_plain, gpu_uuid
from tests.e2e.backends.replay import replayed
from tests.e2e.backends.test_alerts import RULES
from tests.e2e.backends.test_dashboards import filled_in, panels, shown
from tests.e2e.backends.test_queries import NAMESPACE, POD, recipes

SECONDS = 120
FIRST, SECOND = ({"resources": {"nvidia.com/gpu": [gpu_uuid(gpu)]}} for gpu in (0, 1))
INIT = {**FIRST, "name": "init", "role": "init", "processes": [{"gpu": 0, "load": {"level": 0.9}}]}
PODS = [
    {"namespace": "vision", "name": "warming-up", "containers": [INIT, FIRST]},
    {"namespace": "research", "name": "asleep", "containers": [SECOND]},
]


@pytest.fixture(scope="module")
def recording(tmp_path_factory):
    scenario = from_plain({"gpus": [{"minor": 0}, {"minor": 1}], "pods": PODS})
    with replayed(scenario, SECONDS, tmp_path_factory.mktemp("init"), ("push", "scrape")) as recordings:
        yield recordings["push"]


def test_its_pod_is_not_called_idle(recording):
    assert recording.table("dra_allocation_gpu_idle_duration_seconds > 60", POD).keys() == {
        "warming-up",
        "asleep",
    }
    (panel,) = (panel for _, panel in panels("teams") if panel["title"] == "Holders that are idle now")
    table = filled_in(panel["targets"][0]["expr"], "teams", {})
    for query in RULES["GpuHeldButIdle"]["expr"], recipes()["Idle for over an hour"], table:
        assert recording.table(re.sub(r"\b3?600\b", "60", query), POD).keys() == {"asleep"}


def test_it_is_not_accused_of_use_without_a_grant(recording):
    assert recording.table(
        'dra_allocation_gpu_utilization_ratio{dra_allocation_source=""}', POD
    ) == pytest.approx({"warming-up": 0.9})
    assert recording.table(recipes()["Use without a grant"], POD) == {}
    assert shown(recording, "teams", "Use without a grant", POD) == {}


def test_its_work_is_on_its_namespaces_bill(recording):
    busy = shown(recording, "teams", "The bill", "team", column=1, team=NAMESPACE)
    assert busy == pytest.approx({"vision": 0.9 * SECONDS / 3600, "research": 0}, rel=0.1)
    assert recording.table(recipes()["Busy hours without an owner"], "hw_id") == {}
