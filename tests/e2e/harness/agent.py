"""The installed `otel-dra run`, as a process on a host."""

import json
import time

import yaml

from tests.e2e.harness.program import Program
from tests.e2e.harness.tools import OTEL_DRA, run


def simulated_gpus(directory, **scenario):
    """Writes a scenario and returns its `receivers.nvml.library`: by default, the stand-in drivers' GPUs."""
    file = directory / "scenario.json"
    defaults = {"epoch": time.time(), "gpus": [{"minor": minor} for minor in range(8)]}
    file.write_text(json.dumps(defaults | scenario))
    return f"simulated:{file}"


class Agent(Program):
    """`config` is a dict or a file, `arguments` follow it, and `environment` is added to the test's.

    `start` does not wait for a first cycle: wait for the data that you expect.
    """

    def __init__(self, host, directory, config, arguments=(), environment=None):
        super().__init__(host, directory)
        self.environment = environment or {}
        self._arguments = arguments
        self.config_file = config
        if isinstance(config, dict):
            self.config_file = directory / "agent.yaml"
            self.config_file.write_text(yaml.safe_dump(config))

    def _command(self):
        return self.host.command(OTEL_DRA, "run", "--config", self.config_file, *self._arguments)

    def _is_ready(self):
        return self.pid

    @property
    def pid(self):
        return self.host.pid_of(self._process)

    def cli(self, *arguments):
        """The output of another command, such as `explain`, on the same host with the same config."""
        return run(*self.host.command(OTEL_DRA, *arguments, "--config", self.config_file))
