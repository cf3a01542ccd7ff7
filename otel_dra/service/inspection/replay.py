"""An agent whose input is a capture."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from msgspec import structs

from otel_dra.allocation.ledger import Ledger
from otel_dra.model.readings import Readings
from otel_dra.node.api.settings import ApiServerSettings
from otel_dra.node.snapshot import Snapshot
from otel_dra.service import registry
from otel_dra.service.agent import Agent
from otel_dra.service.config import Config, NodeSettings, StorageSettings
from otel_dra.service.inspection.recording import Recording


class _RecordedReceiver(NamedTuple):
    kinds: Sequence[str]


class ReplayAgent(Agent):
    """Each `cycle` takes the next recording. It reads nothing of this machine, and stores nothing.

    The capture's receivers stand in for those of each pipeline. Processors and exporters are the config's.
    """

    def __init__(self, config: Config, recordings: Sequence[Recording]) -> None:
        self.recordings = recordings
        self._played = 0
        first = recordings[0]
        self._recorded = {name: r.kinds for one in recordings for name, r in one.readings.items()}
        pipelines = {
            name: structs.replace(pipeline, receivers=tuple(self._recorded))
            for name, pipeline in config.service.pipelines.items()
        }
        ledger = structs.replace(config.service.ledger, idle_threshold=first.idle_threshold)
        service = structs.replace(
            config.service, storage=StorageSettings(), pipelines=pipelines, ledger=ledger
        )
        node = NodeSettings(name=first.node, api_server=ApiServerSettings(enabled="false"))
        super().__init__(replace(config, node=node, service=service))
        own_pod = next((one.own_pod for one in recordings if one.own_pod), None)
        kinds = {kind for some in self._recorded.values() for kind in some}
        self._ledger = Ledger(kinds, first.idle_threshold, own_pod)

    def collect(self, timeout: float | None = None) -> tuple[Snapshot, dict[str, Readings]]:
        recording = self.recordings[self._played]
        self._played += 1
        for source, worked in recording.sources.items():
            self.telemetry.source(source, None if worked else "it was failing when the capture was made")
        return recording.restore()

    def _build(self, role: registry.Role) -> dict[str, Any]:
        if role == "receivers":
            return {name: _RecordedReceiver(kinds) for name, kinds in self._recorded.items()}
        return super()._build(role)
