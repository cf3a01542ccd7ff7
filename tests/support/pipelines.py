"""Runs a whole config, such as a file of pipelines/, on a stepped node."""

import contextlib

from otel_dra.service.config.text import read_file
from tests.support.agent import ROOT, rig

INTERVAL = 10


def pipeline(name):
    """As plain values, with the environment's variables filled in."""
    return read_file(ROOT / "pipelines" / f"{name}.yaml")


@contextlib.contextmanager
def stepped_agent(scenario, config):
    """Runs the first cycle, and yields a function that runs so many more. Leaving delivers what is queued."""
    with rig(scenario, api=True, config=config, service={"interval": f"{INTERVAL}s"}) as running:
        yield lambda cycles, seconds=INTERVAL: running.step(seconds, cycles)
        running.stop(60)
