"""An API server on loopback, for the requests that the agent makes."""

from __future__ import annotations

import contextlib
import json
import re
import secrets
import socket
import socketserver
import threading
import time
from collections import Counter
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from typing import Literal
from urllib.parse import parse_qsl, unquote, urlsplit

from otel_dra.simulator.api_objects import Object, in_version
from otel_dra.simulator.api_store import ApiStore

_DRA = "resource.k8s.io"
_PATH = re.compile(
    r"/(?:api|apis/(?P<group>[^/]+))/(?P<version>[^/]+)(?:/namespaces/(?P<namespace>[^/]+))?"
    r"/(?P<resource>[^/]+)(?:/(?P<name>[^/]+))?"
)
_GLANCE = 0.05
"""How soon an open request notices that a test has set an attribute."""


@dataclass(eq=False)
class _Watcher:
    resource: str
    began_at: int
    connection: socket.socket
    ending: bool = False


class SimulatedApiServer:
    """Set its public attributes at any time to make it misbehave; open watches end if they are affected."""

    def __init__(self, directory: Path) -> None:
        self.versions = ["v1", "v1beta2", "v1beta1"]
        """Of the DRA API. Empty for a cluster that has none."""
        self.denied: set[str] = set()
        """Such as `pods`, or for one verb, `watch pods`."""
        self.outage: Literal["hang", "throttle", "error", "nonsense", "endless"] | None = None
        self.bookmark_every = 60.0
        self.waits_for_readers = True
        """Whether a stepped node's `advance` and `update` call `wait_until_seen`."""
        self.requests: Counter[str] = Counter()
        """By verb and resource, as in `get resourceclaims`."""
        self.store = ApiStore()
        self.kubeconfig = directory / "kubeconfig"
        self.watchers: set[_Watcher] = set()
        self.connections: set[socket.socket] = set()
        self._token_file = directory / "token"
        self._thread: threading.Thread | None = None
        self._server = _Server(self, 0)
        self.port = self._server.socket.getsockname()[1]
        self.rotate_token()
        config = {
            "current-context": "simulated",
            "contexts": [{"name": "simulated", "context": {"cluster": "simulated", "user": "agent"}}],
            "clusters": [{"name": "simulated", "cluster": {"server": f"http://127.0.0.1:{self.port}"}}],
            "users": [{"name": "agent", "user": {"tokenFile": str(self._token_file)}}],
        }
        self.kubeconfig.write_text(json.dumps(config))

    @property
    def running(self) -> bool:
        return self._thread is not None

    def start(self) -> None:
        if self._thread is None:
            self._server.server_activate()
            self._thread = threading.Thread(target=self._server.serve_forever, args=(_GLANCE,), daemon=True)
            self._thread.start()

    def stop(self) -> None:
        """Connections are cut and then refused. As after a real restart, old versions have expired."""
        if self._thread is not None:
            self._server.shutdown()
            self._thread = None
            for connection in list(self.connections):
                with contextlib.suppress(OSError):
                    connection.shutdown(socket.SHUT_RDWR)
            self._server.server_close()
            self._server = _Server(self, self.port)  # Bound, so that nothing else takes the port.
            self.store.forget_history()

    def close(self) -> None:
        self.stop()
        self._server.server_close()

    def rotate_token(self) -> None:
        """Writes a new token where the kubeconfig points. The old one is refused from now on."""
        self.token = f"simulated-{secrets.token_hex(12)}"
        staged = self._token_file.with_suffix(".new")
        staged.write_text(f"{self.token}\n")
        staged.replace(self._token_file)

    def refuses(self, verb: str, resource: str) -> bool:
        return bool(self.denied & {resource, f"{verb} {resource}"})

    def wait_until_seen(self, timeout: float = 20.0) -> bool:
        """Waits until each reader that is watching has taken in every change, and says whether they did.

        It ends the watches that are behind. A reader that resumes from the newest version has seen it all.
        """

        def current() -> Counter[str]:
            return Counter(
                w.resource for w in self.watchers if w.began_at >= self.store.last_change[w.resource]
            )

        with self.store.changed:
            watching = [
                watcher
                for watcher in self.watchers
                if self.running and not (self.outage or self.refuses("watch", watcher.resource))
                if not _hung_up(watcher.connection)
            ]
            for watcher in watching:
                watcher.ending = watcher.began_at < self.store.last_change[watcher.resource]
            self.store.changed.notify_all()
            expected = Counter(watcher.resource for watcher in watching)
            return self.store.changed.wait_for(lambda: current() >= expected, timeout)


class _Server(socketserver.ThreadingTCPServer):
    allow_reuse_address = daemon_threads = True

    def __init__(self, api: SimulatedApiServer, port: int) -> None:
        super().__init__(("127.0.0.1", port), _Handler, bind_and_activate=False)
        self.api = api
        self.server_bind()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: _Server

    def handle(self) -> None:
        self.api = self.server.api
        self.api.connections.add(self.connection)
        with contextlib.suppress(OSError):  # The client has gone.
            super().handle()
        self.api.connections.discard(self.connection)

    def log_message(self, format: str, *args: object) -> None:
        """Requests are counted instead."""

    def do_POST(self) -> None:
        review = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if self._admit("create", "selfsubjectaccessreviews"):
            asked = review["spec"]["resourceAttributes"]
            self._reply(201, {"status": {"allowed": not self.api.refuses(asked["verb"], asked["resource"])}})

    def do_GET(self) -> None:
        url = urlsplit(self.path)
        query, match = dict(parse_qsl(url.query)), _PATH.fullmatch(url.path)
        if match is None:
            if self._admit("get", "discovery"):
                versions = [{"groupVersion": f"{_DRA}/{v}", "version": v} for v in self.api.versions]
                served = versions and url.path == f"/apis/{_DRA}"
                self._reply(200, {"name": _DRA, "versions": versions}) if served else self._refuse(404)
            return
        resource, version = match["resource"], match["version"]
        verb = "get" if match["name"] else "watch" if query.get("watch") == "true" else "list"
        if not self._admit(verb, resource):
            return
        if match["group"] == _DRA and version not in self.api.versions:
            self._refuse(404)
        elif verb == "get":
            item = self.api.store.get(resource, (unquote(match["namespace"] or ""), unquote(match["name"])))
            self._reply(200, item) if item else self._refuse(404)
        elif verb == "list":
            self._list(resource, version, query)
        else:
            self._watch(resource, version, query)

    def _admit(self, verb: str, resource: str) -> bool:
        api = self.api
        with api.store.changed:
            api.requests[f"{verb} {resource}"] += 1
        while api.outage == "hang" and not _hung_up(self.connection):
            time.sleep(_GLANCE)
        if self.headers["Authorization"] != f"Bearer {api.token}":
            self._refuse(401)
        elif api.outage in ("throttle", "error"):
            self._refuse(429 if api.outage == "throttle" else 500)
        elif api.outage in ("nonsense", "endless"):
            self._begin_stream()
            self._send_chunk(f"<html>Who is {self.headers['Authorization']}?".encode())
            while api.outage == "endless":
                self._send_chunk(b"x" * 2**20)
            self._send_chunk(b"")
        elif api.refuses(verb, resource):
            self._refuse(403)
        else:
            return True
        return False

    def _list(self, resource: str, version: str, query: dict[str, str]) -> None:
        store = self.api.store
        with store.changed:
            items = [in_version(i, version) for i in store.objects[resource].values() if _selects(query, i)]
            newest = store.version
        if int(query.get("resourceVersion") or 0) > newest:
            self._refuse(504)
        else:
            self._reply(200, {"metadata": {"resourceVersion": str(newest)}, "items": items})

    def _watch(self, resource: str, version: str, query: dict[str, str]) -> None:
        api, store, seen = self.api, self.api.store, int(query["resourceVersion"])
        watcher = _Watcher(resource, seen, self.connection)
        ends = time.monotonic() + int(query.get("timeoutSeconds", 1800))
        # A server whose version stands still sends no bookmarks.
        bookmarked, told, over = time.monotonic(), seen, False
        with store.changed:
            api.watchers.add(watcher)
            store.changed.notify_all()
        try:
            self._begin_stream()
            while not over and not _hung_up(self.connection):
                events: list[tuple[str, Object]] = []
                with store.changed:
                    if api.outage == "hang" or (seen == store.version and not watcher.ending):
                        store.changed.wait(_GLANCE)
                    withdrawn = resource != "pods" and version not in api.versions
                    if api.outage == "hang":
                        continue
                    if api.outage or api.refuses("watch", resource) or withdrawn:
                        break
                    over = watcher.ending or time.monotonic() > ends
                    if seen < store.oldest:
                        events, over = [("ERROR", _status(410))], True
                    else:
                        changes = store.since(seen, resource)
                        events = [
                            (c.type, in_version(c.object, version))
                            for c in changes
                            if _selects(query, c.object)
                        ]
                        seen = store.version
                        if seen > told and (over or time.monotonic() > bookmarked + api.bookmark_every):
                            bookmarked, told = time.monotonic(), seen
                            events.append(("BOOKMARK", {"metadata": {"resourceVersion": str(seen)}}))
                for kind, item in events:
                    self._send_chunk(json.dumps({"type": kind, "object": item}).encode() + b"\n")
        finally:
            with store.changed:
                api.watchers.discard(watcher)
        self._send_chunk(b"")

    def _refuse(self, code: int) -> None:
        self._reply(code, _status(code))

    def _reply(self, code: int, content: Object) -> None:
        body = json.dumps(content).encode()
        self.send_response(code)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        if code == 429:
            self.send_header("Retry-After", "1")
        self.end_headers()
        self.wfile.write(body)

    def _begin_stream(self) -> None:
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()

    def _send_chunk(self, data: bytes) -> None:
        self.wfile.write(b"%x\r\n%s\r\n" % (len(data), data))


def _status(code: int) -> Object:
    return {"kind": "Status", "apiVersion": "v1", "metadata": {}, "status": "Failure", "code": code}


def _selects(query: dict[str, str], item: Object) -> bool:
    return query.get("fieldSelector") in (None, f"spec.nodeName={item['spec'].get('nodeName')}")


def _hung_up(connection: socket.socket) -> bool:
    try:
        return not connection.recv(1, socket.MSG_PEEK | socket.MSG_DONTWAIT)
    except OSError as error:
        return not isinstance(error, BlockingIOError)
