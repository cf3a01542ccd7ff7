"""Where a cycle's CPU goes, and how many bytes it makes, on the reference node with the API server on."""

import array
import sys
import tempfile

from otel_dra.simulator.stories import reference_node
from tests.bench import profiled
from tests.bench.checks import check_work
from tests.bench.stand import Stand
from tests.bench.trials import GRPC_THREADS, WARM_UP, settle
from tests.support.waiting import wait_for


def profile(library, *, interval, cycles):
    """Milliseconds in an interval, by step. They add up to the whole."""
    with tempfile.NamedTemporaryFile(buffering=0) as file:
        file.write(bytes(8 * len(profiled.STEPS)))
        program = ["env", f"BENCH_PROFILE={file.name}", sys.executable, "-P", profiled.__file__]

        def spent(stand):
            file.seek(0)
            steps = dict(zip(profiled.STEPS, array.array("d", file.read()), strict=True))
            steps["The NVML child"] = sum(child.cpu_ms() for child in stand.tree.children())
            steps["The gRPC library's threads"] = stand.tree.cpu_ms_of_threads(GRPC_THREADS)
            return {**steps, "The rest": stand.tree.cpu_ms() - sum(steps.values())}

        with Stand(reference_node(), library, interval=interval, api=True, program=program) as stand:
            return _for_each_cycle(stand, cycles, spent)


def sizes(library, *, interval, cycles):
    """Bytes of a cycle, by where they go."""

    def made(stand):
        return {
            "Sent, before compression": stand.sink.received_bytes,
            "Written to the disk": stand.tree.written_bytes(),
        }

    def backlog():
        (usage,), (queued,) = (
            [value for _, value in stand.agent.scrape(f"otel_dra_exporter_{name}", **labels)]
            for name, labels in (("queue_usage_bytes", {}), ("queued", {"signal": "metrics"}))
        )
        return queued >= 10 * points and usage / queued * points

    with Stand(reference_node(), library, interval=interval, api=True) as stand:
        found = _for_each_cycle(stand, cycles, made)
        points = len(stand.sink.last_whole_cycle())
        stand.sink.stop()
        return {**found, "Queued during an outage": wait_for(backlog, "a backlog", 60 + 10 * interval)}


def _for_each_cycle(stand, cycles, totals):
    marks = []
    for count in (WARM_UP, cycles):
        for _ in range(count):
            stand.advance(stand.next_cycle() * stand.interval)
        settle(stand.tree)
        marks.append((stand.sink.cycles, totals(stand)))
    check_work(stand, stand.sink.last_whole_cycle())
    (first, before), (last, after) = marks
    return {name: (after[name] - before[name]) / (last - first) for name in after}
