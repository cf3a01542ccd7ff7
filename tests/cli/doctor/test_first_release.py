"""`doctor` beside an agent of release 0.1.0, whose answers have messages and no causes."""

import contextlib

import pytest
from msgspec.structs import replace

from otel_dra.service.agent import Agent
from otel_dra.service.config import parse_config
from otel_dra.service.inspection import topics
from otel_dra.service.inspection.server import ControlServer
from tests.support.agent import config_for
from tests.support.doctor import Outcome


@pytest.mark.parametrize(
    ("detail", "advice", "cause"),
    [
        ("NVML is released on request", "Send SIGUSR2, or remove the release file", "nvml_released"),
        ("cannot load a.so (no file)", "On a node with GPUs, give the pod the library", "nvml_no_library"),
        ("the NVIDIA driver does not answer", "See the node's kernel log; it may need", "nvml_broken"),
    ],
)
def test_its_messages_still_get_their_causes(node, tmp_path, monkeypatch, detail, advice, cause):
    def tell(scene):
        return replace(topics.EVIDENCE.tell(scene), sources=None)

    monkeypatch.setitem(topics.TOPICS, "evidence", topics.Topic("evidence", topics.Evidence, tell))
    config = config_for(node, {"debug": None}, ["nvml"], node={"api_server": {"enabled": "false"}})
    with Agent(parse_config(config)) as agent, contextlib.closing(ControlServer(agent)) as server:
        assert server.start()
        server.cycle_done(agent.cycle())
        agent.flush()  # Or its exporter could print into the report.
        agent.telemetry.source("nvml", f"{detail}. {advice}")
        finding = Outcome(config, tmp_path).of("receiver nvml")
    assert (finding["cause"], finding["detail"]) == (cause, detail)
