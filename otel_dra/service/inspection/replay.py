"""A capture as an agent's source of inputs."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import replace

from msgspec import structs

from otel_dra.model.readings import Readings
from otel_dra.model.telemetry import Telemetry
from otel_dra.node.api.settings import ApiServerSettings
from otel_dra.node.snapshot import Snapshot
from otel_dra.service.agent import Agent
from otel_dra.service.components import OptionalMembers
from otel_dra.service.config import Config, NodeSettings, StorageSettings
from otel_dra.service.inputs import Inputs
from otel_dra.service.inspection.recording import Recording


class RecordedInputs(Inputs):
    """Each `collect` takes the next recording."""

    def __init__(self, recordings: Sequence[Recording], telemetry: Telemetry) -> None:
        self.receivers = _receivers(recordings)
        self.own_pod = next((one.own_pod for one in recordings if one.own_pod), None)
        self._recordings, self._telemetry = recordings, telemetry
        self._played = 0

    def collect(self, timeout: float) -> tuple[Snapshot, dict[str, Readings]]:
        recording = self._recordings[self._played]
        self._played += 1
        for source, worked in recording.sources.items():
            self._telemetry.source(source, None if worked else "it was failing when the capture was made")
        return recording.restore()


class ReplayAgent(Agent):
    """An agent on `RecordedInputs`. It reads nothing of this machine, and stores nothing.

    The capture's receivers stand in for those of each pipeline. Processors and exporters are the config's.
    """

    def __init__(self, config: Config, recordings: Sequence[Recording]) -> None:
        inputs = functools.partial(RecordedInputs, recordings)
        super().__init__(_as_recorded(config, recordings), inputs=inputs)
        self.recordings = recordings
        self.receivers.update(self.inputs.receivers)


def _receivers(recordings: Sequence[Recording]) -> dict[str, OptionalMembers]:
    kinds = {name: readings.kinds for one in recordings for name, readings in one.readings.items()}
    return {name: OptionalMembers(kinds=tuple(some)) for name, some in kinds.items()}


def _as_recorded(config: Config, recordings: Sequence[Recording]) -> Config:
    first, receivers = recordings[0], tuple(_receivers(recordings))
    pipelines = {
        name: structs.replace(pipeline, receivers=receivers)
        for name, pipeline in config.service.pipelines.items()
    }
    ledger = structs.replace(config.service.ledger, idle_threshold=first.idle_threshold)
    node = NodeSettings(name=first.node, api_server=ApiServerSettings(enabled="false"))
    return replace(config, node=node).with_service(
        storage=StorageSettings(), pipelines=pipelines, ledger=ledger
    )
