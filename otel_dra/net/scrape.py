"""Fetches a Prometheus page, within limits on size and time.

It follows no redirect and uses no proxy, so a token goes only to the address that was configured.
"""

from __future__ import annotations

import contextlib
import re
import ssl
import threading
import time
from collections.abc import Callable
from urllib.parse import urlsplit

from otel_dra.model.errors import Problem, SourceError
from otel_dra.net.client import FAILURES, HttpClient, Reply
from otel_dra.net.exposition import Page, parse_page
from otel_dra.net.files import read_bounded
from otel_dra.net.tls import ClientTls as ClientTls

MAX_PAGE_BYTES = 8 * 2**20
MAX_TOKEN_BYTES = 64 * 1024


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
        secure, tls = parts.scheme == "https", tls or ClientTls()
        if not secure and tls != ClientTls():
            raise ValueError("tls is set, but the URL begins with http://")
        path = parts.path or "/metrics"
        self.url = f"{parts.scheme}://{parts.netloc}{path}"
        """For messages: without the query, which may hold a secret."""
        self._target = f"{path}?{parts.query}" if parts.query else path
        self._client = HttpClient(host, port or 443, tls) if secure else HttpClient(host, port or 80, None)
        self._fetching = threading.Lock()
        self._timeout, self._max_bytes, self._accept = timeout, max_bytes, accept
        self._token, self._token_file = bearer_token, bearer_token_file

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
            headers, limit = self._headers(), self._max_bytes
            with self._fetching, contextlib.closing(self._client) as client:
                return self._page(client.request(self._target, headers, None, deadline=deadline, limit=limit))
        except (*FAILURES, ValueError) as error:
            seen = _explain(error)
        raise SourceError(Problem(f"cannot scrape {self.url}: {seen.detail}", seen.advice, cause=seen.cause))

    def _headers(self) -> dict[str, str]:
        headers = {"Accept": self._accept, "Connection": "close"}
        if self._token or self._token_file:
            token = self._token or read_bounded(self._token_file, MAX_TOKEN_BYTES).decode(
                "utf-8-sig", "replace"
            )
            if not re.fullmatch(r"[!-~]+", token.strip()):  # The library's own error would show it.
                detail = "the bearer token is empty, or holds spaces or control characters"
                raise ValueError(Problem(detail, cause="unauthorized"))
            headers["Authorization"] = f"Bearer {token.strip()}"
        return headers

    def _page(self, reply: Reply) -> bytes:
        answer = f"it answers {reply.status}"
        if 300 <= reply.status < 400:
            raise ValueError(Problem(f"{answer}, and redirects are not followed", "set the final URL"))
        if reply.status in (401, 403):
            raise ValueError(Problem(answer, "check the bearer token", cause="unauthorized"))
        if reply.status != 200:
            raise ValueError(Problem(answer, "check the URL and that program's log"))
        if reply.headers.get("Content-Encoding", "identity").lower() != "identity":
            raise ValueError("the answer is compressed, although that was not asked for")
        if len(reply.body) > self._max_bytes:
            raise ValueError(f"the page is over the limit of {self._max_bytes} bytes")
        if reply.failure:  # A number cut in half would still read as a number.
            raise reply.failure
        return reply.body


def _explain(error: BaseException) -> Problem:
    match error:
        case TimeoutError():
            return Problem("no complete answer in time", "check that program, or raise the timeout")
        case ssl.SSLCertVerificationError():
            return Problem(
                f"its certificate is not trusted ({error.verify_message})", "check the tls settings"
            )
        case ssl.SSLError():
            return Problem(f"TLS failed ({error.reason or error})", "check the scheme and the tls settings")
        case OSError():
            return Problem(f"{error.strerror or error}", "check that the program runs and listens there")
        case ValueError():
            return Problem.of(error)
    return Problem(f"the answer is cut short or is not HTTP ({type(error).__name__})", "check the URL")
