import subprocess
import sys

import pytest

from otel_dra.model.cpulist import parse_cpu_list
from otel_dra.simulator.present import Present
from otel_dra.simulator.stories import busy_node, dense_node, reference_node, ten_times_node


def census(present):
    claims = present.claims().values()
    cpus = [cpu for claim in claims for cpu in claim.cpus]
    assert len(cpus) == len(set(cpus))
    assert set(cpus) <= set(present.topology.allocatable)
    return {
        "pods": sum(not pod.finished for pod in present.pods.values()),
        "gpu claims": sum(bool(claim.spec.gpus) for claim in claims),
        "cpu claims": sum(bool(claim.cpus) for claim in claims),
        "processes": len(present.processes),
        "instances": len(present.instances),
    }


@pytest.mark.parametrize(
    ("story", "expected"),
    [
        (reference_node, [110, 8, 16, 8, 0]),
        (dense_node, [250, 56, 16, 56, 56]),
        (ten_times_node, [1100, 80, 160, 80, 0]),
    ],
)
def test_a_benchmark_node_keeps_its_size_while_a_new_pod_comes_in_each_cycle(story, expected):
    present, seen = Present(story(jobs=5, every=10), 0), set()
    assert (len(present.gpus), len(present.topology.online)) == (8, 224)
    for cycle in range(6):
        present.move_to(cycle * 10)
        assert list(census(present).values()) == expected
        seen.update(present.pods)
        assert len(seen) == expected[0] + cycle


def test_the_busy_node_has_something_of_everything_from_the_start():
    scenario = busy_node()
    present = Present(scenario, 0)
    pods = {pod.name: pod for pod in present.pods.values()}
    held = [target.gpu for pod in pods.values() for claim in pod.spec.claims for target in claim.gpus]
    assert all(gpu.minor != index for index, gpu in enumerate(scenario.gpus))
    assert ("gpu-test1", "pod1") in pods
    assert (held.count(4), held.count(5), held.count(7)) == (2, 4, 0)  # Shared, partitioned and free.
    assert any(
        process.load.level == 0 and process.memory_mib > 40_000 for _, process, *_ in scenario.processes()
    )
    assert min(xid.at for gpu in scenario.gpus for xid in gpu.xids) <= 2
    (widened,) = (c.effective_cpus for pod in scenario.pods for c in pod.containers if c.effective_cpus)
    assert any(parse_cpu_list(widened) & pod.exclusive for pod in pods.values())


def test_the_busy_nodes_jobs_never_collide_and_go_on_for_hours():
    present = Present(busy_node(), 0)
    while present.now < 2 * 3600:
        assert present.next_change < present.now + 120
        present.move_to(present.next_change)
        names = [d.name for claim in present.claims().values() if claim.spec.gpus for d in claim.devices]
        assert len(names) == len(set(names)) >= census(present)["gpu claims"]


def test_the_scenario_format_imports_nothing_heavy():
    # The NVML child process imports it.
    code = "import sys, otel_dra.simulator.scenario; print(*{'grpc', 'yaml'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == ""
