"""What the checks share: the config, the running agent if there is one, and one cycle's evidence."""

from __future__ import annotations

import contextlib
import os
import shlex
import threading
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from msgspec import structs

from otel_dra.cli.doctor import first_release, neighbour
from otel_dra.cli.feed import Local
from otel_dra.model.errors import Problem, StartError
from otel_dra.model.settings import Duration
from otel_dra.model.telemetry import State
from otel_dra.service.agent import Agent
from otel_dra.service.config import Config
from otel_dra.service.inspection import address, client
from otel_dra.service.inspection.topics import EVIDENCE, Evidence
from otel_dra.service.registry import Role


class NoEvidence(Exception):
    """No cycle could be had. The check of the agent says why, and those that need one are skipped."""


class Examination:
    def __init__(self, config: Config, file: Path | None, *, changed: bool, timeout: float) -> None:
        """With `changed`, the config is not quite the file's, so the agent's cycles say nothing of it."""
        self.config = config
        self.timeout = timeout
        self.host_root = Path(config.node.host_root)
        self.components = Agent(config)  # Never started, so it opens nothing.
        self._socket = address.socket_path(config)
        self.agent = neighbour.find(self._socket, file)
        self.attached = not changed and client.answers(self._socket)
        self.spares_nvml = False
        """Set with the evidence: NVML was left alone, because an agent may have been told to let go of it."""
        self._reading = threading.Lock()
        self._evidence: Evidence | NoEvidence | None = None

    @property
    def evidence(self) -> Evidence:
        with self._reading:
            if self._evidence is None:
                try:
                    self._evidence = self._ask_agent() if self.attached else self._read_node()
                except StartError as error:
                    self._evidence = NoEvidence(Problem.of(error))
        if isinstance(self._evidence, NoEvidence):
            raise self._evidence
        return self._evidence

    @property
    def sources(self) -> dict[str, str | None]:
        """The problem of each source that was read."""
        return {state.name: state.problem for state in _states(self.evidence)}

    def failure(self, source: str) -> State | None:
        """The state of that source, if it has a problem."""
        return next((one for one in _states(self.evidence) if one.name == source and one.problem), None)

    @property
    def pod(self) -> str:
        """The agent's pod, as kubectl takes it."""
        namespace, name = os.environ.get("POD_NAMESPACE", "NAMESPACE"), os.environ.get("POD_NAME", "POD")
        return shlex.join(["-n", namespace, name])

    def used(self, role: Role, *types: str) -> dict[str, Any]:
        """The settings of the components of these types that some pipeline lists, by id."""
        ids = (name for name in self.config.used(role) if name.partition("/")[0] in types)
        return {name: self.config.components[role][name] for name in ids}

    def _ask_agent(self) -> Evidence:
        return next(client.follow(self._socket, EVIDENCE, self.timeout))

    def _read_node(self) -> Evidence:
        nvml = self.used("receivers", "nvml")
        self.spares_nvml = bool(nvml) and self._may_be_released()
        spared = nvml if self.spares_nvml else {}
        pipelines = {
            name: structs.replace(one, receivers=tuple(r for r in one.receivers if r not in spared))
            for name, one in self.config.service.pipelines.items()
        }
        service = structs.replace(
            self.config.service, pipelines=pipelines, source_timeout=Duration(self.timeout)
        )
        local = Local(replace(self.config, service=service))
        with local.agent:
            return next(local.follow(EVIDENCE))

    def _may_be_released(self) -> bool:
        """Attaching to NVML, however briefly, could fail the MIG change or the upgrade that it is for."""
        asked = False
        for path in {self._socket, *address.default_directory().glob("agent-*.sock")}:
            with contextlib.suppress(StartError):
                states = _states(next(client.follow(path, EVIDENCE, self.timeout)))
                if any(state.cause == "nvml_released" for state in states):
                    return True
                asked = self.config.service.control.enabled  # Or the answer was another agent's.
        # An agent that cannot be asked has a child for as long as it uses NVML.
        return not asked and self.agent is not None and not self.agent.has_children()


def _states(evidence: Evidence) -> Sequence[State]:
    if evidence.sources is None:
        return [first_release.state_of(part) for part in evidence.overview.sources]
    return evidence.sources
