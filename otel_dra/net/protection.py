"""Enforces a web config file on a server, and follows the file and its certificates as they change."""

from __future__ import annotations

import base64
import hashlib
import os
import ssl
import threading
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

import bcrypt

from otel_dra.model.errors import ConfigError
from otel_dra.model.settings import Duration
from otel_dra.net.files import Stamp, read_bounded, stamp
from otel_dra.net.server import Request, Response
from otel_dra.net.web_config import MAX_FILE_BYTES, WebConfig, parse_web_config, tls_context, tls_files

MAX_PASSWORD_CHECKS = 4
"""One runs and the others wait. bcrypt is slow by design, so guesses must not take every core or thread."""
_BCRYPT_BYTES = 72

_UNAUTHORIZED = Response(401, b"Unauthorized\n", headers={"WWW-Authenticate": "Basic"})
_TOO_MANY = Response(429, b"Too Many Requests\n", headers={"Retry-After": "1"})


@dataclass(frozen=True)
class _Rules:
    config: WebConfig
    context: ssl.SSLContext | None
    admitted: set[bytes] = field(default_factory=set)
    """Digests of the credentials that have passed, at most one for each user."""

    @property
    def protections(self) -> set[str]:
        tls = self.config.tls_server_config
        present = {
            "TLS": tls,
            "client certificates": tls and tls.requires_client,
            "client_allowed_sans": tls and tls.client_allowed_sans,
            "basic auth": self.config.basic_auth_users,
        }
        return {name for name, value in present.items() if value}


class Protection:
    """Its three methods are `HttpServer`'s hooks of the same names.

    A change that is broken, or that takes a protection away, is not applied: a file caught half written
    would otherwise open the door.
    """

    def __init__(self, path: str, warn: Callable[[str, str], None]) -> None:
        self._path, self._warn = path, warn
        self._lock = threading.Lock()
        self._checking = threading.Lock()
        self._waiting = threading.BoundedSemaphore(MAX_PASSWORD_CHECKS)
        self._owed_until = 0.0
        self._files: list[str] = []
        self._stamp: Stamp = ()
        try:
            self._rules = self._load()
        except ValueError as error:
            raise ConfigError(f"web config {path}: {error}") from None
        if not self._rules.protections:
            warn(path, f"web config {path} sets neither TLS nor basic auth, so anyone may read /metrics")

    def tls(self) -> ssl.SSLContext | None:
        return self._current().context

    def headers(self) -> Mapping[str, str]:
        return self._rules.config.http_server_config.headers

    def guard(self, request: Request) -> Response | None:
        rules = self._current()
        if tls := rules.config.tls_server_config:
            if request.client_names is None:  # Opened before TLS was turned on.
                return Response(400, b"this server now needs TLS\n", headers={"Connection": "close"})
            if tls.client_allowed_sans and set(tls.client_allowed_sans).isdisjoint(request.client_names):
                return Response(403, b"the client certificate has none of the allowed names\n")
        if self._is_too_soon(rules.config):
            return _TOO_MANY
        return self._authenticate(request, rules) if rules.config.basic_auth_users else None

    def _load(self) -> _Rules:
        # Each file is stamped before it is read, so that a change in between is seen next time.
        self._files, self._stamp = [self._path], stamp([self._path])
        config = parse_web_config(read_bounded(self._path, MAX_FILE_BYTES))
        if config.tls_server_config is None:
            return _Rules(config, None)
        directory = os.path.dirname(self._path)
        files = tls_files(config.tls_server_config, directory)
        self._files, self._stamp = self._files + files, self._stamp + stamp(files)
        return _Rules(config, tls_context(config.tls_server_config, directory))

    def _current(self) -> _Rules:
        with self._lock:
            if stamp(self._files) != self._stamp:
                try:
                    rules = self._load()
                    if lost := self._rules.protections - rules.protections:
                        raise ValueError(f"turning off {' and '.join(sorted(lost))} takes a restart")
                    self._rules = rules
                except ValueError as error:
                    message = f"web config {self._path}: {error}; the earlier settings stay in force"
                    self._warn(message, message)
            return self._rules

    def _is_too_soon(self, config: WebConfig) -> bool:
        """A token bucket, kept as the time at which it will be full again."""
        interval = Duration.parse(config.rate_limit.interval)
        if not interval:
            return False
        with self._lock:
            now = time.monotonic()
            owed = max(self._owed_until - now, 0.0)
            if owed > interval * (config.rate_limit.burst - 1):
                return True
            self._owed_until = now + owed + interval
            return False

    def _authenticate(self, request: Request, rules: _Rules) -> Response | None:
        scheme, _, encoded = request.headers.get("authorization", "").partition(" ")
        try:
            user, colon, password = base64.b64decode(encoded.strip(), validate=True).partition(b":")
        except ValueError:
            return _UNAUTHORIZED
        if scheme.lower() != "basic" or not colon:
            return _UNAUTHORIZED
        password = password[:_BCRYPT_BYTES]
        digest = hashlib.sha256(user + b":" + password).digest()
        if digest in rules.admitted:
            return None
        users = rules.config.basic_auth_users
        hashed = users.get(user.decode(errors="replace"))
        if not self._waiting.acquire(blocking=False):
            return _TOO_MANY
        try:
            with self._checking:  # An unknown user takes as long, so that timing reveals no names.
                matches = bcrypt.checkpw(password, (hashed or next(iter(users.values()))).encode())
        finally:
            self._waiting.release()
        if not (matches and hashed):
            return _UNAUTHORIZED
        rules.admitted.add(digest)
        return None
