"""How a server greets a connection, for when it hung up on a request and gave no reason.

No request is sent here, so no header reaches a port of the wrong kind.
"""

from __future__ import annotations

import contextlib
import socket
from typing import NamedTuple

from msgspec.structs import replace

from otel_dra.exporters.otlp.target import Target
from otel_dra.net.tls import UnusableCertificate, client_context

_SETTINGS_FRAME = b"\x04"
_PATIENCE = 2.0
"""Seconds. An HTTP/1 server never speaks first, so silence is an answer, and is not waited for in full."""


class Greeting(NamedTuple):
    tls: bool = False
    turned_away: bool = False
    """It hung up after TLS's handshake. In TLS 1.3, that is when a client's certificate is judged."""
    http2: bool = False


def listen(target: Target, timeout: float) -> Greeting:
    patience = min(timeout, _PATIENCE)
    heard = _over_tls(target, patience)
    if not heard.tls:
        with contextlib.suppress(OSError), _connect(target, patience) as connection:
            return Greeting(http2=_is_http2(connection.recv(9)))
    return heard


def _over_tls(target: Target, patience: float) -> Greeting:
    try:
        # The request has judged the server's certificate.
        context = client_context(replace(target.tls, ca_file="", insecure_skip_verify=True))
        context.set_alpn_protocols(["h2", "http/1.1"])
        with _connect(target, patience) as plain:
            connection = context.wrap_socket(plain, server_hostname=target.server_name or target.host)
    except (OSError, UnusableCertificate) as error:
        return Greeting(tls="ALERT" in str(error))
    with connection:
        if not target.secure:
            return Greeting(tls=True)
        try:
            first = connection.recv(9)
        except OSError as error:
            return Greeting(tls=True, turned_away=not isinstance(error, TimeoutError))
    return Greeting(tls=True, turned_away=not first, http2=_is_http2(first))


def _connect(target: Target, patience: float) -> socket.socket:
    return socket.create_connection((target.host, target.port), patience)


def _is_http2(first: bytes) -> bool:
    return first[3:4] == _SETTINGS_FRAME
