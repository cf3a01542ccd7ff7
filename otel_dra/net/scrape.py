"""Fetches a Prometheus page, within limits on size and time.

It follows no redirect and uses no proxy, so a token goes only to the address that was configured.
"""

from __future__ import annotations

import http.client
import io
import re
import socket
import ssl
import time
from collections.abc import Callable
from typing import Any
from urllib.parse import urlsplit

from otel_dra import __version__
from otel_dra.model.errors import SourceError
from otel_dra.model.settings import Settings
from otel_dra.net.exposition import Page, parse_page
from otel_dra.net.files import Stamp, read_bounded, stamp

MAX_PAGE_BYTES = 8 * 2**20
MAX_TOKEN_BYTES = 64 * 1024


class ClientTls(Settings, frozen=True):
    ca_file: str = ""
    """Empty: the system's authorities."""
    cert_file: str = ""
    key_file: str = ""
    server_name_override: str = ""
    insecure_skip_verify: bool = False

    def __post_init__(self) -> None:
        if bool(self.cert_file) != bool(self.key_file):
            raise ValueError("cert_file and key_file go together")


class Scraper:
    """One endpoint. The constructor does no I/O, and raises ValueError for a wrong setting.

    The token file and the certificates are read again when they change.
    """

    def __init__(
        self,
        url: str,
        *,
        timeout: float = 5.0,
        max_bytes: int = MAX_PAGE_BYTES,
        bearer_token: str = "",
        bearer_token_file: str = "",
        tls: ClientTls | None = None,
        accept: str = "text/plain;version=0.0.4",
    ) -> None:
        try:
            parts = urlsplit(url)
            port = parts.port
            sound = parts.scheme in ("http", "https") and re.fullmatch(r"[!-~]+", url)
            host = (parts.hostname or "").encode("idna").decode()
        except ValueError:
            sound, host = False, ""
        if not sound or not host:  # It is not echoed, since it may hold a password.
            raise ValueError("this is not a URL to scrape; write it as in http://127.0.0.1:9400/metrics")
        if "@" in parts.netloc:
            raise ValueError("a URL to scrape cannot hold a user or password; use a bearer token")
        if bearer_token and bearer_token_file:
            raise ValueError("set bearer_token or bearer_token_file, not both")
        self._secure = parts.scheme == "https"
        self._tls = tls or ClientTls()
        if not self._secure and self._tls != ClientTls():
            raise ValueError("tls is set, but the URL begins with http://")
        path = parts.path or "/metrics"
        self.url = f"{parts.scheme}://{parts.netloc}{path}"
        """For messages: without the query, which may hold a secret."""
        self._target = f"{path}?{parts.query}" if parts.query else path
        self._address = host, port or (443 if self._secure else 80)
        self._timeout, self._max_bytes, self._accept = timeout, max_bytes, accept
        self._token, self._token_file = bearer_token, bearer_token_file
        self._context: tuple[Stamp, ssl.SSLContext] | None = None

    def scrape(self, deadline: float | None = None, wanted: Callable[[str], bool] = lambda _: True) -> Page:
        """The page's `wanted` families. Raises SourceError. The deadline is by `time.monotonic()`."""
        try:
            return parse_page(self.fetch(deadline), wanted)
        except ValueError as error:
            raise SourceError(f"{self.url}: {error}; leave some families out") from None

    def fetch(self, deadline: float | None = None) -> bytes:
        """The page's bytes, by the deadline or the timeout, whichever comes first. Raises SourceError."""
        deadline = min(time.monotonic() + self._timeout, deadline or float("inf"))
        try:
            headers = self._headers()
            with self._connect(deadline) as peer:
                connection = http.client.HTTPConnection(*self._address)
                connection.sock = _TimedSocket(peer, deadline)
                connection.request("GET", self._target, headers=headers)
                return self._read(connection.getresponse())
        except TimeoutError:
            problem = "no complete answer in time; check that program, or raise the timeout"
        except ssl.SSLCertVerificationError as error:
            problem = f"its certificate is not trusted ({error.verify_message}); check the tls settings"
        except ssl.SSLError as error:
            problem = f"TLS failed ({error.reason or error}); check the scheme and the tls settings"
        except OSError as error:
            problem = f"{error.strerror or error}; check that the program runs and listens there"
        except http.client.HTTPException as error:
            problem = f"the answer is cut short or is not HTTP ({type(error).__name__}); check the URL"
        except ValueError as error:
            problem = str(error)
        raise SourceError(f"cannot scrape {self.url}: {problem}")

    def _headers(self) -> dict[str, str]:
        headers = {
            "Accept": self._accept,
            "Connection": "close",
            "User-Agent": f"otel-dra/{__version__}",
        }
        if self._token or self._token_file:
            token = self._token or read_bounded(self._token_file, MAX_TOKEN_BYTES).decode(
                "utf-8-sig", "replace"
            )
            if not re.fullmatch(r"[!-~]+", token.strip()):  # http.client's own error would show it.
                raise ValueError("the bearer token is empty, or holds spaces or control characters")
            headers["Authorization"] = f"Bearer {token.strip()}"
        return headers

    def _connect(self, deadline: float) -> socket.socket:
        context = self._tls_context() if self._secure else None
        peer = socket.create_connection(self._address, _left(deadline))
        if context is None:
            return peer
        with peer:  # Wrapping takes the descriptor over, so this closes it only on failure.
            peer.settimeout(_left(deadline))
            name = self._tls.server_name_override or self._address[0]
            return context.wrap_socket(peer, server_hostname=name)

    def _tls_context(self) -> ssl.SSLContext:
        tls = self._tls
        files = [path for path in (tls.ca_file, tls.cert_file, tls.key_file) if path]
        present = stamp(files)
        if self._context is None or self._context[0] != present:
            try:
                context = ssl.create_default_context(cafile=tls.ca_file or None)
                if tls.cert_file:
                    context.load_cert_chain(tls.cert_file, tls.key_file, password="")
            except OSError as error:
                raise ValueError(f"cannot load {', '.join(files)}: {error.strerror}") from None
            if tls.insecure_skip_verify:
                context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
            self._context = present, context
        return self._context[1]

    def _read(self, response: http.client.HTTPResponse) -> bytes:
        if 300 <= response.status < 400:
            raise ValueError(
                f"it answers {response.status}, and redirects are not followed; set the final URL"
            )
        if response.status != 200:
            remedy = "the bearer token" if response.status in (401, 403) else "the URL and that program's log"
            raise ValueError(f"it answers {response.status}; check {remedy}")
        if response.getheader("Content-Encoding", "identity").lower() != "identity":
            raise ValueError("the answer is compressed, although that was not asked for")
        body = bytearray()
        while chunk := response.read(64 * 1024):
            body += chunk
            if len(body) > self._max_bytes:
                raise ValueError(f"the page is over the limit of {self._max_bytes} bytes")
        if response.length:  # A number cut in half would still read as a number.
            raise http.client.IncompleteRead(b"")
        return bytes(body)


class _TimedSocket:
    """What `http.client` needs of a socket, under one deadline: a timeout per read lets a peer trickle."""

    def __init__(self, peer: socket.socket, deadline: float) -> None:
        self._peer, self._deadline = peer, deadline

    def sendall(self, data: bytes) -> None:
        self._peer.settimeout(_left(self._deadline))
        self._peer.sendall(data)

    def makefile(self, mode: str) -> io.BufferedReader[_TimedReader]:
        return io.BufferedReader(_TimedReader(self._peer, self._deadline))

    def close(self) -> None:
        """`http.client` closes before the body is read; the socket's owner does it afterwards."""


class _TimedReader(io.RawIOBase):
    def __init__(self, peer: socket.socket, deadline: float) -> None:
        self._peer, self._deadline = peer, deadline

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        self._peer.settimeout(_left(self._deadline))
        return self._peer.recv_into(buffer)


def _left(deadline: float) -> float:
    left = deadline - time.monotonic()
    if left <= 0:
        raise TimeoutError
    return left
