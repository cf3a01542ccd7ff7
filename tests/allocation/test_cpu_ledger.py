import shutil

import pytest

from otel_dra.model.subjects import Device
from otel_dra.simulator.cgroup_layouts import LAYOUTS
from otel_dra.simulator.scenario import gpu_uuid
from tests.support.cpus import CpuNode, claiming, plain

CPU = "dra.allocation.cpu."


@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_cgroup_layout_gives_time_and_overlap(layout):
    pods = claiming("a", "2-5", cpu_load=0.5), plain("b", effective_cpus="0-2", cpu_load=0.25)
    with CpuNode(*pods, cgroups=layout, cpus={"cores_per_socket": 3}) as node:
        node.run(2)
        assert node.seconds(pod="a") == {"busy": 40, "foreign": 5, "idle": 35}
        assert [node.value(CPU + name) for name in ("assigned", "overlap", "drift")] == [4, 1, 0]


def test_448_cpus_add_up_for_each_holder_and_for_the_bill():
    machine = {"sockets": 2, "cores_per_socket": 112, "offline": "447", "interrupts": 0.01}
    pods = [
        claiming(f"p{n}", f"{n * 13}-{n * 13 + 12},{n * 13 + 224}", cpu_load=n / 17) for n in range(1, 17)
    ]
    with CpuNode(*pods, plain("shared", cpu_load=1), cpus=machine) as node:
        node.run(3)
        for n in range(1, 17):
            expected = {"busy": 420 * n / 17, "kernel": 4.2, "idle": 420 * (0.99 - n / 17)}
            assert node.seconds(pod=f"p{n}") == pytest.approx(expected, abs=0.01)
        assert node.value("dra.usage.cpu.time") == pytest.approx(16 * 420)
        assert (
            node.value(CPU + "overlap") == node.value(CPU + "drift") == node.value(CPU + "shared_cores") == 0
        )


def test_static_cpus_are_accounted_like_claims():
    with CpuNode(plain("a", cpus="1-2", cpu_load=0.75), plain("b")) as node:
        node.run()
        assert node.by(CPU + "assigned", "dra.allocation.source") == {"cpu_manager": 2}
        assert node.seconds() == {"busy": 15, "idle": 5}


def test_a_pod_level_set_is_held_by_the_containers_without_their_own():
    containers = [{"name": "own", "cpus": "4", "cpu_load": 1}, {"name": "x", "cpu_load": 0.5}, {"name": "y"}]
    with CpuNode({"namespace": "ns", "name": "a", "cpus": "4-7", "containers": containers}) as node:
        node.run(3)
        assert node.by(CPU + "assigned", "k8s.container.name") == {"own": 1, None: 3}
        assert node.seconds().keys() == {"busy", "idle"}
        assert node.value(CPU + "time") == pytest.approx(120)
        assert (node.value(CPU + "overlap"), node.value(CPU + "drift"), node.violations()) == (0, 0, [])


def test_a_containers_usage_is_spread_over_its_claims():
    with CpuNode(claiming("a", "1", "2-4", cpu_load=0.5)) as node:
        node.run()
        assert node.seconds(claim="a-0") == {"busy": 5, "idle": 5}
        assert node.seconds(claim="a-1") == {"busy": 15, "idle": 15}
        assert node.by(CPU + "drift", "claim") == {"a-0": 0, "a-1": 0}


def test_an_intruders_time_goes_to_the_claim_on_which_it_may_run():
    with CpuNode(
        claiming("a", "2-3", "4", cpu_load=0.25), plain("b", effective_cpus="2-3", cpu_load=1)
    ) as node:
        node.run()
        assert node.seconds(claim="a-0") == {"busy": 5, "foreign": 10, "idle": 5}
        assert node.seconds(claim="a-1") == {"busy": 2.5, "idle": 7.5}


def test_a_claim_that_is_missing_from_the_cgroup_drifts_and_idles():
    with CpuNode(claiming("a", "1", "2-4", cpu_load=0.25, effective_cpus="1")) as node:
        node.run()
        assert node.by(CPU + "drift", "claim") == {"a-0": 0, "a-1": 3}
        assert (node.seconds(claim="a-0"), node.seconds(claim="a-1")) == ({"busy": 10}, {"idle": 30})


def test_time_is_unknown_while_the_holder_is_not_confined():
    with CpuNode(claiming("a", "1", "2", cpu_load=0.5, effective_cpus="0-7")) as node:
        node.run()
        assert (node.value(CPU + "drift"), node.value(CPU + "idle_duration")) == (6, None)
        node.change(claiming("a", "1", "2", cpu_load=0.5))
        node.run(2)
        assert node.seconds() == {"unknown": 40, "busy": 10, "idle": 10}


def test_tick_rounding_does_not_show_as_foreign_at_the_shortest_interval():
    with CpuNode(claiming("a", "1-3", cpu_load=0.377), cpus={"interrupts": 0.013}) as node:
        node.run(60, seconds=0.1)
        assert node.seconds().keys() == {"busy", "idle", "kernel"}
        assert node.value(CPU + "time") == pytest.approx(18)


def test_a_restart_costs_one_unknown_interval_and_no_foreign_time():
    with CpuNode(claiming("a", "1", cpu_load=1)) as node:
        node.run()
        node.node.advance(5)
        node.change(claiming("a", "1", cpu_load=1, restarts=1))
        node.run(seconds=5)
        node.run()
        assert node.seconds() == {"busy": 20, "unknown": 10}


def test_a_cgroup_that_vanishes_during_the_cycle_is_unknown_time(caplog):
    with CpuNode(claiming("a", "1"), plain("b")) as node:
        node.node.advance(10)
        snapshot = node.snapshot()
        shutil.rmtree(node.cgroup("a"))
        node.cycle(snapshot)
        assert node.seconds() == {"unknown": 10}
        assert (node.value(CPU + "assigned"), node.value(CPU + "drift")) == (1, None)
        assert not caplog.messages


def test_a_failed_reading_is_unknown_time_and_is_not_counted_later():
    with CpuNode(claiming("a", "1", cpu_load=0.5)) as node:
        node.receiver_works = False
        node.run()
        assert (node.value(CPU + "assigned"), node.value(CPU + "overlap")) == (1, None)
        node.receiver_works = True
        node.run(2)
        assert node.seconds() == {"unknown": 20, "busy": 5, "idle": 5}


def test_an_offline_cpu_is_unknown_time_and_drift():
    with CpuNode(claiming("a", "1-2", effective_cpus="1"), cpus={"offline": "2"}) as node:
        node.run()
        assert (node.seconds(), node.value(CPU + "drift")) == ({"idle": 10, "unknown": 10}, 1)


def test_the_end_event_adds_up_to_cpus_times_the_time_held():
    with CpuNode(claiming("a", "1-2", cpu_load=0.5, pod={"start": 4, "end": 35})) as node:
        node.run(5)
        (end,) = (event.details for event in node.events if event.name == "dra.allocation.end")
        total = sum(value for key, value in end.items() if key.startswith("dra.allocation.cpu.time."))
        assert total == pytest.approx(2 * (end["dra.allocation.end_time"] - end["dra.allocation.start_time"]))
        assert (total, end["dra.allocation.cpu.time.busy"]) == pytest.approx((62, 20))


def test_idle_duration_grows_until_the_holder_works():
    with CpuNode(claiming("a", "1-2", cpu_load=0.01)) as node:
        node.run(3)
        assert node.value(CPU + "idle_duration") == 30
        node.change(claiming("a", "1-2", cpu_load=0.5))
        node.run()
        assert node.value(CPU + "idle_duration") == 0


def test_only_another_holders_thread_makes_a_core_shared():
    # The threads of a core are 8 apart.
    with CpuNode(claiming("a", "1-3", "9"), claiming("b", "10-12"), claiming("c", "5"), plain("d")) as node:
        assert node.by(CPU + "shared_cores", "claim") == {"a-0": 2, "a-1": 0, "b-0": 2, "c-0": 0}


def test_cpus_off_the_numa_nodes_of_the_holders_gpus_are_remote():
    def with_gpu(name, cpus, minor):
        return plain(name, cpus=cpus, resources={"nvidia.com/gpu": [gpu_uuid(minor)]})

    pods = with_gpu("a", "1-4", 0), with_gpu("unplaced", "5", 1), plain("no-gpu", cpus="6")
    with CpuNode(*pods, cpus={"sockets": 2, "cores_per_socket": 4}) as node:
        node.gpus = [
            Device(id=gpu_uuid(n), model="H100", index=n, numa_node=at) for n, at in ((0, 1), (1, None))
        ]
        node.run()
        assert node.by(CPU + "remote", "pod") == {"a": 3}


def test_with_no_names_for_containers_time_is_unknown_and_the_log_says_why(caplog):
    with CpuNode(plain("a", cpus="1", cpu_load=1)) as node:
        shutil.rmtree(node.root / "var/log/containers")
        node.run()
        assert node.seconds() == {"unknown": 10}
        assert "mount /var/log/containers" in caplog.text
