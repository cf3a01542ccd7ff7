"""An HTTP/1.1 server for GET and HEAD, bounded in connections, request size and time.

`httptools` parses the requests. The connections are kept here, because the servers in libraries bound
each read and not a whole request, and wake while they are idle.
"""

from __future__ import annotations

import contextlib
import errno
import logging
import re
import socket
import threading
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from http import HTTPStatus
from typing import TYPE_CHECKING

import httptools
from msgspec import Struct

from otel_dra.model.errors import Problem, StartError

if TYPE_CHECKING:
    import ssl

log = logging.getLogger("otel_dra")

MAX_CONNECTIONS = 64
"""One more displaces the connection that has kept the server waiting longest."""
MAX_REQUEST_BYTES = 16 * 1024
READ_TIMEOUT = 10.0
"""Seconds for the TLS handshake and a whole request."""
WRITE_TIMEOUT = 30.0
"""Seconds for a whole response."""
IDLE_TIMEOUT = 300.0
"""Seconds for which a connection is kept between requests."""

_ENDPOINT = re.compile(r"(?:\[([0-9A-Za-z:.%_-]+)\]|([0-9A-Za-z._-]*)):([0-9]{1,5})")
_END_OF_HEAD = re.compile(rb"\r?\n\r?\n")
_REMEDIES = {
    errno.EADDRINUSE: "stop the program that has the port, or set another",
    errno.EACCES: "set a port above 1023",
}


class Request(Struct, frozen=True):
    method: str
    path: str
    query: str = ""
    headers: Mapping[str, str] = {}
    """By lower-case name."""
    keep_alive: bool = False
    client_names: tuple[str, ...] | None = None
    """The alternative names in the client's verified certificate; None on a connection without TLS."""


class Response(Struct, frozen=True):
    status: int
    body: bytes
    content_type: str = "text/plain; charset=utf-8"
    headers: Mapping[str, str] = {}


def parse_endpoint(text: str) -> tuple[str, int]:
    """The host and port of `127.0.0.1:9400`, `[::]:9400` or `:9400`, whose host "" means every address."""
    match = _ENDPOINT.fullmatch(text.strip())
    if not match or int(match[3]) > 65535:
        raise ValueError(
            f'"{text[:80]}" is not an address to listen on; write it as 127.0.0.1:9400, [::1]:9400 or :9400'
        )
    return match[1] or match[2], int(match[3])


class _Head:
    """Collects what the parser finds."""

    def __init__(self) -> None:
        self.url = b""
        self.headers: dict[str, str] = {}

    def on_url(self, url: bytes) -> None:
        self.url += url

    def on_header(self, name: bytes, value: bytes) -> None:
        self.headers[name.decode("latin-1").lower()] = value.decode("latin-1").strip()


def parse_request(head: bytes, client_names: tuple[str, ...] | None = None) -> Request:
    """The request whose line and headers are `head`. Raises ValueError."""
    found = _Head()
    parser = httptools.HttpRequestParser(found)
    try:
        with contextlib.suppress(httptools.HttpParserUpgrade):  # An offer of HTTP/2 may be ignored.
            parser.feed_data(re.sub(rb"\r?\n", b"\r\n", head.strip(b"\r\n") + b"\n\n"))
        url = httptools.parse_url(found.url)
    except httptools.HttpParserError:
        url = None
    version, headers = parser.get_http_version(), found.headers
    if url is None or not (url.path or b"").startswith(b"/") or version not in ("1.0", "1.1"):
        raise ValueError("this is not an HTTP/1 request")
    # A body is never read, so the connection cannot be used again after one.
    has_body = headers.get("content-length", "0") != "0" or "transfer-encoding" in headers
    keep_alive = version == "1.1" and "close" not in headers.get("connection", "").lower() and not has_body
    path, query = url.path.decode("latin-1"), (url.query or b"").decode("latin-1")
    return Request(parser.get_method().decode(), path, query, headers, keep_alive, client_names)


@dataclass(eq=False)
class _Connection:
    socket: socket.socket
    thread: threading.Thread = field(init=False)
    waiting_since: float | None = field(default_factory=time.monotonic)
    """Since when the client has kept us waiting; None while its answer is being made."""
    unread: bytes = b""

    def receive(self, deadline: float) -> None:
        self._allow(deadline)
        data = self.socket.recv(MAX_REQUEST_BYTES)
        if not data:
            raise ConnectionResetError
        self.unread += data

    def send(self, data: bytes, deadline: float) -> None:
        rest = memoryview(data)
        while rest:
            self._allow(deadline)
            rest = rest[self.socket.send(rest) :]

    def client_names(self) -> tuple[str, ...] | None:
        certificate = getattr(self.socket, "getpeercert", None)  # So that a plain server never imports ssl.
        if certificate is None:
            return None
        return tuple(name for _, name in (certificate() or {}).get("subjectAltName", ()))

    def interrupt(self) -> None:
        with contextlib.suppress(OSError):
            # An SSLSocket's own method would pull its state from under the thread that is using it.
            socket.socket.shutdown(self.socket, socket.SHUT_RDWR)

    def _allow(self, deadline: float) -> None:
        left = deadline - time.monotonic()
        if left <= 0:
            raise TimeoutError
        self.socket.settimeout(left)


class HttpServer:
    """Serves `routes`, by exact path, with a thread for each connection.

    `guard` sees every request first and may answer in the route's place. `tls` is asked for each new
    connection, so that it can hand out rotated certificates; where it gives None, the connection is plain.
    """

    def __init__(
        self,
        endpoint: str,
        routes: Mapping[str, Callable[[Request], Response]],
        *,
        guard: Callable[[Request], Response | None] = lambda request: None,
        tls: Callable[[], ssl.SSLContext | None] = lambda: None,
        headers: Callable[[], Mapping[str, str]] = dict,
        max_connections: int = MAX_CONNECTIONS,
        read_timeout: float = READ_TIMEOUT,
        write_timeout: float = WRITE_TIMEOUT,
    ) -> None:
        self._endpoint = endpoint
        self.host, self.port = parse_endpoint(endpoint)
        """After `start`, the port is the real one, also where 0 was asked for."""
        self._routes, self._guard, self._tls, self._headers = routes, guard, tls, headers
        self._max_connections = max_connections
        self._read_timeout, self._write_timeout = read_timeout, write_timeout
        self._lock = threading.Lock()
        self._connections: set[_Connection] = set()
        self._closed = threading.Event()
        self._listening: tuple[socket.socket, threading.Thread] | None = None

    def start(self) -> None:
        try:
            listener = _listen(self.host, self.port)
        except (OSError, UnicodeError) as error:
            code = getattr(error, "errno", None) or 0
            remedy = _REMEDIES.get(code, "set an address that this machine has")
            reason = str(getattr(error, "strerror", None) or error).partition(" (while")[0]
            detail = f"cannot listen on {self._endpoint}: {reason}"
            raise StartError(Problem(detail, remedy, cause="cannot_listen")) from None
        self.port = listener.getsockname()[1]
        thread = threading.Thread(target=self._accept, args=(listener,), name="http", daemon=True)
        self._listening = listener, thread
        thread.start()

    def close(self) -> None:
        """Frees the port and ends every connection."""
        self._closed.set()
        if self._listening:
            (listener, thread), self._listening = self._listening, None
            with contextlib.suppress(OSError):
                listener.shutdown(socket.SHUT_RDWR)  # This is what wakes `accept`.
            thread.join(1)
            listener.close()
        with self._lock:
            for connection in self._connections:
                connection.interrupt()

    def _accept(self, listener: socket.socket) -> None:
        while not self._closed.is_set():
            try:
                client, _ = listener.accept()
            except OSError:
                self._closed.wait(0.1)  # Out of file descriptors, most likely.
                continue
            try:
                self._admit(client)
            except OSError:
                client.close()

    def _admit(self, client: socket.socket) -> None:
        if not self._make_room():
            client.close()
            return
        client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if context := self._tls():
            # The handshake happens at the first read: on the connection's thread, and within its deadline.
            client = context.wrap_socket(client, server_side=True, do_handshake_on_connect=False)
        connection = _Connection(client)
        connection.thread = threading.Thread(target=self._serve, args=(connection,), name="http", daemon=True)
        with self._lock:
            try:
                connection.thread.start()
            except RuntimeError:  # The container's limit on tasks.
                client.close()
            else:
                self._connections.add(connection)

    def _make_room(self) -> bool:
        """Refusing the newcomer instead would let a few silent clients lock everyone out."""
        with self._lock:
            if len(self._connections) < self._max_connections:
                return True
            waiting = {c: since for c in self._connections if (since := c.waiting_since) is not None}
            if not waiting:
                return False
            slowest = min(waiting, key=waiting.__getitem__)
            slowest.interrupt()
        slowest.thread.join(1)
        return not slowest.thread.is_alive()

    def _serve(self, connection: _Connection) -> None:
        try:
            with contextlib.suppress(OSError):  # The client left, was too slow or failed the handshake.
                while self._exchange(connection):
                    if not connection.unread:
                        connection.receive(time.monotonic() + IDLE_TIMEOUT)
        finally:
            with self._lock:
                self._connections.discard(connection)
                connection.socket.close()

    def _exchange(self, connection: _Connection) -> bool:
        """Answers one request. True if another may follow."""
        deadline = time.monotonic() + self._read_timeout
        while not (end := _END_OF_HEAD.search(connection.unread, 0, MAX_REQUEST_BYTES)):
            if len(connection.unread) >= MAX_REQUEST_BYTES:
                message = f"the request is over the limit of {MAX_REQUEST_BYTES} bytes\n"
                return self._reply(connection, Request("GET", ""), Response(431, message.encode()))
            connection.receive(deadline)
        head, connection.unread = connection.unread[: end.start()], connection.unread[end.end() :]
        try:
            request = parse_request(head, connection.client_names())
        except ValueError as error:
            return self._reply(connection, Request("GET", ""), Response(400, f"{error}\n".encode()))
        connection.waiting_since = None
        return self._reply(connection, request, self._answer(request))

    def _answer(self, request: Request) -> Response:
        try:
            if refusal := self._guard(request):
                return refusal
            if request.path not in self._routes:
                return Response(404, f"not found; there is {', '.join(sorted(self._routes))}\n".encode())
            if request.method not in ("GET", "HEAD"):
                return Response(405, b"only GET and HEAD are served\n", headers={"Allow": "GET, HEAD"})
            return self._routes[request.path](request)
        except Exception:
            log.exception("cannot answer a request on %s", self._endpoint)
            return Response(500, b"internal error; see the agent's log\n")

    def _reply(self, connection: _Connection, request: Request, response: Response) -> bool:
        connection.waiting_since = now = time.monotonic()
        headers = {
            "Content-Type": response.content_type,
            "Content-Length": str(len(response.body)),
            "X-Content-Type-Options": "nosniff",
            **self._headers(),
            **response.headers,
            **({} if request.keep_alive else {"Connection": "close"}),
        }
        lines = [f"HTTP/1.1 {response.status} {HTTPStatus(response.status).phrase}"]
        lines += [f"{name}: {value}" for name, value in headers.items()]
        connection.send("\r\n".join([*lines, "", ""]).encode(), now + self._write_timeout)
        if request.method != "HEAD":
            connection.send(response.body, now + self._write_timeout)
        return request.keep_alive


def _listen(host: str, port: int) -> socket.socket:
    if host in ("", "::") and socket.has_dualstack_ipv6():
        return socket.create_server(("::", port), family=socket.AF_INET6, dualstack_ipv6=True)
    if not host:
        return socket.create_server(("0.0.0.0", port))
    # As in Go, a name such as localhost means its IPv4 address where it has one.
    family, *_, address = min(socket.getaddrinfo(host, port, type=socket.SOCK_STREAM), key=lambda a: a[0])
    return socket.create_server(address, family=family)
