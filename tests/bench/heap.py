"""What is alive on the agent's heaps while pods come and go. Private memory also counts the gaps between."""

import json
import re
import socket
import sys
import tempfile
from collections import Counter
from typing import NamedTuple

from otel_dra.simulator.stories import reference_node
from tests.bench import traced
from tests.bench.checks import check_last_job
from tests.bench.gauges import MIB
from tests.bench.stand import Stand
from tests.bench.trials import CHURN_INTERVAL, new_pods, settle

SAMPLES = 10
_IN_SMALL_OBJECTS = re.compile(r"bytes in allocated blocks *= *([\d,]+)")


class Heaps(NamedTuple):
    """In MiB."""

    python: float
    """Its small objects; under `tracemalloc`, also the large ones, which it takes from `malloc`."""
    malloc: float
    malloc_free: float
    private: float
    child: float


class Trace(NamedTuple):
    samples: dict[int, Heaps]
    """By the number of new pods so far."""
    grown: list[tuple[str, int]]
    """What grew most from the first sample to the last."""


def trace(library, *, cycles, warm_up, lines=False, progress=lambda text: None):
    """The growth trial with the API server on. With `lines`, under `tracemalloc`."""
    scenario = reference_node(jobs=warm_up + cycles, every=CHURN_INTERVAL)
    sampled = {warm_up + cycles * step // SAMPLES for step in range(SAMPLES + 1)}
    samples, kinds = {}, []
    with tempfile.TemporaryDirectory(prefix="bench-") as directory:
        address = f"{directory}/heap"
        python = [sys.executable, "-P", *(["-X", "tracemalloc"] if lines else [])]
        program = ["env", f"BENCH_HEAP={address}", *python, traced.__file__]
        with Stand(scenario, library, interval=CHURN_INTERVAL, api=True, program=program) as stand:
            for number in new_pods(stand, warm_up + cycles):
                if number in sampled:
                    # The least of several leaves out what a cycle holds only while it lasts.
                    found = [_sample(stand, address) for _ in range(5)]
                    samples[number], counts = min(found, key=lambda one: one[0].python + one[0].malloc)
                    kinds.append(counts)
                    progress(f"pod {number}: {' '.join(f'{size:.2f}' for size in samples[number])} MiB")
            check_last_job(stand, stand.sink.last_whole_cycle())
    return Trace(samples, (kinds[-1] - kinds[0]).most_common(8))


def _sample(stand, address):
    stand.next_cycle()
    settle(stand.tree)
    child = sum(child.memory().anonymous for child in stand.tree.children())
    private = stand.tree.memory().anonymous - child
    with socket.socket(socket.AF_UNIX) as connection:
        connection.connect(address)
        with connection.makefile() as reply:
            told = json.load(reply)
    python = told["traced"] or int(_IN_SMALL_OBJECTS.findall(stand.agent.log)[-1].replace(",", ""))
    heaps = Heaps(python / MIB, told["malloc"] / MIB, told["free"] / MIB, private, child)
    return heaps, Counter(told["kinds"])
