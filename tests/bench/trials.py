"""The measurements. Each starts an agent of its own."""

import contextlib
import statistics
import subprocess
import sys
import time
from collections import defaultdict
from dataclasses import dataclass, field

from otel_dra.simulator.stories import reference_node
from tests.bench.baseline import INSTRUMENTS, start_baseline
from tests.bench.checks import check_last_job, check_sources, check_work
from tests.bench.gauges import Memory, ProcessTree
from tests.bench.stand import BenchError, CycleSink, Stand
from tests.support.agent import OTEL_DRA

WARM_UP = 3
"""The first cycle has no rates, and the second encodes them for the first time."""
CHURN_INTERVAL = 0.1
GRPC_THREADS = ("grpc", "event_engine", "lifeguard")
SCRAPES = {"first gzip": "gzip", "later gzip": "gzip", "plain": "identity"}
KEEPING_THE_CONNECTION = (
    sys.executable,
    "-Pc",
    "from otel_dra.cli.main import main; from otel_dra.exporters.otlp.grpc import GrpcTransport; "
    "del GrpcTransport.rest; main()",
)
"""`otel-dra`, but with its OTLP channel left open between cycles."""


@dataclass
class Steady:
    """CPU is in milliseconds, and a mean, so that work done in only some cycles counts."""

    points: int = 0
    cycle: float = 0.0
    baseline: float = 0.0
    memory: Memory | None = None
    baseline_memory: Memory | None = None
    scrapes: dict[str, float] = field(default_factory=dict)
    idle_cpu: float = 0.0
    """In a second, as the next two are."""
    idle_wakeups: float = 0.0
    idle_grpc_wakeups: float = 0.0
    """Those of them that are in the gRPC library's own threads."""


@dataclass
class Churn:
    cycles: int
    warm_up: int
    pods: int
    cycle: float
    memory: tuple[Memory, Memory]
    """After the warm-up, and at the end."""
    threads: tuple[int, int]
    open_files: tuple[int, int]


def steady(scenario, library, *, interval, cycles, baseline=False, **options):
    """A node on which no pod comes or goes. The baseline exports between the agent's cycles."""
    result = Steady()
    with Stand(scenario, library, interval=interval, **options) as stand, contextlib.ExitStack() as stack:
        for _ in range(WARM_UP):
            stand.advance(stand.next_cycle() * interval)
        if baseline:
            points = stand.sink.last_whole_cycle()
            its_sink = stack.enter_context(CycleSink())
            pid, export = stack.enter_context(start_baseline(points, its_sink.grpc_endpoint, stand.directory))
            its_tree = ProcessTree(pid)
            export()
            export()
            its_cpu = its_tree.cpu_ms()

        marks, asides, idle = [], defaultdict(list), []
        while True:
            stand.advance(stand.next_cycle() * interval)
            due = time.monotonic() + interval
            settle(stand.tree)
            marks.append((stand.sink.cycles, stand.tree.cpu_ms()))
            if len(marks) > cycles:
                break
            for name, encoding in SCRAPES.items():
                asides[name].append(cost(stand.tree, stand.metrics.get, encoding))
            asides["probe"].append(cost(stand.tree, stand.probe))
            if baseline:
                export()
            if (spare := due - time.monotonic() - 2) > 1:
                idle.append(_idle(stand.tree, spare))

        # Medians, since a scrape that meets a cycle would be charged with it.
        result.scrapes = {name: statistics.median(costs) for name, costs in asides.items()}
        (first, before), (last, after) = marks[0], marks[-1]
        result.cycle = (after - before - cycles * sum(result.scrapes.values())) / (last - first)
        if idle:
            means = map(statistics.mean, zip(*idle, strict=True))
            result.idle_cpu, result.idle_wakeups, result.idle_grpc_wakeups = means
        result.memory = stand.tree.memory()
        if baseline:
            result.baseline = (its_tree.cpu_ms() - its_cpu) / cycles
            result.baseline_memory = its_tree.memory()
            sent, given = len(its_sink.last_whole_cycle()), sum(p.instrument in INSTRUMENTS for p in points)
            if (sent, its_sink.cycles) != (given, cycles + 2):
                raise BenchError(f"the baseline sent {sent} of {given} points, {its_sink.cycles} times")
        points = stand.sink.last_whole_cycle()
        check_work(stand, points)
        result.points = len(points)
    return result


def churn(library, *, api, cycles, warm_up, progress=lambda text: None):
    scenario = reference_node(jobs=warm_up + cycles, every=CHURN_INTERVAL)
    with Stand(scenario, library, interval=CHURN_INTERVAL, api=api) as stand:
        tree, samples, marks = stand.tree, [], []
        for number in new_pods(stand, warm_up + cycles):
            if number in (warm_up, warm_up + cycles):
                marks.append((stand.sink.cycles, stand.sink.starts, tree.cpu_ms()))
                samples.append(_at_rest(stand))
            if number % 500 == 0:
                memory, threads, files = _at_rest(stand)
                held = f"{memory.anonymous:.1f} MiB private, {threads} threads, {files} open files"
                progress(
                    f"API server {'on' if api else 'off'}, pod {number}, cycle {stand.sink.cycles}: {held}"
                )
        check_last_job(stand, stand.sink.last_whole_cycle())
    ran, pods, cpu = (after - before for before, after in zip(*marks, strict=True))
    return Churn(ran, warm_up, pods, cpu / ran, *zip(*samples, strict=True))


def new_pods(stand, count):
    """One GPU passes to a new pod, with a new claim and a new process, as soon as the last is reported.

    That is once a cycle, unless the machine is so busy that the change runs into the next cycle.
    """
    stand.advance(CHURN_INTERVAL / 2)  # So that no rounding puts two pods in one step.
    for _ in range(WARM_UP):
        stand.next_cycle()
    stand.metrics.get()  # Its kept connection takes a thread and a file.
    for number in range(1, count + 1):
        reported = stand.sink.starts
        stand.advance(CHURN_INTERVAL)
        stand.sink.wait_for_start(reported + 1)
        if number % 10 == 0:
            stand.metrics.get()
            stand.probe()
        yield number


def start_seconds(library, *, api, times):
    """The median time to the first export."""
    took = []
    for _ in range(times):
        with Stand(reference_node(), library, interval=1.0, api=api) as stand:
            for _ in range(2):
                stand.next_cycle()
            check_sources(stand, stand.sink.last_whole_cycle())
            took.append(stand.sink.first_at - stand.started_at)
    return statistics.median(took)


def help_seconds(times):
    """The shortest of several, since other work on the machine can only add to it."""
    took = []
    for _ in range(times):
        began = time.monotonic()
        subprocess.run([OTEL_DRA, "--help"], check=True, stdout=subprocess.DEVNULL)
        took.append(time.monotonic() - began)
    return min(took)


def settle(tree):
    """Waits until the processes have done what they are doing, and returns their CPU time."""
    last = tree.cpu_ms()
    for _ in range(20):
        time.sleep(0.02)
        before, last = last, tree.cpu_ms()
        if last == before:
            break
    return last


def cost(tree, call, *arguments):
    before = tree.cpu_ms()
    call(*arguments)
    return settle(tree) - before


def _idle(tree, seconds):
    cpu, before = tree.cpu_ms(), tree.wakeups()
    time.sleep(seconds)
    woken = {thread: count - before.get(thread, 0) for thread, count in tree.wakeups().items()}
    in_grpc = sum(count for (_, name), count in woken.items() if name.startswith(GRPC_THREADS))
    return (tree.cpu_ms() - cpu) / seconds, sum(woken.values()) / seconds, in_grpc / seconds


def _at_rest(stand):
    """The least over a few cycles, which leaves out what a cycle or a request holds only while it lasts."""
    samples = []
    for _ in range(5):
        stand.next_cycle()
        settle(stand.tree)
        samples.append((stand.tree.memory(), stand.tree.threads(), stand.tree.open_files()))
    return tuple(map(min, zip(*samples, strict=True)))
