"""What pods that come and go between two cycles cost, on the reference node with the API server on."""

import bisect
import itertools
import time
from collections import Counter
from dataclasses import dataclass

from otel_dra.simulator.scenario import Claim, ClaimedGpu, Container, Pod, Process, gpu_uuid
from otel_dra.simulator.stories import reference_node
from tests.bench.checks import check_sources
from tests.bench.stand import BenchError, Stand
from tests.bench.trials import WARM_UP, settle

LIFE = (0.0, 0.15, 0.45, 0.6, 0.7)
"""When a short pod's cgroup is made, its container starts and ends, its sandbox goes, and its cgroup goes."""
EVERY = 0.8
MARGIN = 0.5
"""Seconds of an interval that are left to its cycle."""
BURST_SECONDS = 2.0
BURST_RUN = 3.0
"""For how long each pod of the burst runs."""
BURST_STEP = 0.01
"""Short enough that an agent which called List at each step would miss the budget."""


@dataclass
class EdgeCost:
    """In milliseconds of CPU for one pod."""

    pods: int
    whole: float
    at_once: float
    """The part that is spent between cycles. The rest is what the pod adds to them."""


@dataclass
class Burst:
    pods: int
    seconds: float
    """From the first pod's start to the last one's."""
    lists: int
    most_lists: int
    """In any one second."""
    lost: int


def edges(library, *, interval, cycles):
    """Pods take turns on one GPU, each far enough from the last to share no List with it."""
    in_each = max(int((interval - 2 * MARGIN) / EVERY), 1)
    scenario = _with_gpu_0_free()
    # The first round is a warm-up.
    rounds = [
        [_short_pod(1 + (turn * in_each + number) * EVERY) for number in range(in_each)]
        for turn in range(1 + cycles)
    ]
    scenario.pods += itertools.chain(*rounds)
    with Stand(scenario, library, interval=interval, api=True) as stand:

        def after_cycle():
            stand.next_cycle()
            time.sleep(MARGIN / 2)
            return settle(stand.tree), stand.sink.cycles

        def quiet_cycle():
            # The story moves on, or there would be no busy time to book.
            stand.advance(1 / (WARM_UP + cycles + 1))
            return after_cycle()

        quiet = [quiet_cycle() for _ in range(WARM_UP + cycles // 2 + 1)][WARM_UP - 1 :]
        marks, at_once = [], []
        for pods in rounds:
            before = stand.tree.cpu_ms()
            _play(stand, [pod.start + moment for pod in pods for moment in LIFE])
            at_once.append(settle(stand.tree) - before)
            marks.append(after_cycle())
        if lost := _lost(stand, list(itertools.chain(*rounds))):
            raise BenchError(f"short pods without one start and one end event: {sorted(lost)}")
        check_sources(stand, stand.sink.last_whole_cycle())
    (quiet_cpu, quiet_cycles), (cpu, ran) = _rise(quiet), _rise(marks)
    count = in_each * cycles
    return EdgeCost(count, (cpu - ran * quiet_cpu / quiet_cycles) / count, sum(at_once[1:]) / count)


def burst(library, *, interval, pods):
    """It begins just after a cycle, so that only its edges can show it."""
    scenario = _with_gpu_0_free()
    starts = [round(1 + BURST_SECONDS * number / pods, 6) for number in range(pods)]
    crowd = [_burst_pod(number, start) for number, start in enumerate(starts)]
    scenario.pods += crowd
    scenario.allocatable = {"nvidia.com/gpu": [_replica(number) for number in range(pods)]}
    with Stand(scenario, library, interval=interval, api=True) as stand:
        stand.next_cycle()
        settle(stand.tree)
        calls = stand.node.kubelet.calls = _TimedCalls()
        seconds = _sweep(stand, starts[0], starts[-1])
        time.sleep(BURST_RUN - BURST_SECONDS)
        _sweep(stand, crowd[0].end, crowd[-1].end)
        stand.next_cycle()
        lost = _lost(stand, crowd)
        check_sources(stand, stand.sink.last_whole_cycle())
    return Burst(pods, seconds, len(calls.lists), most_in_a_second(calls.lists), len(lost))


def most_in_a_second(times):
    times = sorted(times)
    return max((bisect.bisect_right(times, at + 1) - first for first, at in enumerate(times)), default=0)


class _TimedCalls(Counter):
    """The simulated kubelet's count of calls, which also notes when each List came."""

    def __init__(self):
        super().__init__()
        self.lists = []

    def __setitem__(self, method, count):
        super().__setitem__(method, count)
        if method == "List":
            self.lists.append(time.monotonic())


def _play(stand, moments):
    """Shows each moment of the story, no sooner after the last than the story has it."""
    due = time.monotonic()
    for moment, following in itertools.pairwise([*moments, moments[-1]]):
        time.sleep(max(due - time.monotonic(), 0))
        due = time.monotonic() + following - moment
        _show(stand, moment)


def _sweep(stand, first, last):
    """Plays the story by the real clock, in larger steps on a slow machine. Returns how long it took."""
    began = time.monotonic()
    while stand.node.now() < last:
        time.sleep(BURST_STEP)
        _show(stand, min(first + time.monotonic() - began, last))
    return time.monotonic() - began


def _show(stand, moment):
    stand.advance(moment + 1e-6 - stand.node.now())  # Past it, however it was rounded.


def _lost(stand, pods):
    """The names of those that lack exactly one start and one end event, after two more cycles at most."""

    def lacking():
        with stand.sink.arrived:
            started, ended = stand.sink.started, stand.sink.ended
            return {pod.name for pod in pods if (started[pod.name], ended[pod.name]) != (1, 1)}

    with stand.sink.arrived:
        stand.sink.arrived.wait_for(lambda: not lacking(), 2 * stand.interval + 5)
    return lacking()


def _rise(marks):
    return [last - first for first, last in zip(marks[0], marks[-1], strict=True)]


def _with_gpu_0_free():
    scenario = reference_node()
    scenario.pods[0].end, scenario.pods[0].lingers = 0.1, 0.0
    return scenario


def _short_pod(start):
    name, start = f"short-{round(start * 10)}", round(start, 6)
    _, runs_from, runs_until, end, gone = LIFE
    return _pod(
        name,
        claims=[Claim(name=name, gpus=[ClaimedGpu(gpu=0)])],
        containers=[Container(claims=[name], processes=[Process(gpu=0)])],
        start=start,
        end=start + end,
        startup=runs_from,
        shutdown=end - runs_until,
        cleanup=gone - end,
    )


def _burst_pod(number, start):
    """By turns it has a time-sliced replica of GPU 0, or a claim of its own that shares another GPU."""
    name, times = f"burst-{number}", {"start": start, "end": start + BURST_RUN}
    if number % 2:
        return _pod(name, containers=[Container(resources={"nvidia.com/gpu": [_replica(number)]})], **times)
    claim = Claim(name=name, gpus=[ClaimedGpu(gpu=1 + number % 7)])
    return _pod(name, claims=[claim], containers=[Container(claims=[name])], **times)


def _replica(number):
    return f"{gpu_uuid(0)}::{number}"


def _pod(name, **details):
    return Pod(namespace="ci", name=name, workload=f"Job/{name}", labels={"team": "ci"}, **details)
