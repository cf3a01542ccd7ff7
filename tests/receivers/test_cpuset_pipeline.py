import pytest
import yaml

from otel_dra.simulator.node import SimulatedNode
from otel_dra.simulator.scenario import from_plain
from tests.support.agent import ROOT, Running, merged, rig
from tests.support.cpus import claiming, plain
from tests.support.ports import free_port
from tests.support.waiting import wait_for

MACHINE = {"sockets": 2, "cores_per_socket": 4, "reserved": "0,8"}


@pytest.mark.parametrize("mode", ["numanode", "socket", "machine", "individual"])
def test_each_mode_of_the_driver_gives_one_series_for_a_claim_and_the_same_totals(mode):
    pods = [claiming("a", "2-5", cpu_load=0.5, pod={"workload": "Deployment/web"}), plain("b")]
    scenario = {"cpus": MACHINE, "dra": {"cpu_mode": mode}, "pods": pods}
    with rig(scenario, api=True, receivers=("cpuset",)) as agent:
        wait_for(lambda: agent.step(0).series("dra.cpu.available_cpus"), "the slices")
        agent.step(times=3)
        attributes, assigned = agent.one("dra.allocation.cpu.assigned")
        assert (assigned, attributes["dra.claim.name"], attributes["k8s.deployment.name"]) == (
            4,
            "a-0",
            "web",
        )
        assert "dra.device.name" not in attributes
        assert {info["dra.cpuset"] for info, _ in agent.series("dra.allocation.info")} == {"2-5"}
        assert [agent.total(f"dra.cpu.{name}_cpus") for name in ("reserved", "available")] == [2, 10]
        assert agent.total("dra.usage.cpu.time", dra_usage_state="busy") == pytest.approx(60)


def test_the_cpu_only_config_serves_a_node_with_no_gpu(tmp_path):
    config = yaml.safe_load((ROOT / "pipelines/cpu-only.yaml").read_text())
    with SimulatedNode(from_plain({"pods": [claiming("a", "2-3")]})) as node:
        exporters = {"prometheus": None, "otlp_grpc": {"endpoint": f"http://127.0.0.1:{free_port()}"}}
        changes = {"node": node.config()["node"], "exporters": exporters}
        with Running(merged(config, changes), tmp_path) as agent:
            ((_, assigned),) = wait_for(lambda: agent.scrape("dra_allocation_cpu_assigned", k8s_pod_name="a"))
            assert assigned == 2
            assert not agent.scrape("otel_dra_source_up", source="nvml")
