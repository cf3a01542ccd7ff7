"""Exclusive CPUs on the real node, under both CPU manager policies.

The node shares the machine's CPUs with everything else, so other tasks' time is asserted from below only.
"""

import os

import pytest
import yaml

from otel_dra.model.cpulist import format_cpu_list, parse_cpu_list
from tests.e2e.harness import objects, tools
from tests.e2e.harness.agent import Agent
from tests.support.waiting import wait_for

CPU = "dra.allocation.cpu."
BUSY_LOOP = ["sh", "-c", "while true; do :; done"]
GUARANTEED = {"cpu": "1", "memory": "64Mi"}
PATIENCE = 120


def cpu_only_agent(node, collector, directory):
    """pipelines/cpu-only.yaml, pointed at this node's API server and Collector."""
    config = yaml.safe_load((tools.REPOSITORY / "pipelines/cpu-only.yaml").read_text())
    config["node"]["api_server"] = {"kubeconfig": str(node.kubeconfig_for()), "start_jitter": "0s"}
    config["service"]["interval"] = "1s"
    config["exporters"]["prometheus"]["endpoint"] = f"127.0.0.1:{node.free_port()}"
    environment = {"OTEL_EXPORTER_OTLP_ENDPOINT": f"http://{collector.grpc_endpoint}"}
    agent = Agent(node, directory / "agent", config, environment=environment)
    agent.metrics_url = f"http://{config['exporters']['prometheus']['endpoint']}/metrics"
    return agent


@pytest.fixture
def namespace(host, request):
    """The test's own, whose pods are gone before the next test, as the machine has few CPUs to grant."""
    name = f"cpus-{request.function.__code__.co_firstlineno}"
    host.apply(objects.namespace(name), objects.claim_template(name, "one-cpu", objects.cpu_request(1)))
    yield name
    host.kubectl("delete", "pods", "--all", "--namespace", name, "--grace-period=1")


def total(collector, name, attributes=None):
    """None where there is no such series."""
    points = collector.tap.live(name, attributes)
    return sum(point.value for point in points) if points else None


def wait_for_values(collector, expected, attributes=None):
    def arrived():
        assert {name: total(collector, name, attributes) for name in expected} == expected
        return True

    wait_for(arrived, "these values in the Collector", PATIENCE, 0.2)


def seconds(collector, pod, state):
    return total(collector, CPU + "time", {"k8s.pod.name": pod, "dra.usage.state": state}) or 0


def test_a_guaranteed_pod_shows_its_static_cpu(node, collector, namespace, tmp_path):
    online = len(os.sched_getaffinity(0))
    with cpu_only_agent(node, collector, tmp_path):
        node.apply(
            objects.pod(namespace, "neighbour"),
            objects.pod(namespace, "guaranteed", limits=GUARANTEED, command=BUSY_LOOP),
        )
        uid = node.wait_for_pod(namespace, "guaranteed")["metadata"]["uid"]
        holder = {"k8s.pod.uid": uid, "k8s.container.name": "ctr", "dra.allocation.source": "cpu_manager"}
        wait_for_values(collector, {CPU + "assigned": 1, CPU + "overlap": 0, CPU + "drift": 0}, holder)
        (info,) = collector.tap.live("dra.allocation.info", holder)
        effective = (node.cgroup(namespace, "guaranteed") / "cpuset.effective_cpus").read_text().strip()
        assert (info.attributes["k8s.pod.name"], info.attributes["dra.cpuset"]) == ("guaranteed", effective)
        wait_for_values(collector, {"dra.cpu.free_cpus": online - 2, "dra.cpu.shared_pool_cpus": online - 1})
        wait_for(lambda: seconds(collector, "guaranteed", "busy") > 1, "busy time", PATIENCE)

        node.delete_pod(namespace, "guaranteed")
        wait_for_values(collector, {CPU + "assigned": None}, holder)
        wait_for_values(collector, {"dra.cpu.free_cpus": online - 1, "dra.cpu.shared_pool_cpus": online})
        assert not collector.tap.events("dra.cpuset.violation")


def test_claims_show_their_cpus_and_the_totals_follow_them(cpu_node, collector, namespace, tmp_path):
    node, capacity = cpu_node, len(cpu_node.cpu_driver.cpus)

    def wait_for_totals(active, prepared, waiting=0):
        totals = {
            "dra.cpu.allocated_cpus": active,
            "dra.cpu.available_cpus": capacity - active,
            "dra.cpu.reserved_cpus": os.cpu_count() - capacity,
            "dra.cpu.resource_claims_active": active,
            "dra.cpu.claim_allocated_cpus": prepared,
            "dra.cpu.prepare_claims.success": prepared,
            "dra.cpu.unprepare_claims": prepared - active,
            "dra.cpu.prepare_claims.error": None,
            "dra.cpu.prepare_claim.duration": None,
        }
        wait_for_values(collector, totals)
        wait_for_values(collector, {"dra.claims.awaiting_prepare": waiting}, {"dra.driver.name": "dra.cpu"})

    with cpu_only_agent(node, collector, tmp_path) as agent:
        wait_for_totals(active=0, prepared=0)
        for count, name in enumerate(("first", "second"), start=1):
            node.apply(objects.pod(namespace, name, claims={"cpus": "one-cpu"}))
            node.wait_for_pod(namespace, name)
            (claim,) = (claim["metadata"] for claim in node.claims_of(namespace, name))
            holder = {"k8s.pod.name": name, "dra.claim.name": claim["name"], "dra.driver.name": "dra.cpu"}
            wait_for_values(collector, {CPU + "assigned": 1, CPU + "drift": 0}, holder)
            (info,) = collector.tap.live("dra.allocation.info", holder)
            assert info.attributes["dra.cpuset"] == format_cpu_list(node.cpu_driver.granted[claim["uid"]])
            wait_for_totals(active=count, prepared=count)

        page = node.http_get(agent.metrics_url)
        assert "dra_cpu_prepare_claims_success_total{" in page
        tools.run(tools.PROMTOOL, "check", "metrics", input=page)

        node.delete_pod(namespace, "first")
        wait_for_totals(active=1, prepared=2)
        node.apply(objects.pod(namespace, "broken", claims={"cpus": "one-cpu"}))
        wait_for_totals(active=1, prepared=2, waiting=1)
        node.delete_pod(namespace, "broken")
        node.delete_pod(namespace, "second")
        wait_for_totals(active=0, prepared=2)


def test_a_neighbour_on_a_claims_cpu_is_overlap_one_event_and_foreign_time(
    cpu_node, collector, namespace, tmp_path
):
    node, victim = cpu_node, {"k8s.pod.name": "victim"}
    node.apply(objects.pod(namespace, "victim", claims={"cpus": "one-cpu"}))
    node.wait_for_pod(namespace, "victim")
    # A high weight, so that the loop gets its share of a machine that is busy with other things.
    node.apply(objects.pod(namespace, "neighbour", limits={"cpu": "1", "memory": "64Mi"}, command=BUSY_LOOP))
    node.wait_for_pod(namespace, "neighbour")
    (cpus,) = node.cpu_driver.granted.values()
    cpuset = node.cgroup(namespace, "neighbour") / "cpuset.cpus"
    usage = node.cgroup(namespace, "neighbour", controller="cpuacct") / "cpuacct.usage"
    wait_for(
        lambda: parse_cpu_list(cpuset.read_text()).isdisjoint(cpus), "the driver to confine the neighbour"
    )
    pool = cpuset.read_text()

    with cpu_only_agent(node, collector, tmp_path):
        wait_for_values(collector, {CPU + "overlap": 0, CPU + "drift": 0, CPU + "assigned": 1}, victim)
        wait_for(lambda: collector.tap.live(CPU + "idle_duration", victim), "a measured interval", PATIENCE)
        foreign = seconds(collector, "victim", "foreign")

        cpuset.write_text(format_cpu_list(parse_cpu_list(pool).union(cpus)))
        for pid in node.pids_in(namespace, "neighbour"):
            node.exec("taskset", "--pid", "--cpu-list", format_cpu_list(cpus), pid)
        used = int(usage.read_text())
        wait_for_values(collector, {CPU + "overlap": 1}, victim)
        (event,) = wait_for(lambda: collector.tap.events("dra.cpuset.violation"), "the event", PATIENCE)
        assert event.attributes["k8s.pod.name"] == "victim"
        assert event.attributes["dra.violation.intruders"] == f"{namespace}/neighbour/ctr"
        assert event.attributes["dra.violation.cpus"] == format_cpu_list(cpus)
        cycles = len(collector.tap.points(CPU + "overlap"))
        wait_for(lambda: len(collector.tap.points(CPU + "overlap")) > cycles + 3, "more cycles", PATIENCE)

        burnt = (int(usage.read_text()) - used) / 1e9
        cpuset.write_text(pool)
        wait_for_values(collector, {CPU + "overlap": 0}, victim)
        assert seconds(collector, "victim", "foreign") - foreign > 0.8 * burnt > 1
        assert seconds(collector, "victim", "busy") < 0.1
        assert len(collector.tap.events("dra.cpuset.violation")) == 1

        points = collector.tap.points(CPU + "time", victim)
        first, last = points[0].time, points[-1].time
        assert sum(p.value for p in points if p.time == last) == pytest.approx(last - first, abs=0.1)
