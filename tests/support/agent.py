"""Two ways to run the whole pipeline: in this process on a stepped clock, or as the installed command."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import urllib.error
import urllib.request
from pathlib import Path

from prometheus_client.parser import text_string_to_metric_families

from otel_dra.service.agent import Agent
from otel_dra.service.config import parse_config
from otel_dra.simulator.node import SimulatedNode
from otel_dra.simulator.scenario import Scenario, from_plain
from tests.support.ports import free_port
from tests.support.waiting import wait_for

OTEL_DRA = str(Path(sys.executable).with_name("otel-dra"))
ROOT = Path(__file__).parents[2]


def merged(base, changes):
    """`changes` laid over `base`, dict by dict."""
    if not (isinstance(base, dict) and isinstance(changes, dict)):
        return changes
    return {**base, **{key: merged(base.get(key), value) for key, value in changes.items()}}


def usual_config(exporters, receivers=("nvml", "cpuset", "agent")):
    """The usual pipelines, as plain values. `receivers` are ids, or settings by id."""
    settings = receivers if isinstance(receivers, dict) else dict.fromkeys(receivers)
    processors = ["podresources", "usage"]
    pipelines = {
        "metrics": {"receivers": list(receivers), "processors": processors, "exporters": list(exporters)}
    }
    if logs := [name for name in exporters if not name.startswith("prometheus")]:
        pipelines["logs"] = {"receivers": list(receivers), "processors": processors, "exporters": logs}
    return {
        "receivers": settings,
        "processors": dict.fromkeys(processors),
        "exporters": exporters,
        "service": {"interval": "200ms", "source_timeout": "30s", "pipelines": pipelines},
    }


def config_for(node, /, exporters, receivers=("nvml", "cpuset", "agent"), **changes):
    """The usual pipelines on a simulated node. `changes` are whole sections, laid over them."""
    usual = usual_config(exporters, receivers)
    given = {"receivers": {name: settings for name, settings in usual["receivers"].items() if settings}}
    return merged(merged(merged(usual, node.config()), given), changes)


class Rig:
    """An agent on a stepped node. `points` are the last cycle's, and `events` all so far, as exported.

    A whole `config` takes the place of the usual pipelines, and nothing is then recorded.
    """

    def __init__(
        self, node, /, exporters=None, receivers=("nvml", "cpuset", "agent"), config=None, **changes
    ):
        self.node, self._recording = node, config is None
        changes = merged({"service": {"interval": "10s", "source_timeout": "30s"}}, changes)
        config = config or config_for(node, {"debug": None, **(exporters or {})}, receivers)
        self.config = parse_config(
            merged(config if self._recording else merged(config, node.config()), changes)
        )
        self.points, self.events = [], []
        self.start()

    def start(self):
        self.agent = Agent(self.config, self.node)
        if self._recording:
            self.agent.exporters["debug"].export = self._record
        self.agent.start()

    def stop(self, *timeout):
        if self.agent:
            self.agent.close(*timeout)
        self.agent = None

    def step(self, seconds=10, times=1):
        """Lets time pass on the node, and runs a cycle."""
        for _ in range(times):
            self.node.advance(seconds)
            self.cycle = self.agent.cycle()
            self.agent.flush()
        return self

    def series(self, name, **wanted):
        """(attributes, value) pairs. In `wanted`, `_` stands for `.`, and None for absent."""
        found = [
            (dict(point.attributes.items), point.value) for point in self.points if point.metric.name == name
        ]
        return [pair for pair in found if fits(pair[0], wanted)]

    def total(self, name, **wanted):
        return sum(value for _, value in self.series(name, **wanted))

    def one(self, name, **wanted):
        (only,) = self.series(name, **wanted)
        return only

    def logged(self, name, **wanted):
        """The attributes and details of each such event."""
        found = [
            {**dict(event.attributes.items), **event.details} for event in self.events if event.name == name
        ]
        return [attributes for attributes in found if fits(attributes, wanted)]

    def _record(self, batch):
        if batch.signal == "metrics":
            self.points = batch.points
        self.events += batch.events


def fits(attributes, wanted):
    flat = {key.replace(".", "_"): value for key, value in attributes.items()}
    return all(flat.get(key) == value for key, value in wanted.items())


@contextlib.contextmanager
def rig(scenario, *, api=False, **options):
    """A `Rig` that has run its first cycle, at time 0 of a scenario or of plain values for one."""
    scenario = scenario if isinstance(scenario, Scenario) else from_plain(scenario)
    with SimulatedNode(scenario, stepped=True, api=api) as node:
        running = Rig(node, **options)
        try:
            yield running.step(0)
        finally:
            running.stop()


def otel_dra(*arguments, env=None, **options):
    """Runs the installed command to its end."""
    command = [OTEL_DRA, *map(str, arguments)]
    return subprocess.run(
        command, capture_output=True, text=True, timeout=100, env={**os.environ, **(env or {})}, **options
    )


def get(url):
    """Status and body; (None, "") where nothing listens."""
    try:
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url, timeout=30) as reply:
            return reply.status, reply.read().decode()
    except urllib.error.HTTPError as error:
        return error.code, error.read().decode()
    except OSError:
        return None, ""


class Running:
    """`otel-dra run` as a process. A `prometheus` exporter given as None gets a free port."""

    def __init__(self, config, directory, env=None, program=(OTEL_DRA,)):
        self.port, self._program = free_port(), program
        if config["exporters"].get("prometheus", ...) is None:
            config = merged(config, {"exporters": {"prometheus": {"endpoint": f"127.0.0.1:{self.port}"}}})
        self.config_file, self._log = (
            directory / f"agent-{self.port}.yaml",
            directory / f"agent-{self.port}.log",
        )
        self.config_file.write_text(json.dumps(config))
        self._env = {**os.environ, **(env or {})}

    def start(self):
        with self._log.open("ab") as log:
            command = [*self._program, "run", "--config", self.config_file]
            self.process = subprocess.Popen(command, stdout=log, stderr=log, env=self._env)
        return self

    def stop(self, number=signal.SIGTERM):
        self.process.send_signal(number)
        return self.process.wait(60)

    __enter__ = start

    def __exit__(self, *_):
        if self.process.poll() is None:
            self.stop(signal.SIGKILL)

    @property
    def log(self):
        return self._log.read_text()

    def scrape(self, name, **wanted):
        """(labels, value) pairs from /metrics, by Prometheus names."""
        _, page = get(f"http://127.0.0.1:{self.port}/metrics")
        lines = "".join(
            f"{line}\n" for line in page.splitlines() if line.startswith((f"{name}{{", f"{name} "))
        )
        samples = [sample for family in text_string_to_metric_families(lines) for sample in family.samples]
        return [(sample.labels, sample.value) for sample in samples if fits(sample.labels, wanted)]

    def wait_for_cycles(self, count):
        def done():
            return sum(value for _, value in self.scrape("otel_dra_cycles_total"))

        first = wait_for(done, "a cycle")
        wait_for(lambda: done() >= first + count, f"{count} cycles")
