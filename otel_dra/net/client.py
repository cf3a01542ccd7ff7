"""An HTTP client for one server: urllib3's connection, with a whole request bounded in time and size.

It follows no redirect, so credentials go only where they were meant to, and it decompresses nothing.
urllib3's pools are not used, as they keep the socket out of reach until the reply's headers are in.
"""

from __future__ import annotations

import contextlib
import socket
import ssl
import threading
import time
from collections.abc import Callable, Mapping
from http.client import HTTPException
from typing import NamedTuple
from urllib.parse import SplitResult, unquote

from urllib3 import BaseHTTPResponse, make_headers
from urllib3.connection import HTTPConnection, HTTPSConnection
from urllib3.exceptions import HTTPError

from otel_dra import __version__
from otel_dra.net.files import Stamp, stamp
from otel_dra.net.tls import ClientTls, client_context

FAILURES = (OSError, HTTPException, HTTPError)
"""What a request can end in, besides `UnusableCertificate`. A missed deadline is a `TimeoutError`."""
_CHUNK = 64 * 1024


class Reply(NamedTuple):
    status: int
    headers: Mapping[str, str]
    body: bytes
    """One byte over the limit, if there was more."""
    failure: BaseException | None
    """What kept the body from arriving whole. The status holds all the same."""


class _Plain(HTTPConnection):
    on_connect: Callable[[socket.socket], None]

    def _new_conn(self) -> socket.socket:
        """Hands the socket over before a proxy or a TLS handshake can stall on it."""
        self.sock = opened = super()._new_conn()
        self.on_connect(opened)
        return opened


class _Secure(_Plain, HTTPSConnection):
    pass


class _Watchdog:
    """Cuts a request off. A socket's timeout is for each read, so a peer that trickles never meets it."""

    def __init__(self, deadline: float) -> None:
        self.deadline = deadline
        self.has_cut = False
        self._lock = threading.Lock()
        self._sockets: list[socket.socket] = []
        self._timer = threading.Timer(deadline - time.monotonic(), self.cut)
        self._timer.daemon = True
        self._timer.start()

    def watch(self, peer: socket.socket) -> None:
        with self._lock:
            if self.has_cut:
                raise TimeoutError
            # A copy, because TLS takes the original over, and a reply may close it at any time.
            self._sockets.append(socket.fromfd(peer.fileno(), peer.family, peer.type))

    def cut(self) -> None:
        with self._lock:
            self.has_cut = True
            for peer in self._sockets:
                with contextlib.suppress(OSError):
                    peer.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        self._timer.cancel()
        with self._lock:
            for peer in self._sockets:
                peer.close()


class HttpClient:
    """One request at a time, on a connection that is kept. Certificates are read again when they change."""

    def __init__(self, host: str, port: int, tls: ClientTls | None, proxy: SplitResult | None = None) -> None:
        self._host, self._port, self._tls, self._proxy = host, port, tls, proxy
        self._context: ssl.SSLContext | None = None
        self._stamp: Stamp | None = None
        self._connection: _Plain | None = None
        self._watchdog: _Watchdog | None = None

    def request(
        self, target: str, headers: Mapping[str, str], body: bytes | None, *, deadline: float, limit: int
    ) -> Reply:
        """A GET, or with a body, a POST. The deadline is by `time.monotonic()`."""
        self._follow_certificates()
        headers = {"user-agent": f"otel-dra/{__version__}", **headers}
        if self._proxy and not self._tls:
            host = f"[{self._host}]" if ":" in self._host else self._host
            target, headers = f"http://{host}:{self._port}{target}", headers | _login(self._proxy)
        watchdog = self._watchdog = _Watchdog(deadline)
        try:
            if self._connection and self._connection.sock:
                # The server may have closed it as idle, and then a new one is tried.
                with contextlib.suppress(ConnectionError, ssl.SSLEOFError):
                    watchdog.watch(self._connection.sock)
                    return self._exchange(self._connection, target, headers, body, limit, watchdog)
            return self._exchange(self._connect(watchdog), target, headers, body, limit, watchdog)
        except FAILURES as error:
            self._disconnect()
            raise _reason(error, watchdog) from None
        finally:
            watchdog.close()
            self._watchdog = None

    def close(self) -> None:
        """From any thread. It cuts short a request in flight."""
        if watchdog := self._watchdog:
            watchdog.cut()
        else:
            self._disconnect()

    def _follow_certificates(self) -> None:
        if self._tls and (present := stamp(self._tls.files)) != self._stamp:
            self._disconnect()
            self._context, self._stamp = client_context(self._tls), present

    def _connect(self, watchdog: _Watchdog) -> _Plain:
        self._disconnect()
        proxy = self._proxy
        host, port = (proxy.hostname or "", proxy.port or 80) if proxy else (self._host, self._port)
        connection: _Plain
        if self._tls:
            name = self._tls.server_name_override or self._host
            connection = _Secure(host, port, ssl_context=self._context, server_hostname=name)
            if proxy:
                connection.set_tunnel(self._host, self._port, _login(proxy))
        else:
            connection = _Plain(host, port)
        self._connection = connection
        connection.on_connect, connection.timeout = watchdog.watch, _time_left(watchdog)
        connection.connect()
        return connection

    def _disconnect(self) -> None:
        connection, self._connection = self._connection, None
        if connection:
            connection.close()

    def _exchange(
        self,
        connection: _Plain,
        target: str,
        headers: Mapping[str, str],
        body: bytes | None,
        limit: int,
        watchdog: _Watchdog,
    ) -> Reply:
        connection.timeout = _time_left(watchdog)
        method = "GET" if body is None else "POST"
        # A server may answer 401 or 413 and hang up before it has read the body.
        with contextlib.suppress(BrokenPipeError, ConnectionResetError):
            connection.request(method, target, body, headers, preload_content=False, decode_content=False)
        with contextlib.closing(connection.getresponse()) as response:
            reply = _read(response, limit, watchdog)
        if reply.failure or len(reply.body) > limit:
            self._disconnect()
        return reply


def _read(response: BaseHTTPResponse, limit: int, watchdog: _Watchdog) -> Reply:
    body, failure = bytearray(), None
    try:
        while len(body) <= limit and (chunk := response.read1(min(_CHUNK, limit + 1 - len(body)))):
            body += chunk
        if watchdog.has_cut:  # A body with no stated length ends with the connection, so it looks whole.
            raise TimeoutError
    except FAILURES as error:
        failure = _reason(error, watchdog)
    return Reply(response.status, response.headers, bytes(body), failure)


def _time_left(watchdog: _Watchdog) -> float:
    left = watchdog.deadline - time.monotonic()
    if left <= 0 or watchdog.has_cut:
        raise TimeoutError
    return left


def _reason(error: BaseException, watchdog: _Watchdog) -> BaseException:
    """The system's own error, which urllib3 wraps in words that repeat the address."""
    if watchdog.has_cut:
        return TimeoutError()
    while isinstance(error, HTTPError) and error.__cause__:
        error = error.__cause__
    return error


def _login(proxy: SplitResult) -> dict[str, str]:
    if not proxy.username:
        return {}
    login = f"{unquote(proxy.username)}:{unquote(proxy.password or '')}"
    return make_headers(proxy_basic_auth=login.encode().decode("latin-1"))  # So that it is sent as UTF-8.
