"""`doctor` goes by a problem's cause, so its scenarios pass with the agent's words scrambled."""

import codecs
import contextlib
import re
import socket

import pytest

from otel_dra.exporters.otlp.transport import CredentialError
from otel_dra.model.errors import Problem, SourceError, StartError
from otel_dra.net.server import Response
from otel_dra.receivers.nvml import supervisor
from otel_dra.service.agent import Agent
from otel_dra.service.config import parse_config
from otel_dra.service.inspection.server import ControlServer
from tests.cli.doctor import test_exporters, test_node
from tests.cli.doctor.test_exporters import examine  # noqa: F401
from tests.cli.doctor.test_node import NO_API, plain
from tests.support.agent import merged
from tests.support.doctor import Outcome
from tests.support.prometheus import Target


def scramble(text):
    """No word, number or punctuation is left."""
    return re.sub("[^A-Za-z]", "_", codecs.encode(text, "rot13"))


@pytest.fixture(autouse=True)
def reworded(monkeypatch):
    make = Problem.__new__

    def scrambled(cls, detail, advice="", *, cause="", joint=""):
        return make(cls, scramble(detail), scramble(advice), cause=cause, joint="_")

    monkeypatch.setattr(Problem, "__new__", scrambled)
    for error in (SourceError, StartError, CredentialError):
        monkeypatch.setattr(error, "__str__", lambda self: scramble(str(self.args[0])))
    released = supervisor.RELEASED
    monkeypatch.setattr(
        supervisor, "RELEASED", Problem(released.detail, released.advice, cause=released.cause)
    )


@pytest.fixture(params=["grpc", "http"])
def protocol(request):
    return request.param


# Every scenario of an exporter, and those of a node in which the agent has something to say.
globals().update({name: test for name, test in vars(test_exporters).items() if name.startswith("test_")})
test_faults_of_nvml = test_node.test_each_fault_of_nvml_is_told_apart
test_hidden_gpus = test_node.test_gpus_that_the_host_has_and_nvml_lacks_mean_missing_devices
test_a_silent_kubelet = test_node.test_a_socket_that_nothing_answers_on_is_a_silent_kubelet
test_a_refused_token = test_node.test_a_refused_token_is_told_from_a_server_that_is_down
test_dead_relays = test_node.test_each_dead_relay_gets_its_own_key
test_a_taken_port = test_node.test_another_programs_port_and_a_missing_web_config_fail


def test_the_scrambled_words_are_the_ones_that_doctor_gets(examine):  # noqa: F811
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        (finding,) = examine(f"http://127.0.0.1:{closed.getsockname()[1]}").findings
    assert scramble("refused") in finding["detail"]
    assert "refused" not in finding["detail"]


def test_causes_come_through_a_running_agents_socket(node, tmp_path):
    (tmp_path / "release").touch()
    with Target() as target:
        target.page = Response(401, b"")
        receivers = {
            "nvml": {"release_file": str(tmp_path / "release")},
            "prometheus_simple": {"endpoint": target.endpoint},
        }
        config = merged(plain(node, list(receivers), **NO_API), {"receivers": receivers})
        with Agent(parse_config(config)) as agent, contextlib.closing(ControlServer(agent)) as server:
            assert server.start()
            server.cycle_done(agent.cycle())
            agent.flush()  # Or its exporter could print into the report.
            attached = Outcome(config, tmp_path)
            alone = Outcome(config, tmp_path, "--set=receivers.nvml.attach=while_reading")
    assert attached.causes == {"nvml_released", "relay_unauthorized"}
    assert (alone.of("receiver nvml")["status"], alone.causes) == ("skipped", {"relay_unauthorized"})
