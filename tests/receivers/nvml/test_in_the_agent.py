"""What takes the service too: the signals, the exit status, and the ledger."""

import signal

import pytest

from otel_dra.simulator.node import SimulatedNode
from otel_dra.simulator.scenario import from_plain, gpu_uuid
from tests.support.agent import Running, config_for, rig
from tests.support.nvml import nvml_children
from tests.support.waiting import wait_for


def test_signals_release_and_resume_and_a_changed_driver_ends_the_agent(tmp_path):
    scenario = from_plain({"gpus": [{"minor": 0}], "driver": {"faults": [{"kind": "mismatch", "start": 5}]}})
    with (
        SimulatedNode(scenario, stepped=True) as node,
        Running(config_for(node, {"prometheus": None}, ("nvml", "agent")), tmp_path) as agent,
    ):
        wait_for(lambda: agent.scrape("hw_power_watts"))
        agent.process.send_signal(signal.SIGUSR1)
        wait_for(lambda: not nvml_children(agent.process.pid) and not agent.scrape("hw_power_watts"))
        assert [value for _, value in agent.scrape("otel_dra_source_up", source="nvml")] == [0]
        agent.process.send_signal(signal.SIGUSR2)
        wait_for(lambda: agent.scrape("hw_power_watts"))
        node.advance(10)
        assert agent.process.wait(60) == 1
        assert "no longer matches" in agent.log


def test_holder_of_a_gpu_that_crashes_the_library_gets_unknown_time_and_its_xid():
    job = {"gpu": 0, "load": {"level": 0.5}}
    pod = {
        "namespace": "team",
        "name": "train",
        "claims": [{"name": "gpu", "gpus": [{"gpu": 0}]}],
        "containers": [{"claims": ["gpu"], "processes": [job]}],
    }
    gpu = {"minor": 0, "faults": [{"kind": "crash", "start": 25}], "xids": [{"at": 24, "code": 79}]}
    with rig({"gpus": [gpu, {"minor": 1}], "pods": [pod]}) as node:
        node.step(times=5)
        states = {
            state: node.total("dra.allocation.gpu.time", k8s_pod_name="train", dra_usage_state=state)
            for state in ("busy", "idle", "unknown")
        }
        assert states == pytest.approx({"busy": 10, "idle": 10, "unknown": 30})
        assert node.total("hw.status", hw_id=gpu_uuid(0), hw_state="degraded") == 1
        assert len(node.logged("nvidia.gpu.xid", k8s_pod_name="train", nvidia_xid_code="79")) == 1
