"""Runs a whole config, such as a file of pipelines/, on a stepped node."""

import contextlib

from otel_dra.service.agent import Agent
from otel_dra.service.config import parse_config
from otel_dra.service.config_text import read_file
from otel_dra.simulator.node import SimulatedNode
from tests.support.agent import ROOT, merged

INTERVAL = 10


def pipeline(name):
    """As plain values, with the environment's variables filled in."""
    return read_file(ROOT / "pipelines" / f"{name}.yaml")


@contextlib.contextmanager
def stepped_agent(scenario, config):
    """Runs the first cycle, and yields a function that runs so many more. Leaving delivers what is queued."""
    with SimulatedNode(scenario, stepped=True, api=True) as node:
        timing = {"service": {"interval": f"{INTERVAL}s", "source_timeout": "30s"}}
        agent = Agent(parse_config(merged(merged(config, node.config()), timing)), node).start()

        def step(cycles, seconds=INTERVAL):
            for _ in range(cycles):
                node.advance(seconds)
                agent.cycle()
                agent.flush()

        try:
            step(1, 0)
            yield step
        finally:
            agent.close(60)
