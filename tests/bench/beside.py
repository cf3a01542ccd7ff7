"""Another exporter beside the agent, on the same library."""

import contextlib
import os
import shlex
import signal
import subprocess
from typing import NamedTuple

from otel_dra.simulator.stories import reference_node
from tests.bench.checks import check_sources, count_series
from tests.bench.gauges import Memory, ProcessTree
from tests.bench.stand import BenchError, Scraper, Stand
from tests.bench.trials import WARM_UP, settle
from tests.support.ports import free_port
from tests.support.waiting import wait_for


class Contender(NamedTuple):
    name: str
    series: int
    cpu: float
    """Milliseconds in an interval, with one gzipped scrape."""
    memory: Memory


def side_by_side(command, library, *, interval, cycles):
    """`{port}` in the command stands for the loopback port on which it is to serve /metrics."""
    port = free_port()
    words = [word.replace("{port}", str(port)) for word in shlex.split(command)]
    with Stand(reference_node(), library, interval=interval, api=False) as stand:
        search = os.pathsep.join(filter(None, [str(library.parent), os.environ.get("LD_LIBRARY_PATH")]))
        environment = {**os.environ, **stand.environment, "LD_LIBRARY_PATH": search}
        with (
            _started(words, environment) as process,
            contextlib.closing(Scraper(f"http://127.0.0.1:{port}/metrics")) as scraper,
        ):
            wait_for(lambda: _answers(process, scraper), f"{words[0]} to serve /metrics", every=0.2)
            trees, scrapers = (stand.tree, ProcessTree(process.pid)), (stand.metrics, scraper)
            marks = []
            for _ in range(WARM_UP + cycles):
                stand.advance(stand.next_cycle() * interval)
                settle(stand.tree)
                pages = [one.get() for one in scrapers]
                marks.append([settle(tree) for tree in trees])
            check_sources(stand, stand.sink.last_whole_cycle())
            names = ("otel-dra", os.path.basename(words[0]))
            return [
                Contender(name, count_series(page), (after - before) / cycles, tree.memory())
                for name, page, tree, before, after in zip(
                    names, pages, trees, marks[WARM_UP - 1], marks[-1], strict=True
                )
            ]


@contextlib.contextmanager
def _started(words, environment):
    try:
        process = subprocess.Popen(words, env=environment, stdout=2, process_group=0)
    except OSError as error:
        raise BenchError(f"cannot run {words[0]}: {error.strerror}") from None
    with process:
        try:
            yield process
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def _answers(process, scraper):
    if process.poll() is not None:
        raise BenchError(f"{process.args[0]} ended with status {process.returncode}")
    try:
        return scraper.get()
    except (OSError, BenchError):
        return None
