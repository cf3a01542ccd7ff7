"""Everything fails in turn, and every completed cycle still reaches Prometheus."""

import itertools

import pytest

from tests.e2e.harness import objects
from tests.e2e.harness.agent import Agent, simulated_gpus
from tests.e2e.harness.config import agent_config
from tests.support.waiting import wait_for


def test_no_cycle_is_lost_to_outages_restarts_or_kill_9(node, collector, prometheus, tmp_path):
    node.apply(*objects.gpu_test1())
    node.wait_for_pod("gpu-test1", "pod1")
    target = f"127.0.0.1:{node.free_port()}"
    config = agent_config(
        simulated_gpus(tmp_path),
        {"otlp_grpc": {"endpoint": f"http://{collector.grpc_endpoint}"}, "prometheus": {"endpoint": target}},
        node={"api_server": {"kubeconfig": str(node.kubeconfig_for()), "start_jitter": "0s"}},
        service={"interval": "250ms", "storage": {"directory": str(tmp_path / "storage")}},
    )

    def cycles():
        """What the agent has committed in this run: /metrics shows nothing before that."""
        lines = node.http_get(f"http://{target}/metrics").splitlines()
        return sum(int(float(line.split()[-1])) for line in lines if line.startswith("otel_dra_cycles_total"))

    def let_pass(count):
        goal = wait_for(cycles, "a cycle") + count
        return wait_for(
            lambda: (done := cycles()) >= goal and done, f"{count} cycles", timeout=240, every=0.2
        )

    def samples(selector):
        (series,) = prometheus.query(f"{selector}[30m]")
        return series.samples

    with Agent(node, tmp_path / "agent", config) as agent:
        wait_for(lambda: prometheus.query('hw_power_watts{k8s_pod_name="pod1"}'), "the holder")
        collector.stop()
        first_run = let_pass(50)
        agent.kill()
        agent.start()
        let_pass(55)
        prometheus.stop()
        collector.start()
        node.restart("kubelet")
        let_pass(10)
        node.restart("kube-apiserver")
        second_run = let_pass(20)
        prometheus.start()

        def caught_up():
            counts = [
                value
                for series in prometheus.query("otel_dra_cycles_total[30m]")
                for _, value in series.samples
            ]
            return counts.count(0) == 2 and counts[-1] >= second_run

        wait_for(caught_up, "the backlog to drain", timeout=300, every=1)
        numbered = samples("otel_dra_cycles_total")
        held = samples('dra_allocation_info{k8s_pod_name="pod1"}')
        states = prometheus.query('dra_allocation_gpu_time_seconds_total{k8s_pod_name="pod1"}[30m]')

    # Each run counts 0, 2, 3, 4 and so on, because a new counter is first sent as 0.
    counts = [value for _, value in numbered]
    restart = counts.index(0, 1)
    for run, completed in ((counts[:restart], first_run), (counts[restart:], second_run)):
        assert run == [0, *range(2, len(run) + 1)]
        assert len(run) >= completed

    times = [moment for moment, _ in numbered if moment >= held[0][0]]
    assert [moment for moment, _ in held if moment <= times[-1]] == times, "the holder is in every cycle"
    for series in states:
        assert all(a[1] <= b[1] for a, b in itertools.pairwise(series.samples)), "no counter falls"
    booked = sum(dict(series.samples)[times[-1]] - dict(series.samples)[times[2]] for series in states)
    assert booked == pytest.approx(times[-1] - times[2], abs=0.05), "no second is lost or counted twice"
    assert (
        len({event.attributes["dra.allocation.id"] for event in collector.tap.events("dra.allocation.start")})
        == 1
    )
    assert collector.tap.events("dra.allocation.end") == []
