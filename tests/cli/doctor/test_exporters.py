"""The causes that `doctor` names for an OTLP endpoint."""

import datetime
import socket

import pytest
import trustme

from otel_dra.cli.doctor import checks
from tests.support.agent import usual_config
from tests.support.delivery import HANG, ScriptedSink, reply
from tests.support.doctor import Outcome

CA, STRANGER = trustme.CA(), trustme.CA()
SERVER = CA.issue_cert("127.0.0.1")
EXPIRED = CA.issue_cert(
    "127.0.0.1", not_before=datetime.datetime(2001, 1, 1), not_after=datetime.datetime(2002, 1, 1)
)

pytestmark = pytest.mark.parametrize("protocol", ["grpc", "http"])


@pytest.fixture
def examine(protocol, tmp_path, monkeypatch):
    """Checks only an exporter with these settings. A file's name among `tls` is one of those made here."""
    monkeypatch.setattr(checks, "CHECKS", [check for check in checks.CHECKS if check.name == "exporter"])
    CA.cert_pem.write_to_path(tmp_path / "ca")
    STRANGER.cert_pem.write_to_path(tmp_path / "stranger")
    CA.issue_cert("agent").private_key_and_cert_chain_pem.write_to_path(tmp_path / "client")
    STRANGER.issue_cert("agent").private_key_and_cert_chain_pem.write_to_path(tmp_path / "impostor")
    (tmp_path / "junk").write_text("junk")

    def run(endpoint, tls=None, **settings):
        tls = {key: str(tmp_path / v) if key.endswith("_file") else v for key, v in (tls or {}).items()}
        exporter = {"endpoint": endpoint, "tls": tls, "timeout": "30s", **settings}
        return Outcome(usual_config({f"otlp_{protocol}": exporter}, ["agent"]), tmp_path)

    return run


def client(name):
    return {"ca_file": "ca", "cert_file": name, "key_file": name}


@pytest.mark.parametrize(
    ("server", "tls", "causes"),
    [
        ((SERVER, CA), client("client"), set()),
        ((SERVER,), {"ca_file": "stranger"}, {"certificate_untrusted"}),
        ((EXPIRED,), {"ca_file": "ca"}, {"certificate_expired"}),
        ((SERVER,), {"ca_file": "ca", "server_name_override": "other.test"}, {"certificate_name"}),
        ((SERVER, CA), {"ca_file": "ca"}, {"client_certificate"}),
        ((SERVER, CA), client("impostor"), {"client_certificate"}),
        ((SERVER,), {"ca_file": "missing"}, {"credential_file"}),
        ((SERVER,), {"ca_file": "junk"}, {"credential_file"}),
    ],
)
def test_each_fault_of_tls_is_told_apart(examine, protocol, server, tls, causes):
    with ScriptedSink(*server) as sink:
        outcome = examine(sink.endpoint(protocol), tls)
    assert (outcome.status, outcome.causes) == (len(causes), causes)


@pytest.mark.parametrize(
    ("certificate", "scheme", "cause"), [(SERVER, "http", "tls_required"), (None, "https", "tls_not_served")]
)
def test_the_wrong_scheme_gets_the_right_endpoint(examine, protocol, certificate, scheme, cause):
    with ScriptedSink(certificate) as sink:
        right = sink.endpoint(protocol)
        outcome = examine(f"{scheme}:{right.partition(':')[2]}")
    assert outcome.causes == {cause}
    assert outcome.chart_values(cause) == [f"config.exporters.otlp_{protocol}.endpoint={right}"]


def test_the_other_protocols_port_is_recognised(examine, protocol):
    with ScriptedSink() as sink:
        assert examine(sink.endpoint("http" if protocol == "grpc" else "grpc")).causes == {"wrong_protocol"}


def test_a_closed_port_is_reported_once_for_both_signals(examine):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        outcome = examine(f"http://127.0.0.1:{closed.getsockname()[1]}")
    assert (outcome.status, [one["cause"] for one in outcome.findings]) == (1, ["refused"])


def test_a_name_that_does_not_resolve_is_told_from_a_closed_port(examine, protocol, monkeypatch):
    def fail(*arguments, **options):
        raise socket.gaierror(socket.EAI_NONAME, "Name or service not known")

    with ScriptedSink() as sink:
        monkeypatch.setattr(socket, "getaddrinfo", fail)
        assert examine(sink.endpoint(protocol)).causes == {"dns"}


def test_a_server_that_never_answers_is_not_waited_for(examine, protocol):
    with ScriptedSink() as sink:
        sink.otherwise = HANG
        assert examine(sink.endpoint(protocol), timeout="200ms").causes == {"no_answer"}


@pytest.mark.parametrize(
    ("http", "grpc", "status", "cause"),
    [
        (401, "UNAUTHENTICATED", 1, "unauthorized"),
        (403, "PERMISSION_DENIED", 1, "unauthorized"),
        (503, "UNAVAILABLE", 1, "backend_error"),
        (429, "RESOURCE_EXHAUSTED", 0, "throttled"),
        (400, "INVALID_ARGUMENT", 0, "empty_request_refused"),
    ],
)
def test_a_refusal_is_named_without_the_secret_it_quotes(examine, protocol, http, grpc, status, cause):
    with ScriptedSink() as sink:
        sink.otherwise = reply(http, grpc, b"who is hunter2? \x1b[2J")
        outcome = examine(sink.endpoint(protocol), headers={"api-key": "hunter2"})
    assert (outcome.status, outcome.causes) == (status, {cause})
    assert sink.calls[0].headers["api-key"] == "hunter2"
    assert "hunter2" not in outcome.text
    assert "u001b" not in outcome.text


def test_a_backend_that_lacks_one_signal_passes_for_the_other(examine, protocol):
    with ScriptedSink() as sink:
        sink.script.extend([None, reply(404, "UNIMPLEMENTED")])
        outcome = examine(sink.endpoint(protocol))
    assert [one["cause"] for one in outcome.findings] == [None, "signal_not_served"]
    assert outcome.chart_values("signal_not_served") == [f"exporterSignals.otlp_{protocol}[0]=metrics"]


def test_a_path_that_serves_no_signal_is_wrong(examine, protocol):
    with ScriptedSink() as sink:
        sink.otherwise = reply(404, "UNIMPLEMENTED")
        outcome = examine(f"{sink.endpoint(protocol)}/prefix?key=hunter2")
    assert outcome.causes == {"wrong_path" if protocol == "http" else "signal_not_served"}
    assert "hunter2" not in outcome.text
