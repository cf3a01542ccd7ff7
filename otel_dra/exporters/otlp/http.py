"""OTLP over HTTP."""

from __future__ import annotations

import base64
import contextlib
import email.utils
import http.client
import os
import socket
import ssl
import threading
import time
import zlib
from urllib.parse import SplitResult, unquote, urlsplit

from google.protobuf.message import DecodeError

from otel_dra import __version__
from otel_dra.exporters.otlp import transport
from otel_dra.exporters.otlp.exporter import OtlpExporter
from otel_dra.exporters.otlp.settings import OtlpHttpSettings
from otel_dra.exporters.otlp.target import Target
from otel_dra.exporters.otlp.transport import Answer, CredentialError
from otel_dra.model.errors import ConfigError

_RETRIED = (429, 502, 503, 504)
_SHUT_OUT = (*range(300, 400), 401, 403, 404, 405, 407)
_REMEDIES = {
    401: transport.CHECK_CREDENTIALS,
    403: transport.CHECK_CREDENTIALS,
    404: transport.CHECK_SIGNAL,
    413: transport.CHECK_SIZE,
    **dict.fromkeys(range(300, 400), "redirects are not followed, so set endpoint to the final address"),
}


class _Connection(http.client.HTTPConnection):
    """Unlike `HTTPSConnection`, it can check another name, and be cut off in the middle of a handshake."""

    tls: ssl.SSLContext | None = None
    server_name = ""
    raw: socket.socket | None = None
    """Kept because a reply that closes the connection takes `sock` away."""

    def connect(self) -> None:
        super().connect()
        self.raw = self.sock
        if self.tls is not None:
            secured = self.tls.wrap_socket(
                self.sock, server_hostname=self.server_name, do_handshake_on_connect=False
            )
            self.raw = self.sock = secured
            secured.do_handshake()

    def cut(self) -> None:
        for each in (self.sock, self.raw):
            if each is not None:
                with contextlib.suppress(OSError):
                    socket.socket.shutdown(each, socket.SHUT_RDWR)


class HttpTransport:
    def __init__(self, target: Target) -> None:
        self._target = target
        self._proxy = _proxy(target)
        self._connection: _Connection | None = None
        self._stamp: object = None
        self._busy = False

    def send(self, body: bytes, timeout: float) -> Answer:
        target = self._target
        own = transport.current_headers(target)
        secrets = [
            *own.values(),
            *(pair.partition("=")[2] for pair in target.path.partition("?")[2].split("&")),
        ]
        headers = {"user-agent": f"otel-dra/{__version__}", **own, "content-type": "application/x-protobuf"}
        if target.gzip:
            body, headers["content-encoding"] = zlib.compress(body, 1, wbits=31), "gzip"
        deadline = time.monotonic() + timeout
        try:
            status, retry_after, reply = self._exchange(body, headers, deadline)
        except (OSError, http.client.HTTPException) as error:
            if time.monotonic() >= deadline:
                return Answer(
                    "retry", f"{target.address} did not answer in time; check its load or raise timeout"
                )
            said = transport.quote(str(error) or type(error).__name__, secrets)
            return Answer(
                "retry", f"cannot reach {target.address} ({said}); check that it runs and tls matches it"
            )
        if 200 <= status < 300:
            return transport.accepted(reply, secrets)
        said = transport.quote(_message(reply), secrets)
        where = target.address + target.path.partition("?")[0]
        problem = (
            f"HTTP {status} from {where} ({said or 'no message'}); {_REMEDIES.get(status, 'see its log')}"
        )
        delay, shut_out = parse_retry_after(retry_after), status in _SHUT_OUT
        return Answer("retry" if status in _RETRIED else "rejected", problem, delay, shut_out=shut_out)

    def close(self) -> None:
        if connection := self._connection:
            connection.cut()
            if not self._busy:
                connection.close()

    def _exchange(self, body: bytes, headers: dict[str, str], deadline: float) -> tuple[int, str, bytes]:
        stamp = transport.certificate_stamp(self._target)
        if self._connection is None or stamp != self._stamp:
            self.close()
            self._connection, self._stamp = self._new_connection(), stamp
        connection = self._connection
        # A socket's timeout is for each read, so a server that trickles its reply would never meet it.
        watchdog = threading.Timer(deadline - time.monotonic(), connection.cut)
        watchdog.daemon, self._busy = True, True
        watchdog.start()
        try:
            if connection.sock is not None:
                try:
                    return self._post(connection, body, headers, deadline)
                except (ConnectionError, ssl.SSLEOFError):
                    if time.monotonic() >= deadline:  # Otherwise the server had closed it as idle.
                        raise
            return self._post(connection, body, headers, deadline)
        finally:
            watchdog.cancel()
            self._busy = False

    def _post(
        self, connection: _Connection, body: bytes, headers: dict[str, str], deadline: float
    ) -> tuple[int, str, bytes]:
        target, path = self._target, str(self._target.path)
        if self._proxy and not target.secure:
            path, headers = f"http://{target.address}{path}", headers | _proxy_headers(self._proxy)
        try:
            connection.timeout = max(deadline - time.monotonic(), 0.01)
            if connection.sock is None:
                connection.connect()
            connection.sock.settimeout(connection.timeout)
            # A server may answer 401 or 413 and hang up before it has read the body.
            with contextlib.suppress(BrokenPipeError, ConnectionResetError):
                connection.request("POST", path, body, headers)
            with connection.getresponse() as response:
                reply = response.read(transport.MAX_REPLY_BYTES)
                if response.length or response.read(1):
                    connection.close()
                return response.status, response.getheader("Retry-After", ""), reply
        except BaseException:
            connection.close()
            raise

    def _new_connection(self) -> _Connection:
        target, proxy = self._target, self._proxy
        if proxy:
            connection = _Connection(proxy.hostname or "", proxy.port or 80)
            if target.secure:
                connection.set_tunnel(target.host, target.port, _proxy_headers(proxy))
        else:
            connection = _Connection(target.host, target.port)
        if target.secure:
            connection.tls, connection.server_name = _tls_context(target), target.server_name or target.host
            connection.default_port = 443  # For the Host header.
        return connection


class OtlpHttpExporter(OtlpExporter):
    """Pushes metrics and events as OTLP over HTTP, through a queue."""

    Config = OtlpHttpSettings
    protocol = "http"

    def transport(self, target: Target) -> HttpTransport:
        return HttpTransport(target)


def parse_retry_after(text: str) -> float | None:
    """Seconds to wait, from a number of them or a date."""
    text = text.strip()
    if text.isascii() and text.isdecimal():
        return float(text[:12])
    try:
        return max(email.utils.parsedate_to_datetime(text).timestamp() - time.time(), 0)
    except (ValueError, OverflowError):
        return None


def _message(reply: bytes) -> str:
    """OTLP's errors are a `Status`; those of proxies and gateways are text."""
    from google.rpc.status_pb2 import Status

    with contextlib.suppress(DecodeError):
        if message := Status.FromString(reply).message:
            return str(message)
    return reply.decode(errors="replace")


def _tls_context(target: Target) -> ssl.SSLContext:
    try:
        context = ssl.create_default_context(cafile=target.ca_file)
        if target.cert_file:
            # With no password given, OpenSSL would prompt for one.
            context.load_cert_chain(target.cert_file, target.key_file, password="")
    except OSError as error:
        files = ", ".join(filter(None, (target.ca_file, target.cert_file, target.key_file)))
        raise CredentialError(
            f"cannot load {files}: {error.strerror}; check that they are PEM files"
        ) from None
    if not target.verify:
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    return context


def _proxy(target: Target) -> SplitResult | None:
    name = "https_proxy" if target.secure else "http_proxy"
    text = os.environ.get(name) or os.environ.get(name.upper())
    if not text or target.host in ("localhost", "::1") or target.host.startswith("127."):
        return None
    from urllib.request import proxy_bypass

    if proxy_bypass(target.address):
        return None
    with contextlib.suppress(ValueError):
        url = urlsplit(text if "://" in text else f"http://{text}")
        if url.scheme == "http" and url.hostname and url.port != 0:
            return url
    raise ConfigError(f"{name.upper()} must be an http:// URL")


def _proxy_headers(proxy: SplitResult) -> dict[str, str]:
    if not proxy.username:
        return {}
    login = f"{unquote(proxy.username)}:{unquote(proxy.password or '')}"
    return {"proxy-authorization": f"Basic {base64.b64encode(login.encode()).decode()}"}
