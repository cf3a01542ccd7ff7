import json
import re

import pytest
import yaml

from otel_dra.node.cgroups import container_of, mount
from otel_dra.node.containers import ContainerReader
from otel_dra.simulator.cgroup_layouts import LAYOUTS
from otel_dra.simulator.node import SimulatedNode
from otel_dra.simulator.scenario import (
    Claim,
    ClaimedGpu,
    Container,
    Cpus,
    DraDrivers,
    Gpu,
    MigInstance,
    Pod,
    Process,
    Scenario,
    load_scenario,
)
from tests.support.sample_node import DATA, gpu_claim, pod_with, sample_node
from tests.support.waiting import wait_for


def containers(node):
    return ContainerReader(node.host_root).read()


def cgroup_file(node, pod, name, controller="cpuset"):
    path = containers(node).cgroups[pod.container_id(pod.containers[0])]
    return (mount(node.host_root, controller) / path / name).read_text()


def used_seconds(node, pod):
    if node.scenario.cgroups.startswith("v1"):
        return int(cgroup_file(node, pod, "cpuacct.usage", "cpuacct")) / 1e9
    return int(cgroup_file(node, pod, "cpu.stat").split()[1]) / 1e6


def ticks(node):
    rows = (line.split() for line in (node.host_root / "proc/stat").read_text().splitlines())
    return {int(row[0][3:]): list(map(int, row[1:])) for row in rows if re.fullmatch(r"cpu\d+", row[0])}


def plain_pod(name, **container):
    return Pod(namespace="n", name=name, containers=[Container(**container)])


def tree(node):
    return {str(path.relative_to(node.host_root)) for path in node.host_root.rglob("*")}


def test_links_and_cgroups_are_those_of_the_real_node():
    def shapes(names):
        return sorted(re.sub(r"[0-9a-f]{64}|[0-9a-f]{8}-[0-9a-f-]{27}", "ID", name) for name in names)

    real_links = (DATA / "kubelet-1.34/var-log-containers.txt").read_text().split()
    real_cgroups = (DATA / "kubelet-1.34/cpuset-cgroups.txt").read_text().split()
    with SimulatedNode(sample_node(), stepped=True) as node:
        links = [path.name for path in (node.host_root / "var/log/containers").iterdir()]
        root = node.host_root / "sys/fs/cgroup/cpuset"
        cgroups = [str(path.relative_to(root)) for path in root.glob("kubepods/**/cpuset.effective_cpus")]
    assert shapes(links) == shapes(real_links)
    assert shapes(cgroups) == shapes(line.partition(":")[0] for line in real_cgroups)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_agent_finds_containers_and_processes_in_every_layout(layout):
    pod = plain_pod("p", cpu_load=0.5, processes=[Process(gpu=0)])
    static = Pod(namespace="n", name="s", static=True, containers=[Container(cpus="1")])
    scenario = Scenario(
        cgroups=layout, cpus=Cpus(cores_per_socket=2), pods=[pod, static], host_processes=[Process(gpu=0)]
    )
    with SimulatedNode(scenario, stepped=True) as node:
        node.advance(10)
        found = containers(node)
        assert found.pod_uids == {pod.uid, static.uid}
        assert len(found.cgroups) == 4  # With the pause containers, and without CRI-O's monitors.
        effective = "cpuset.effective_cpus" if layout.startswith("v1") else "cpuset.cpus.effective"
        assert [cgroup_file(node, p, effective) for p in (pod, static)] == ["0,2-3\n", "1\n"]
        assert used_seconds(node, pod) == 5
        owners = [(node.host_root / f"proc/{pid}/cgroup").read_text() for pid, *_ in scenario.processes()]
        assert list(map(container_of, owners)) == ["", pod.container_id(pod.containers[0])]


def test_a_link_bears_its_containers_start_and_outlasts_it():
    pod = pod_with("job", gpu_claim("c", 0), start=5, end=20)
    with SimulatedNode(Scenario(epoch=1_800_000_000, pods=[pod]), stepped=True) as node:
        assert not containers(node).by_id
        node.advance(10)
        (link,) = containers(node).by_id.values()
        assert (link.pod_uid, link.started) == (pod.uid, 1_800_000_005 * 10**9)
        assert node.time_ns() == 1_800_000_010 * 10**9
        node.advance(10)
        assert containers(node).by_id
        assert containers(node).cgroups is None
        node.advance(60)
        assert not containers(node).by_id


def test_a_restarted_container_has_a_new_id_and_start():
    pod = plain_pod("p")
    with SimulatedNode(Scenario(pods=[pod]), stepped=True) as node:
        node.advance(30)
        pod.containers[0].restarts = 1
        node.update(node.scenario)
        found, new = containers(node), pod.container_id(pod.containers[0])
        assert found.by_id.keys() & found.cgroups.keys() == {new}
        assert (len(found.by_id), found.by_id[new].started) == (2, node.time_ns())


@pytest.mark.parametrize("layout", ["v2-systemd-crun", "v1-systemd-mixed"])
def test_jobs_leave_nothing_behind(layout):
    jobs = [pod_with(f"j{n}", Claim(name="c", cpus="2"), start=n, end=n + 1) for n in range(1, 30)]
    for job in jobs:
        job.containers[0].processes, job.containers[0].cpu_load = [Process(gpu=0)], 1.0
    with SimulatedNode(Scenario(cgroups=layout, pods=jobs), stepped=True) as node:
        before = tree(node)
        for _ in range(15):
            node.advance(7)
        assert tree(node) == before
        assert ticks(node)[2][0] == 2900  # The jobs that fell between two steps count too.


def test_an_intruder_burns_its_load_on_the_holders_cpus():
    holder = pod_with("holder", Claim(name="c", cpus="2-3"))
    holder.containers[0].cpu_load = 0.25
    intruder = plain_pod("intruder", effective_cpus="0-2", cpu_load=0.5)
    neighbour = plain_pod("neighbour", cpu_load=0.4)
    cpus = Cpus(cores_per_socket=3, reserved="0,5", interrupts=0.01)
    with SimulatedNode(Scenario(cpus=cpus, pods=[holder, intruder, neighbour]), stepped=True) as node:
        before = ticks(node)
        node.advance(10)
        after = ticks(node)
        assert [used_seconds(node, pod) for pod in (holder, intruder, neighbour)] == [5, 5, 4]
    assert [after[cpu][0] for cpu in range(6)] == [0, 200, 750, 250, 200, 0]
    assert {sum(after[cpu]) - sum(before[cpu]) for cpu in after} == {1000}


def test_an_overloaded_cpu_gives_no_more_than_it_has():
    pods = [plain_pod("a", cpus="1", cpu_load=1.0), plain_pod("b", effective_cpus="1", cpu_load=1.0)]
    with SimulatedNode(Scenario(pods=pods), stepped=True) as node:
        node.advance(10)
        assert [used_seconds(node, pod) for pod in pods] == [5, 5]
        assert ticks(node)[1][0] == 1000


def test_an_update_changes_the_rate_and_keeps_the_count():
    pod = plain_pod("p", cpu_load=1.0)
    with SimulatedNode(Scenario(pods=[pod]), stepped=True) as node:
        node.advance(10)
        pod.containers[0].cpu_load = 0.1
        node.update(node.scenario)
        node.advance(10)
        assert used_seconds(node, pod) == 11
        assert load_scenario(node.scenario_file).now() == 20


def test_the_shared_pool_follows_the_claims():
    pods = [plain_pod("p"), pod_with("q", Claim(name="c", cpus="4-7"), start=5, end=15)]
    with SimulatedNode(Scenario(cpus=Cpus(reserved="0"), pods=pods), stepped=True) as node:
        pools = []
        for _ in range(3):
            pools.append(cgroup_file(node, pods[0], "cpuset.cpus.effective").strip())
            node.advance(10)
    assert pools == ["1-15", "1-3,8-15", "1-15"]


def test_sysfs_shows_siblings_numa_nodes_and_offline_cpus():
    with SimulatedNode(Scenario(cpus=Cpus(sockets=2, cores_per_socket=2, offline="7")), stepped=True) as node:
        system = node.host_root / "sys/devices/system"
        assert (system / "node/node1/cpulist").read_text() == "2-3,6\n"
        assert (system / "cpu/cpu6/topology/core_cpus_list").read_text() == "2,6\n"
        assert not (system / "cpu/cpu7").exists()


@pytest.mark.parametrize("layout", ["per_claim", "single"])
def test_a_cpu_claim_has_a_cdi_spec_while_it_is_prepared(layout):
    def variables():
        specs = [json.loads(path.read_text()) for path in (node.host_root / "var/run/cdi").iterdir()]
        return [device["containerEdits"]["env"] for spec in specs for device in spec["devices"]]

    pods = [
        pod_with("p", Claim(name="c", cpus="2,3"), end=5),
        pod_with("broken", Claim(name="d", cpus="4", prepared=False)),
    ]
    with SimulatedNode(Scenario(dra=DraDrivers(cpu_specs=layout), pods=pods), stepped=True) as node:
        assert variables() == [[f"DRA_CPUSET_{node.claim_uid('team-a', 'c')}=2-3"]]
        node.advance(5)
        assert variables() == []


def test_a_mig_claims_spec_leads_to_its_instance():
    gpu = Gpu(minor=3, mig=[MigInstance(profile="1g.10gb", placement=2, gpu_instance=9, dynamic=True)])
    pod = pod_with("p", Claim(name="c", gpus=[ClaimedGpu(gpu=3, gpu_instance=9)]))
    with SimulatedNode(Scenario(gpus=[gpu], pods=[pod]), stepped=True) as node:
        uid = node.claim_uid("team-a", "c")
        spec = yaml.safe_load(
            (node.host_root / f"var/run/cdi/k8s.gpu.nvidia.com-claim_{uid}.yaml").read_text()
        )
        instance = node.host_root / "proc/driver/nvidia/capabilities/gpu3/mig/gi9"
        minors = [(instance / name).read_text().split()[1] for name in ("access", "ci0/access")]
    (device,) = spec["devices"]
    assert device["name"] == f"{uid}-gpu-3-mig-1g10gb-19-2"
    paths = [entry["path"] for entry in device["containerEdits"]["deviceNodes"]]
    assert paths == ["/dev/nvidia3", *(f"/dev/nvidia-caps/nvidia-cap{minor}" for minor in minors)]


def test_a_claim_keeps_its_uid_only_while_some_pod_uses_it():
    spans = [(0, 15), (10, 20), (20, None)]
    pods = [pod_with(f"p{start}", gpu_claim("c", 0), start=start, end=end) for start, end in spans]
    with SimulatedNode(Scenario(pods=pods), stepped=True) as node:
        first = node.claim_uid("team-a", "c")
        node.advance(17)
        assert node.claim_uid("team-a", "c") == first
        node.advance(3)
        assert node.claim_uid("team-a", "c") != first


def test_in_real_time_the_story_moves_by_itself():
    pod = Pod(namespace="n", name="p", start=0.2, containers=[Container(cpu_load=1.0)])
    with SimulatedNode(Scenario(pods=[pod])) as node:
        wait_for(lambda: containers(node).by_id, "the pod")
        wait_for(lambda: used_seconds(node, pod) > 0.05, "its CPU time")
        with pytest.raises(ValueError, match="stepped"):
            node.advance(1)


def test_the_socket_fits_however_deep_the_directory_is(tmp_path):
    with SimulatedNode(Scenario(), stepped=True, directory=tmp_path / ("x" * 120)) as node:
        assert node.socket.is_socket()
        assert node.config()["node"]["podresources_socket"] == str(node.socket)


@pytest.mark.parametrize(
    ("scenario", "complaint"),
    [
        (Scenario(cgroups="v2-systemd-containred"), 'did you mean "v2-systemd-containerd"'),
        (Scenario(pods=[plain_pod("p", claims=["c"])]), 'unknown claim "c"'),
        (
            Scenario(pods=[pod_with("p", Claim(name="c", gpus=[ClaimedGpu(gpu=0, gpu_instance=1)]))]),
            "not there",
        ),
    ],
)
def test_a_wrong_scenario_says_what_is_wrong(scenario, complaint):
    with pytest.raises(ValueError, match=complaint), SimulatedNode(scenario, stepped=True):
        pass
