"""The cycle, in this process, on a simulated node."""

import logging
import math
import threading

import pytest

from otel_dra.model.batch import Event
from otel_dra.model.readings import Readings
from otel_dra.simulator.cgroup_layouts import LAYOUTS
from otel_dra.simulator.scenario import Load, Process, Xid, gpu_uuid
from tests.support.agent import rig
from tests.support.sample_node import sample_node
from tests.support.waiting import wait_for


def holder_of(running, minor):
    attributes, _ = running.one("hw.power", hw_id=gpu_uuid(minor))
    return (
        attributes.get("k8s.pod.name"),
        attributes.get("k8s.container.name"),
        attributes.get("dra.claim.name"),
    )


POD1 = ("pod1", "ctr", "pod1-gpu-crnnb")


def without_admin():
    scenario = sample_node()
    scenario.pods = [pod for pod in scenario.pods if pod.name != "admin"]
    return scenario


def test_each_hard_case_comes_out_as_its_truth():
    with rig(sample_node(), api=True) as running:
        running.node.kubelet.lists_finished = True
        running.step()
        assert [holder_of(running, minor) for minor in range(8)] == [
            POD1,
            ("split-requests", "left", "split-requests-gpu-t7c48"),
            ("split-requests", "right", "split-requests-gpu-t7c48"),
            (None, "ctr", "shared"),
            (None, None, None),
            ("init-holds-gpu", "warmup", "init-holds-gpu-gpu-xkj5g"),
            ("sidecar-holds-gpu", "sidecar", "sidecar-holds-gpu-gpu-mdrv7"),
            (None, None, None),
        ]
        info = {a["k8s.pod.name"]: a for a, _ in running.series("dra.allocation.info")}
        assert not info.keys() & {"admin", "broken", "finished"}
        assert [info[name]["dra.cpuset"] for name in ("cpus-a", "cpus-b", "static-policy")] == [
            "2-5",
            "6-9",
            "1",
        ]
        assert info["pod1"]["dra.claim.uid"] == running.node.claim_uid("gpu-test1", POD1[2])
        assert running.total("otel_dra.unresolved_allocations") == 0
        for bare in ("hw.energy", "hw.status", "nvidia.gpu.info"):
            assert running.series(bare) == running.series(bare, k8s_namespace_name=None) != []


def test_without_the_api_server_a_watcher_makes_holders_unresolved_rather_than_wrong():
    with rig(sample_node()) as running:
        assert holder_of(running, 0) == (None, None, None)
        assert running.total("otel_dra.unresolved_allocations", reason="claim_unverified") > 0


def test_the_kubelets_misbehaviour_stops_no_reading_and_each_cause_is_logged_once(caplog):
    with rig(without_admin(), receivers=("nvml", "agent")) as running, caplog.at_level(logging.WARNING):
        kubelet = running.node.kubelet

        def up():
            assert holder_of(running, 0) == POD1
            return running.total("otel_dra.source.up", source="podresources")

        kubelet.rejections = 3
        assert running.step() and up() == 1
        kubelet.nonsense = True
        assert running.step() and up() == 0
        kubelet.nonsense = False
        for trouble, value in (("hangs", True), ("rejections", math.inf)):
            setattr(kubelet, trouble, value)
            running.agent.collect(0.05)
            assert running.agent.telemetry.sources["podresources"].problem
            setattr(kubelet, trouble, 0)
        kubelet.stop()
        assert running.step() and up() == 0
        kubelet.start()
        wait_for(lambda: running.step() and up() == 1)
        said = [message for message in caplog.messages if message.startswith("podresources:")]
        assert len(said) == len(set(said)) >= 4
        assert running.logged("dra.allocation.end") == []


@pytest.mark.parametrize(("repeats", "problem"), [(1300, None), (1500, "over the limit of 64 MiB")])
def test_a_reply_is_read_up_to_64_mib(repeats, problem):
    scenario = sample_node()
    scenario.pods = scenario.pods[:1]
    with rig(scenario, receivers=("nvml", "agent")) as running:
        running.node.kubelet.repeats = repeats
        running.step()
        said = running.agent.telemetry.sources["podresources"].problem
        assert problem in said if problem else said is None
        assert (holder_of(running, 0), len(running.series("dra.allocation.info"))) == (POD1, 1)


def test_a_receiver_that_hangs_costs_only_its_own_readings_and_loses_no_event():
    with rig(without_admin()) as running:
        agent, release = running.agent, threading.Event()
        read = agent.receivers["cpuset"].read
        agent.receivers["cpuset"].read = lambda _: release.wait() and Readings(events=[Event("late", 1, "")])
        agent.collect(0.05)
        threads = threading.active_count()
        running.step(times=3)
        assert running.total("otel_dra.source.up", source="cpuset") == 0
        assert running.series("dra.cpu.allocated_cpus") == []
        assert threading.active_count() <= threads
        agent.receivers["cpuset"].read = read
        release.set()
        wait_for(lambda: running.step().series("dra.cpu.allocated_cpus") and running.series("hw.power"))
        assert len(running.logged("late")) == 1


def test_an_exporter_that_hangs_delays_no_other_and_its_losses_are_counted():
    with rig(without_admin(), exporters={"debug/stuck": None}, receivers=("agent",)) as running:
        release = threading.Event()
        running.agent.exporters["debug/stuck"].export = lambda batch: release.wait()
        for number in range(2, 14):
            running.agent.cycle()
            wait_for(lambda number=number: running.total("otel_dra.cycles") == number)
        assert running.total("otel_dra.exporter.dropped", exporter="debug/stuck", reason="queue_full") > 0
        release.set()


def pipelines(**processors):
    both = {"receivers": ["nvml"], "exporters": ["debug"]}
    return {
        "pipelines": {
            f"metrics/{name}": {**both, "processors": listed} for name, listed in processors.items()
        }
    }


def test_a_series_that_two_pipelines_give_is_sent_once_and_a_failing_processor_costs_only_its_pipeline():
    service = pipelines(again=["podresources"], broken=["filter"])
    with rig(without_admin(), service=service, processors={"filter": None}) as running:
        running.agent.processors["filter"].process = lambda batch, cycle: 1 / 0
        running.step(times=3)
        assert len(running.series("hw.power", k8s_pod_name="pod1")) == 1
        assert len(running.series("hw.power")) == 8
        assert running.total("otel_dra.exporter.dropped", reason="duplicate") > 0
        assert running.total("otel_dra.discarded_readings", source="filter") > 0


def test_the_filter_works_by_name_and_namespace_and_changes_no_bill():
    settings = {
        "include": {"metrics": ["hw_power_watts", "dra.usage.*"]},
        "exclude": {"metrics": ["*.energy"], "namespaces": ["team-*"], "events": ["*.end"]},
    }
    chain = {"processors": ["podresources", "usage", "filter"]}
    service = {"pipelines": {"metrics": chain, "logs": chain}}
    with rig(
        without_admin(), receivers=("nvml",), service=service, processors={"filter": settings}
    ) as running:
        running.step(times=2)
        names = {point.metric.name for point in running.points}
        assert names == {"hw.power", "dra.usage.gpu.time", "dra.usage.gpu.reserved_time"}
        assert {point.attributes.get("k8s.namespace.name") for point in running.points} == {"gpu-test1", None}
        assert running.total("dra.usage.gpu.time", k8s_namespace_name="gpu-test1") == 20
        assert [event["k8s.pod.name"] for event in running.logged("dra.allocation.start")] == ["pod1"]


def test_without_per_holder_only_the_bills_remain():
    with rig(without_admin(), processors={"usage": {"per_holder": False}}) as running:
        names = {point.metric.name for point in running.step().points if point.metric.name.startswith("dra.")}
        assert {"dra.usage.gpu.time", "dra.usage.cpu.time"} < names
        assert {name for name in names if name.startswith("dra.allocation.")} == {"dra.allocation.info"}


def test_an_xid_names_its_victim_after_the_pod_has_gone():
    scenario = without_admin()
    scenario.pods[0].end = 14
    scenario.gpus[0].xids = [Xid(at=13, code=79)]
    with rig(scenario, receivers=("nvml",)) as running:
        running.step()
        running.step()
        wait_for(lambda: running.logged("nvidia.gpu.xid") or not running.step(0.2))
        running.step(times=3)
        (event,) = running.logged("nvidia.gpu.xid")
        assert (event["k8s.pod.name"], event["dra.claim.name"], event["nvidia.xid.class"]) == (
            "pod1",
            POD1[2],
            "hardware",
        )
        assert running.one("nvidia.gpu.xid.last_time")[0]["k8s.pod.name"] == "pod1"
        assert running.total("nvidia.gpu.xid", k8s_pod_name=None) == 1


@pytest.mark.parametrize("names", [{}, {"mig_names": "placement", "cdi_names": "device"}], ids=["new", "old"])
def test_alike_mig_instances_are_told_apart_without_privilege_or_the_api_server(names):
    mig = [
        {"profile": "1g.10gb", "placement": n, "gpu_instance": 9 - n, "dynamic": not names} for n in range(3)
    ]
    pods = [
        {
            "namespace": "team",
            "name": f"gi{gi}",
            "claims": [{"name": f"c{gi}", "gpus": [{"gpu": 4, "gpu_instance": gi}]}],
            "containers": [
                {"claims": [f"c{gi}"], "processes": [{"gpu": 4, "gpu_instance": gi, "memory_mib": gi}]}
            ],
        }
        for gi in (7, 8)
    ]
    with rig(
        {"gpus": [{"minor": 4, "mig": mig}], "pods": pods, "dra": names}, receivers=("nvml",)
    ) as running:
        running.step()
        used = running.series("dra.allocation.gpu.memory.usage", dra_allocation_source="dra")
        assert {a["k8s.pod.name"]: value / 2**20 for a, value in used} == {"gi7": 7, "gi8": 8}
        assert running.one("hw.power")[0].get("k8s.namespace.name") is None


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_shared_gpus_processes_are_told_apart_in_every_cgroup_layout(layout):
    scenario = without_admin()
    scenario.cgroups, scenario.pods, scenario.gpus = layout, scenario.pods[2:4], scenario.gpus[3:4]
    for pod, level in zip(scenario.pods, (0.2, 0.5), strict=True):
        pod.containers[0].processes = [Process(gpu=3, load=Load(level=level))]
    with rig(scenario, receivers=("nvml",)) as running:
        used = {a["k8s.pod.name"]: v for a, v in running.step().series("dra.allocation.gpu.utilization")}
        assert used == pytest.approx({"shared-a": 0.2, "shared-b": 0.5}, abs=0.01)
        assert running.cycle.snapshot.containers.pod_uids == {pod.uid for pod in scenario.pods}


def test_the_ledger_outlives_a_restart_with_no_otlp_exporter(tmp_path):
    with rig(without_admin(), service={"storage": {"directory": str(tmp_path)}}) as running:
        running.step(times=2).stop()
        running.node.advance(50)
        running.start()
        running.step(times=2)
        states = {
            a["dra.usage.state"]: v for a, v in running.series("dra.allocation.gpu.time", k8s_pod_name="pod1")
        }
        assert states == {"busy": 0, "idle": 30, "unknown": 60}
        assert running.total("dra.allocation.cpu.time", k8s_pod_name="cpus-a") == pytest.approx(4 * 90)
        assert len(running.logged("dra.allocation.start", k8s_pod_name="pod1")) == 1


def test_an_init_containers_work_on_a_device_plugin_gpu_is_its_own():
    resources = {"nvidia.com/gpu": [gpu_uuid(0)]}
    init = {
        "name": "init",
        "role": "init",
        "resources": resources,
        "processes": [{"gpu": 0, "load": {"level": 0.9}}],
    }
    pod = {"namespace": "team", "name": "a", "containers": [init, {"resources": resources}]}
    with rig({"gpus": [{"minor": 0}], "pods": [pod]}, receivers=("nvml",)) as running:
        busy = running.step().total(
            "dra.allocation.gpu.time", k8s_container_name="init", dra_allocation_source=None
        )
        assert busy == pytest.approx(9)
