"""What is booked for exact values of a cgroup's usage and of /proc/stat."""

import pytest
from msgspec.structs import replace

from otel_dra.model.cpus import CpuTimes
from tests.support.cpus import CpuNode, claiming, plain

IDLE_DURATION = "dra.allocation.cpu.idle_duration"
SMALL = {"cores_per_socket": 2}


class Metered(CpuNode):
    """A node with four CPUs, whose counters rise only as `spend` says. The holder `a` has CPUs from 0 on."""

    def __init__(self, *claims, others=(), tickless=(), **container):
        super().__init__(claiming("a", *claims, **container), *others, cpus=SMALL)
        self._used, self._skew, self._tickless = 100.0, 0.0, frozenset(tickless)
        self._times = dict.fromkeys(range(4), CpuTimes(64, 32, 16))

    def cycle(self, snapshot=None):
        snapshot = self.snapshot()
        readings = type(self.receiver).read(self.receiver, snapshot)
        cpus = replace(
            readings.cpus,
            usage=dict.fromkeys(readings.cpus.usage, self._used),
            times={cpu: self._times[cpu] for cpu in readings.cpus.times},
            topology=replace(readings.cpus.topology, tickless=self._tickless),
            skew=self._skew,
        )
        self.receiver.read = lambda _: replace(readings, cpus=cpus)
        super().cycle(snapshot)

    def spend(self, used, *cpus, skew=0.0):
        """Ten seconds. Each CPU has its seconds of tasks, of the kernel and idle."""
        self._used, self._skew = self._used + used, skew
        for cpu, (tasks, kernel, idle) in enumerate(cpus):
            old = self._times[cpu]
            self._times[cpu] = CpuTimes(old.tasks + tasks, old.kernel + kernel, old.idle + idle)
        self.run()
        return self


def tasks(seconds):
    return seconds, 0, 10 - seconds


@pytest.mark.parametrize(
    ("skew", "tickless", "tolerance"),
    [(0, (), 0.06), (0.25, (), 0.56), (0, (0, 1, 3), 2.06)],
    ids=["30 ms a CPU", "and the time between the reads", "and 1 s for each of its tickless CPUs"],
)
def test_foreign_time_is_booked_whole_once_it_passes_the_tolerance(skew, tickless, tolerance):
    with Metered("0-1", tickless=tickless) as node:
        node.spend(2, tasks(2), tasks(tolerance - 0.002), skew=skew).spend(0, tasks(0), tasks(0))
        assert "foreign" not in node.spend(0, tasks(0), tasks(0)).seconds()
        assert node.spend(0, tasks(0), tasks(0.004)).seconds()["foreign"] == round(tolerance + 0.002, 3)
        assert node.spend(0, tasks(0), tasks(0.01)).seconds()["foreign"] == round(tolerance + 0.002, 3)


@pytest.mark.parametrize(("used", "carried"), [(10.02, 0.02), (12, 0.03)])
def test_usage_beyond_the_interval_is_carried_to_the_next_up_to_the_tolerance(used, carried):
    with Metered("0") as node:
        assert node.spend(used, tasks(10)).seconds() == {"busy": 10}
        assert node.spend(5, tasks(5)).spend(0, tasks(0)).seconds()["busy"] == 15 + carried


def test_usage_that_ran_ahead_hides_later_foreign_time_only_up_to_the_tolerance():
    with Metered("0") as node:
        node.spend(5, tasks(4)).spend(5, tasks(5)).spend(5, tasks(7))
        assert node.seconds() == {"busy": 15, "foreign": 1.97, "idle": 13.03}


def test_task_time_that_catches_up_with_the_usage_in_the_next_interval_is_not_foreign():
    with Metered("0") as node:
        assert node.spend(5, tasks(4)).spend(5, tasks(6)).seconds() == {"busy": 10, "idle": 10}


def test_interrupts_that_the_usage_includes_are_busy_time():
    with Metered("0") as node:
        assert node.spend(9, (7, 3, 0)).seconds() == {"busy": 9, "kernel": 1}


@pytest.mark.parametrize(
    ("used", "times", "expected"),
    [
        (10, (10, 0, -0.01), {"busy": 10}),
        (10, (10, 0, -0.04), {"unknown": 10}),
        (5, (-1, 0, 5), {"unknown": 10}),
        (5, (5, -1, 5), {"unknown": 10}),
        (-1, (5, 0, 5), {"unknown": 10}),
    ],
    ids=["idle by a tick", "idle by more", "tasks", "kernel", "usage"],
)
def test_a_counter_that_falls_is_no_reading_unless_it_is_idle_time_by_a_tick(used, times, expected):
    with Metered("0") as node:
        assert node.spend(used, times).seconds() == expected


@pytest.mark.parametrize(
    ("used", "ran", "busy"),
    [(6, (1, 1, 1), (2, 4)), (6, (0, 0, 0), (2, 4)), (14, (7, 0, 0), (10, 4)), (0.3, (0.1, 0, 0), (0.3, 0))],
    ids=["by where tasks ran", "by size if none was seen", "the rest where there is room", "however little"],
)
def test_usage_is_spread_over_the_claims(used, ran, busy):
    with Metered("0", "1-2") as node:
        node.spend(used, *map(tasks, ran))
        assert tuple(node.seconds(claim=name).get("busy", 0) for name in ("a-0", "a-1")) == busy


def test_foreign_time_goes_to_the_claims_by_the_task_time_that_the_usage_leaves():
    with Metered("0", "1") as node:
        node.spend(4, tasks(6), tasks(2))
        assert node.seconds(claim="a-0") == {"busy": 3, "foreign": 3, "idle": 4}
        assert node.seconds(claim="a-1") == {"busy": 1, "foreign": 1, "idle": 8}


def test_beside_an_intruder_that_did_not_run_all_task_time_is_the_holders():
    with Metered("0", "1", others=[plain("b", effective_cpus="0")]) as node:
        node.spend(8, tasks(6), tasks(2))
        assert [node.seconds(claim=name)["busy"] for name in ("a-0", "a-1")] == [6, 2]


def test_a_cpu_that_the_holder_may_not_use_gets_none_of_its_usage():
    with Metered("0", "1", effective_cpus="0") as node:
        node.spend(4, tasks(4), tasks(3))
        assert node.seconds(claim="a-0") == {"busy": 4, "idle": 6}
        assert node.seconds(claim="a-1") == {"foreign": 3, "idle": 7}


@pytest.mark.parametrize(("used", "idle_for"), [(1, 0), (0.99, 20)])
def test_a_claim_is_idle_only_below_the_threshold_of_all_its_cpus(used, idle_for):
    with Metered("0-1") as node:
        node.spend(0, tasks(0), tasks(0)).spend(used, tasks(used), tasks(0))
        assert node.value(IDLE_DURATION) == idle_for


@pytest.mark.parametrize(("used", "idle_for"), [(1, 10), (0.99, 20)])
def test_work_during_unknown_time_restarts_the_idle_duration(used, idle_for):
    with Metered("0-1") as node:
        node.spend(0, tasks(0), tasks(0)).spend(used, (0, -1, 10), tasks(0))
        assert node.value(IDLE_DURATION) is None
        assert node.spend(0, tasks(0), tasks(0)).value(IDLE_DURATION) == idle_for


def test_an_interval_of_under_a_second_is_measured_and_one_of_no_time_is_not():
    with CpuNode(claiming("a", "1", cpu_load=1), cpus=SMALL) as node:
        node.run(seconds=0.5)
        node.run(seconds=0)
        assert (node.seconds(), node.value(IDLE_DURATION)) == ({"busy": 0.5}, None)


def test_the_interval_in_which_a_holder_leaves_its_cpus_is_unknown():
    with CpuNode(claiming("a", "1", cpu_load=1), cpus=SMALL) as node:
        node.change(claiming("a", "1", cpu_load=1, effective_cpus="1-2"))
        node.run()
        assert node.seconds() == {"unknown": 10}


def test_no_claim_is_busy_for_more_than_its_cpus_seconds_whatever_the_usage():
    with Metered("0", "1") as node:
        node.spend(25, tasks(7), tasks(0))
        assert [node.seconds(claim=name) for name in ("a-0", "a-1")] == [{"busy": 10}] * 2


def test_each_claim_has_an_idle_duration_of_its_own():
    with Metered("0", "1") as node:
        assert node.spend(5, tasks(5), tasks(0)).by(IDLE_DURATION, "claim") == {"a-0": 0, "a-1": 10}
