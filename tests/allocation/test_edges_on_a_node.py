"""Short pods of each kind, through the whole pipeline on a simulated node."""

import pytest

from otel_dra.simulator.scenario import gpu_uuid
from tests.support.agent import rig

SHORT = {"start": 2, "end": 8, "startup": 1, "shutdown": 2, "cleanup": 0.5}
"""Its containers run from 3 to 6."""
WORK = [{"gpu": 0, "load": {"level": 0.5}}]


def ends(*containers, claims=(), times=SHORT, api=True):
    """The end events by container, with their times on the story's clock."""
    pod = {"namespace": "ns", "name": "a", "labels": {"team": "red"}, **times}
    story = {
        "gpus": [{"minor": 0}],
        "pods": [{**pod, "claims": list(claims), "containers": list(containers)}],
    }
    node = {"pod_labels": ["team"]} if api else {}
    with rig(story, api=api, receivers=("nvml", "cpuset"), node=node) as running:
        epoch = running.cycle.snapshot.time / 1e9
        found = running.step(times=3).logged("dra.allocation.end")
        assert len(running.logged("dra.allocation.start")) == len(found)
        assert running.total("dra.usage.gpu.time") == pytest.approx(30)
    for end in found:
        assert (end["dra.allocation.incomplete"], end.get("k8s.pod.label.team")) == (
            False,
            "red" if api else None,
        )
        end["span"] = tuple(round(end[f"dra.allocation.{edge}_time"] - epoch, 3) for edge in ("start", "end"))
    return {end["k8s.container.name"]: end for end in found}


def seconds(end, kind):
    prefix = f"dra.allocation.{kind}.time."
    return {key.removeprefix(prefix): value for key, value in end.items() if key.startswith(prefix) and value}


@pytest.mark.parametrize("api", [True, False])
@pytest.mark.parametrize("grant", [{"claims": ["c"]}, {"resources": {"nvidia.com/gpu": [gpu_uuid(0)]}}])
def test_a_short_gpu_pod_has_its_edges_and_its_busy_time(grant, api):
    claims = [{"name": "c", "gpus": [{"gpu": 0}]}] if "claims" in grant else []
    end = ends({**grant, "processes": WORK}, claims=claims, api=api)["ctr"]
    assert (end["span"], seconds(end, "gpu")) == ((2, 8), pytest.approx({"busy": 1.5, "idle": 4.5}, abs=0.05))


@pytest.mark.parametrize("start", [2, 5.5, 9.5], ids=["between cycles", "running at one", "starting at one"])
@pytest.mark.parametrize("grant", [{"claims": ["c"]}, {"cpus": "2-3"}])
def test_a_short_cpu_pod_has_its_edges_and_its_busy_time(grant, start):
    claims = [{"name": "c", "cpus": "2-3"}] if "claims" in grant else []
    times = {**SHORT, "start": start, "end": start + 7}
    end = ends({**grant, "cpu_load": 0.5}, claims=claims, times=times)["ctr"]
    assert (end["span"], seconds(end, "cpu")) == (
        (start, start + 7),
        pytest.approx({"busy": 4, "unknown": 10}),
    )


def test_each_container_of_a_short_pod_has_its_cpus_for_the_pods_whole_span():
    found = ends({"name": "x", "cpus": "2"}, {"name": "y", "cpus": "3-4"})
    assert {name: (end["span"], sum(seconds(end, "cpu").values())) for name, end in found.items()} == {
        "x": ((2, 8), pytest.approx(6)),
        "y": ((2, 8), pytest.approx(12)),
    }


def test_two_containers_of_a_short_pod_share_its_gpu_for_its_whole_span():
    found = ends(
        *({"name": name, "claims": ["c"]} for name in "xy"), claims=[{"name": "c", "gpus": [{"gpu": 0}]}]
    )
    for end in (found["x"], found["y"]):
        assert (end["span"], seconds(end, "gpu")) == ((2, 8), pytest.approx({"idle": 3}))
        assert end["dra.allocation.gpu.reserved_time"] == pytest.approx(3)
