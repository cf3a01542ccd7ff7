"""Bounded requests to the API server, with errors that name the remedy and never hold a credential.

The `kubernetes` package finds the credentials and sets up TLS. The first request imports those parts of it.
"""

from __future__ import annotations

import contextlib
import socket
import threading
import time
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any, TypeVar
from urllib.parse import urlencode

import msgspec

from otel_dra import __version__
from otel_dra.model.backoff import back_off
from otel_dra.model.errors import Problem, SourceError
from otel_dra.node.api.resources import DRA_GROUP, DRA_VERSIONS, Resource
from otel_dra.node.api.settings import in_cluster
from otel_dra.node.api.timing import Timing

if TYPE_CHECKING:
    from urllib3 import BaseHTTPResponse

MAX_LIST_BYTES = 64 * 2**20
MAX_OBJECT_BYTES = 8 * 2**20
_MAX_RETRY_AFTER = 300
_CHUNK = 64 * 1024
_JSON = "application/json"
METADATA_ONLY = f"{_JSON};as=PartialObjectMetadata;g=meta.k8s.io;v=v1,{_JSON}"

T = TypeVar("T")


class ApiError(SourceError):
    def __init__(self, message: str, status: int = 0, retry_after: float = 0.0) -> None:
        super().__init__(message)
        self.status = status
        self.retry_after = retry_after

    def pause(self, failures: int, timing: Timing) -> float:
        longest = timing.longest_denied_retry if self.status == 403 else timing.longest_retry
        return self.retry_after + back_off(failures, timing.first_retry, longest)


class Unreachable(ApiError):
    """No request can be expected to work, whatever it asks for."""


class _Version(msgspec.Struct):
    version: str


class _Group(msgspec.Struct):
    versions: list[_Version]


def decode(data: bytes | msgspec.Raw, shape: type[T]) -> T:
    try:
        return msgspec.json.decode(data, type=shape)
    except (ValueError, RecursionError, msgspec.DecodeError):
        detail = "a reply is not the Kubernetes object that was asked for"
        advice = "check that the address is the API server's, and any proxy on the way"
        raise ApiError(Problem(detail, advice)) from None


def refusal(status: int, resource: Resource | None, retry_after: str = "") -> ApiError:
    """The server's own message is left out, because whatever answered could have put the token in it."""
    what = resource.plural if resource else "API discovery or an access review"
    if status == 401:
        return _no_credentials(
            "the credentials are refused (401)", "check the service account or kubeconfig", 401
        )
    if status == 403 and resource:
        detail = f"{what} are denied (403), so {resource.loss} are unknown"
        return ApiError(Problem(detail, resource.remedy), 403)
    if status == 403:
        advice = "restore the cluster's default ClusterRoleBindings"
        return ApiError(Problem(f"{what} is denied (403)", advice), 403)
    pause = min(int(retry_after), _MAX_RETRY_AFTER) if retry_after.isdecimal() and len(retry_after) < 9 else 0
    if status == 429:
        advice = "check the API server's load and the agent's FlowSchema"
        return ApiError(Problem("requests are throttled (429)", advice), status, pause)
    problem = Problem(f"the request for {what} got status {status}", "check the API server's health")
    return ApiError(problem, status, pause)


class Client:
    """Safe to use from several threads."""

    def __init__(self, kubeconfig: str | None, timing: Timing) -> None:
        self._kubeconfig = kubeconfig
        self._timing = timing
        self._connecting = threading.Lock()
        self._session: Any = None
        self._sockets: set[socket.socket] = set()
        self._closed = False
        self._dra_version = ""

    def dra_version(self, *, afresh: bool = False) -> str:
        """The best version of the DRA API that the server has; "" if it has none."""
        if afresh or not self._dra_version:
            try:
                served = {v.version for v in decode(self.request(f"/apis/{DRA_GROUP}"), _Group).versions}
            except ApiError as error:
                if error.status != 404:
                    raise
                served = set()
            self._dra_version = next((version for version in DRA_VERSIONS if version in served), "")
        return self._dra_version

    def request(
        self,
        path: str,
        resource: Resource | None = None,
        *,
        query: Mapping[str, object] | None = None,
        accept: str = _JSON,
        body: bytes | None = None,
        limit: int = MAX_OBJECT_BYTES,
    ) -> bytes:
        """A GET, or with a body, a POST."""
        deadline = time.monotonic() + 4 * self._timing.request
        with self._open(path, resource, query, accept, body) as response:
            chunks, size = [], 0
            while chunk := response.read1(_CHUNK):
                chunks.append(chunk)
                size += len(chunk)
                if size > limit:
                    raise _too_large(limit)
                if time.monotonic() > deadline:
                    raise TimeoutError
            return b"".join(chunks)

    @contextlib.contextmanager
    def watch(self, path: str, resource: Resource, query: Mapping[str, object]) -> Iterator[Iterator[bytes]]:
        """Entered once the server has accepted the watch. The lines end with it, or when it falls silent."""
        with self._open(path, resource, query, _JSON, None) as response:
            if sock := _socket_of(response):
                sock.settimeout(self._timing.silence)
            yield _lines(response)

    def close(self) -> None:
        """Also wakes the threads that are reading a reply."""
        self._closed = True
        for sock in list(self._sockets):
            with contextlib.suppress(OSError):
                socket.socket.shutdown(sock, socket.SHUT_RDWR)  # Below TLS, which another thread is using.
        self._disconnect(self._session)

    @contextlib.contextmanager
    def _open(
        self,
        path: str,
        resource: Resource | None,
        query: Mapping[str, object] | None,
        accept: str,
        body: bytes | None,
    ) -> Iterator[BaseHTTPResponse]:
        from urllib3.exceptions import HTTPError

        target = f"{path}?{urlencode(query)}" if query else path
        session, response, sock = self._connect(), None, None
        try:
            response = self._send(session, target, accept, body)
            if response.status == 401:  # The token may have been replaced since it was read.
                _release(response)
                self._disconnect(session)
                session = self._connect()
                response = self._send(session, target, accept, body)
            if sock := _socket_of(response):
                self._sockets.add(sock)
            if self._closed:
                raise ConnectionAbortedError
            if response.status not in (200, 201):
                response.read1(_CHUNK)  # So that the connection can be used again.
                raise refusal(response.status, resource, response.headers.get("Retry-After", ""))
            yield response
        except (HTTPError, OSError) as error:
            self._disconnect(session)  # The next try reads the certificates and the address again.
            raise _unreachable(session.configuration.host, error) from None
        finally:
            if sock:
                self._sockets.discard(sock)
            if response:
                _release(response)

    def _send(self, session: Any, target: str, accept: str, body: bytes | None) -> BaseHTTPResponse:
        headers = {"Accept": accept, "User-Agent": f"otel-dra/{__version__}"}
        if body is not None:
            headers["Content-Type"] = _JSON
        with self._reading_credentials():
            # This call reads a service account's token again once a minute.
            token = (session.configuration.get_api_key_with_prefix("BearerToken") or "").strip()
            if not (token.isascii() and token.isprintable()):
                self._disconnect(session)
                raise ValueError
        if token:
            headers["Authorization"] = token
        response: BaseHTTPResponse = session.pool_manager.urlopen(
            "GET" if body is None else "POST",
            session.configuration.host + target,
            body=body,
            headers=headers,
            timeout=self._timing.request,
            retries=False,
            redirect=False,
            preload_content=False,
            decode_content=False,
        )
        return response

    def _connect(self) -> Any:
        if not self._kubeconfig and not in_cluster():
            raise _no_credentials("this is not a pod", "set node.api_server.kubeconfig, or enabled: false")
        with self._connecting:
            session = self._session
            if session is None:
                from otel_dra.node.api import kubernetes_parts as parts

                with self._reading_credentials():
                    found = parts.configuration.Configuration()
                    if self._kubeconfig:
                        parts.kube_config.load_kube_config(
                            self._kubeconfig, None, found, persist_config=False
                        )
                    else:
                        parts.incluster_config.load_incluster_config(found)
                    found.connection_pool_maxsize = 3  # Two watches and one request by name.
                    found.socket_options = parts.keepalive.tcp_keepalive_socket_options(
                        idle=30, interval=10, count=3
                    )
                    found.no_proxy = f"{found.no_proxy or ''},localhost,127.0.0.0/8,::1"
                    session = self._session = parts.rest.RESTClientObject(found)
            return session

    def _disconnect(self, session: Any) -> None:
        if session is not None and session is self._session:
            self._session = None
            session.close()

    @contextlib.contextmanager
    def _reading_credentials(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # The loaders raise whatever a bad file leads them into.
            from otel_dra.node.api.kubernetes_parts import config_exception

            # Other messages, such as YAML's, quote the file.
            safe = isinstance(error, config_exception.ConfigException | OSError)
            cause = str(error)[:200].rstrip(".") if safe else "the content is malformed"
            if self._kubeconfig:
                what, advice = self._kubeconfig, "check node.api_server.kubeconfig"
            else:
                what, advice = "the service account", "set automountServiceAccountToken"
            raise _no_credentials(f"{what} cannot be used ({cause})", advice) from None


def _lines(response: BaseHTTPResponse) -> Iterator[bytes]:
    from urllib3.exceptions import ReadTimeoutError

    pending = b""
    with contextlib.suppress(ReadTimeoutError):  # If the server is gone, the next watch finds out.
        while chunk := response.read1(_CHUNK):
            *lines, rest = chunk.split(b"\n")
            for line in lines:
                if line := (pending + line).strip():
                    yield line
                pending = b""
            pending += rest
            if len(pending) > MAX_OBJECT_BYTES:
                raise _too_large(MAX_OBJECT_BYTES)
        if pending.strip():
            yield pending


def _socket_of(response: BaseHTTPResponse) -> socket.socket | None:
    return getattr(response.connection, "sock", None)


def _release(response: BaseHTTPResponse) -> None:
    # A reply that was read to its end has given its connection back already. Any other closes it.
    response.close()
    response.release_conn()


def _too_large(limit: int) -> ApiError:
    detail = f"a reply is over the limit of {limit >> 20} MiB"
    return ApiError(Problem(detail, "delete this node's finished pods"))


def _no_credentials(detail: str, advice: str, status: int = 0) -> Unreachable:
    return Unreachable(Problem(detail, advice, cause="api_credentials"), status)


def _unreachable(url: str, error: Exception) -> Unreachable:
    from urllib3 import exceptions

    address = url.rpartition("://")[2].rpartition("@")[2]
    if isinstance(error, exceptions.SSLError):
        reason = getattr(error.args[0], "verify_message", "") or getattr(error.args[0], "reason", "")
        detail, advice = f"TLS with {address} fails ({reason or 'no reason given'})", "check the certificates"
    elif isinstance(error, exceptions.ReadTimeoutError | TimeoutError):
        detail, advice = f"{address} does not answer in time", "check the API server's health"
    else:
        detail, advice = (
            f"{address} cannot be reached",
            "check the API server and any NetworkPolicy on egress",
        )
    return Unreachable(Problem(detail, advice, cause="api_unreachable"))
