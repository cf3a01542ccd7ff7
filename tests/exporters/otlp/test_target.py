import contextlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from otel_dra.exporters.otlp.grpc import OtlpGrpcExporter
from otel_dra.exporters.otlp.http import parse_retry_after
from otel_dra.exporters.otlp.settings import OtlpHttpSettings, OtlpSettings, Tls
from otel_dra.exporters.otlp.target import is_delta, parse_headers, resolve
from otel_dra.model.errors import ConfigError
from otel_dra.service.config.types import printable
from tests.support.delivery import context


@pytest.fixture
def env(monkeypatch):
    def set_all(**variables):
        for name, value in variables.items():
            monkeypatch.setenv(f"OTEL_EXPORTER_OTLP_{name}", value)

    return set_all


def target(protocol="http", signal="metrics", warnings=None, **settings):
    warnings = [] if warnings is None else warnings
    return resolve(OtlpHttpSettings(**settings), protocol, signal, lambda key, text: warnings.append(text))


@pytest.mark.parametrize(
    ("protocol", "settings", "address", "secure"),
    [
        ("grpc", {}, "localhost:4317", False),
        ("http", {}, "localhost:4318", False),
        ("grpc", {"tls": Tls(ca_file="ca.pem")}, "localhost:4317", True),
        ("grpc", {"endpoint": "collector:1"}, "collector:1", True),
        ("grpc", {"endpoint": "dns:///collector"}, "collector:4317", True),
        ("grpc", {"endpoint": "collector:1", "tls": Tls(insecure=True)}, "collector:1", False),
        ("grpc", {"endpoint": "http://[::1]:2"}, "[::1]:2", False),
        ("http", {"endpoint": "https://collector", "tls": Tls(insecure=True)}, "collector:443", True),
    ],
)
def test_tls_is_on_unless_the_endpoint_or_the_config_says_otherwise(protocol, settings, address, secure):
    found = target(protocol, **settings)
    assert (found.address, found.secure, found.gzip) == (address, secure, secure)


def test_config_beats_the_signals_variable_which_beats_the_general_one(env):
    env(
        ENDPOINT="http://general/otlp/",
        METRICS_ENDPOINT="http://own/exact",
        HEADERS="a=1",
        LOGS_HEADERS="b=2",
    )
    metrics, logs = target(), target(signal="logs")
    assert (metrics.host, metrics.path, metrics.headers) == ("own", "/exact", {"a": "1"})
    assert (logs.host, logs.path, logs.headers) == ("general", "/otlp/v1/logs", {"b": "2"})
    configured = target(endpoint="http://file", headers={})
    assert (configured.host, configured.path, configured.headers) == ("file", "/v1/metrics", {})
    assert target(endpoint="http://file", metrics_endpoint="http://file/m?k=1").path == "/m?k=1"


def test_the_other_variables_are_read_as_specified(env):
    env(TIMEOUT="2500", COMPRESSION="GZIP", INSECURE="true", ENDPOINT="c:1", METRICS_ENDPOINT="")
    env(CERTIFICATE="ca", CLIENT_KEY="key", CLIENT_CERTIFICATE="crt", METRICS_TEMPORALITY_PREFERENCE="Delta")
    found = target("grpc")
    assert (found.timeout, found.gzip, found.secure, found.address) == (2.5, True, False, "c:1")
    assert (found.ca_file, found.key_file, found.cert_file) == ("ca", "key", "crt")
    assert is_delta(OtlpSettings(), print)
    assert not is_delta(OtlpSettings(temporality="cumulative"), print)


def test_a_wrong_variable_is_ignored_with_a_warning(env):
    env(METRICS_TIMEOUT="10s", TIMEOUT="1000")
    warnings = []
    assert target(warnings=warnings).timeout == 1
    assert "OTEL_EXPORTER_OTLP_METRICS_TIMEOUT is ignored" in warnings[0]


@pytest.mark.parametrize(
    ("settings", "variables", "message"),
    [
        ({"endpoint": "https://user:hunter2@host"}, {}, "must not hold credentials"),
        ({"endpoint": "ftp://hunter2"}, {}, "endpoint must be HOST:PORT"),
        ({}, {"ENDPOINT": "host:hunter2"}, "OTEL_EXPORTER_OTLP_ENDPOINT must be"),
        ({"headers": {"key": "hunter2\r\nx: y"}}, {}, "the value of key"),
        ({"headers": {"Bearer hunter2": "x"}}, {}, "a header's name"),
        ({}, {"HEADERS": "a=1,hunter2"}, "list of name=value"),
        ({"tls": Tls(cert_file="crt")}, {}, "needs both"),
    ],
)
def test_a_wrong_setting_is_refused_without_being_shown(env, settings, variables, message):
    env(**variables)
    with pytest.raises(ConfigError, match=message) as raised:
        target(**settings)
    assert "hunter2" not in str(raised.value)


def test_a_printed_config_shows_no_query():
    printed = printable(OtlpHttpSettings(endpoint="http://a", logs_endpoint="http://a/v1/logs?key=hunter2"))
    assert (printed["endpoint"], printed["logs_endpoint"]) == ("http://a", "[REDACTED]")


def test_a_request_limit_that_grpc_would_refuse_is_an_error():
    with pytest.raises(ValueError, match="max_request_bytes must be from"):
        OtlpSettings(max_request_bytes=4 * 2**20)


def test_grpc_says_that_it_cannot_skip_verification():
    with pytest.raises(ConfigError, match="insecure_skip_verify"):
        OtlpGrpcExporter(OtlpSettings(tls=Tls(insecure_skip_verify=True)), context("otlp_grpc"))


@given(st.dictionaries(st.text("abc-_.", min_size=1), st.text("ab=,% ").map(str.strip)))
def test_encoded_headers_read_back(headers):
    text = " , ".join(f"{k.upper()}={v.replace('%', '%25').replace(',', '%2C')}" for k, v in headers.items())
    assert parse_headers("test", text) == headers


@given(st.text() | st.text("htps:/[]@.1a?#"))
def test_any_text_is_parsed_or_refused(text):
    with contextlib.suppress(ConfigError):
        assert target(endpoint=text).host
    with contextlib.suppress(ConfigError):
        assert all(value.isprintable() for value in parse_headers("test", text).values())
    assert (parse_retry_after(text) or 0) >= 0


def test_retry_after_may_be_a_date():
    assert parse_retry_after("Wed, 21 Oct 2015 07:28:00 GMT") == 0
    assert parse_retry_after("Fri, 01 Jan 2100 00:00:00 GMT") > 3600
