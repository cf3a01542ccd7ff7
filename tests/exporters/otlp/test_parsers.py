"""Properties of the parsers for a server's delay and for the two kinds of endpoint."""

import email.utils
import math
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from otel_dra.exporters.otlp.http import parse_retry_after
from otel_dra.exporters.otlp.settings import OtlpSettings
from otel_dra.exporters.otlp.target import resolve
from otel_dra.model.errors import ConfigError
from otel_dra.net.server import parse_endpoint

HOSTS = st.ip_addresses().map(str) | st.from_regex(r"[a-z][a-z0-9-]{0,8}(\.[a-z]{1,5})?", fullmatch=True)
PORTS = st.integers(1, 65535)
PIECES = ["http://", "https://", "dns:///", "host", "::1", "4317", "99999", *"[]:/@?#%. \né²"]
NEAR_ADDRESSES = st.lists(st.sampled_from(PIECES), max_size=7).map("".join)
DATE_WORDS = [
    "Fri,",
    "31",
    "0",
    "Dec",
    "Feb",
    "1999",
    "9" * 20,
    "23:59:59",
    "25:61",
    "GMT",
    "+9999",
    "-",
    "²",
]


def address(host, port):
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


@given(st.text() | st.lists(st.sampled_from(DATE_WORDS), max_size=7).map(" ".join))
def test_any_retry_after_is_a_finite_wait_or_none(text):
    delay = parse_retry_after(text)
    assert delay is None or 0 <= delay < math.inf


@given(st.integers(0, 10**9))
def test_retry_after_reads_back_as_seconds_and_as_a_date(seconds):
    assert parse_retry_after(f" {seconds} ") == seconds
    date = email.utils.formatdate(time.time() + seconds, usegmt=True)
    assert parse_retry_after(date) == pytest.approx(seconds, abs=30)


@given(HOSTS, PORTS, st.sampled_from(["", "http://", "https://"]))
def test_an_address_reads_back_as_an_endpoint_of_either_kind(host, port, scheme):
    assert parse_endpoint(address(host, port)) == (host, port)
    target = resolve(OtlpSettings(endpoint=scheme + address(host, port)), "http", "logs", print)
    assert (target.host, target.port, target.secure) == (host, port, scheme != "http://")


@given(NEAR_ADDRESSES | st.text())
def test_any_text_is_an_address_to_listen_on_or_is_refused(text):
    try:
        assert 0 <= parse_endpoint(text)[1] <= 65535
    except ValueError as error:
        assert "is not an address to listen on" in str(error)


@given(NEAR_ADDRESSES | st.text())
def test_any_text_is_an_endpoint_to_push_to_or_is_refused_without_being_shown(text):
    try:
        target = resolve(OtlpSettings(endpoint=text), "grpc", "metrics", print)
    except ConfigError as error:
        assert str(error).startswith(("endpoint must be HOST:PORT", "endpoint must not hold credentials"))
    else:
        assert target.host
        assert 0 < target.port <= 65535
