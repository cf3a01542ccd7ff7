"""Reads the web config file of Prometheus's exporter-toolkit. What cannot be honoured is an error."""

from __future__ import annotations

import contextlib
import os
import re
import ssl
from collections.abc import Iterator
from typing import Any, Literal

import msgspec
import yaml
from msgspec import Struct

from otel_dra import yaml_tree
from otel_dra.model.errors import nearest
from otel_dra.model.settings import Duration
from otel_dra.net.files import read_bounded

MAX_FILE_BYTES = 256 * 1024

_BCRYPT = re.compile(r"\$2[abxy]\$(?:0[4-9]|[12][0-9]|3[01])\$[./A-Za-z0-9]{21}[.Oeu][./A-Za-z0-9]{31}")
_HEADERS = (
    "Content-Security-Policy",
    "Strict-Transport-Security",
    "X-Content-Type-Options",
    "X-Frame-Options",
    "X-XSS-Protection",
)
# RequestClientCert neither requires nor checks a certificate, so it admits just whom NoClientCert does.
_CLIENT_AUTH = {
    "": ssl.CERT_NONE,
    "NoClientCert": ssl.CERT_NONE,
    "RequestClientCert": ssl.CERT_NONE,
    "VerifyClientCertIfGiven": ssl.CERT_OPTIONAL,
    "RequireAndVerifyClientCert": ssl.CERT_REQUIRED,
}
_CURVES = {"X25519": "X25519", "CurveP256": "prime256v1", "CurveP384": "secp384r1", "CurveP521": "secp521r1"}
_EXCHANGES = {"ECDHE_ECDSA": "ECDHE-ECDSA-", "ECDHE_RSA": "ECDHE-RSA-", "RSA": ""}
_ENCRYPTIONS = {
    "AES_128_CBC_SHA": "AES128-SHA",
    "AES_256_CBC_SHA": "AES256-SHA",
    "AES_128_GCM_SHA256": "AES128-GCM-SHA256",
    "AES_256_GCM_SHA384": "AES256-GCM-SHA384",
    "CHACHA20_POLY1305_SHA256": "CHACHA20-POLY1305",
}
# From Go's names to OpenSSL's. Neither lets TLS 1.3's suites be chosen.
_CIPHERS = {
    **{f"TLS_{a}_WITH_{b}": x + y for a, x in _EXCHANGES.items() for b, y in _ENCRYPTIONS.items()},
    **dict.fromkeys(("TLS_AES_128_GCM_SHA256", "TLS_AES_256_GCM_SHA384", "TLS_CHACHA20_POLY1305_SHA256"), ""),
}


class _Section(Struct, frozen=True, forbid_unknown_fields=True):
    pass


class ServerTls(_Section, frozen=True):
    cert_file: str = ""
    key_file: str = ""
    client_ca_file: str = ""
    cert: str = ""
    key: str = ""
    client_ca: str = ""
    client_auth_type: str = ""
    client_allowed_sans: tuple[str, ...] = ()
    min_version: Literal["TLS10", "TLS11", "TLS12", "TLS13"] = "TLS12"
    max_version: Literal["TLS12", "TLS13"] = "TLS13"
    cipher_suites: tuple[str, ...] = ()
    curve_preferences: tuple[str, ...] = ()
    prefer_server_cipher_suites: bool = True

    @property
    def requires_client(self) -> bool:
        return self.client_auth_type == "RequireAndVerifyClientCert"


class _Http(_Section, frozen=True):
    http2: bool = True
    """Only ever an offer, and clients fall back to HTTP/1.1."""
    headers: dict[str, str] = {}


class _RateLimit(_Section, frozen=True):
    burst: int = 0
    interval: str = "0"


class WebConfig(_Section, frozen=True):
    tls_server_config: ServerTls | None = None
    http_server_config: _Http = _Http()
    rate_limit: _RateLimit = _RateLimit()
    basic_auth_users: dict[str, str] = {}


_KEYS = {key for section in (WebConfig, ServerTls, _Http, _RateLimit) for key in section.__struct_fields__}


def _without_empty(section: Any) -> Any:
    """A setting with no value is absent."""
    if not isinstance(section, dict):
        return section
    return {k: _without_empty(value) for k, value in section.items() if value is not None or k not in _KEYS}


def parse_web_config(data: bytes) -> WebConfig:
    """Raises ValueError, whose message holds no secret."""
    try:
        values = _without_empty(yaml_tree.Loader(data).document())
    except yaml_tree.BadKey as error:  # What was taken for a key may be a secret.
        raise ValueError(f"line {error.line}: a key is repeated, or is not a plain word") from None
    except (yaml.YAMLError, RecursionError) as error:  # PyYAML's own message quotes the line.
        mark = getattr(error, "problem_mark", None)
        raise ValueError(f"line {mark.line + 1 if mark else 1}: this is not valid YAML") from None
    try:
        config = msgspec.convert({} if values is None else values, WebConfig, strict=False)
    except msgspec.ValidationError as error:
        unknown = re.search(r"unknown field `(\w+)`", str(error))
        hint = f"; {nearest(unknown[1], _KEYS - {unknown[1]})}" if unknown else ""
        raise ValueError(f"{error}{hint}") from None
    named = re.search(rb"^[^#\n]*?\b(tls_server_config|basic_auth_users)\b", data, re.MULTILINE)
    if named and not (config.tls_server_config or config.basic_auth_users):
        raise ValueError(
            f"{named[1].decode()} is empty; fill it in, or remove it to serve without protection"
        )
    for user, hashed in config.basic_auth_users.items():
        if not _BCRYPT.fullmatch(hashed):
            raise ValueError(
                f"basic_auth_users.{user} is not a bcrypt hash; make one with `htpasswd -nBC 10`"
            )
    for name, value in config.http_server_config.headers.items():
        if name not in _HEADERS:
            raise ValueError(f'http_server_config.headers: "{name}" cannot be set; {nearest(name, _HEADERS)}')
        if not value.isprintable():
            raise ValueError(f"http_server_config.headers.{name} holds a control character")
    if Duration.parse(config.rate_limit.interval) and config.rate_limit.burst < 1:
        raise ValueError("rate_limit.burst must be 1 or more, or every request would be refused")
    return config


def tls_files(tls: ServerTls, directory: str) -> list[str]:
    """The certificate, key and client CA files, "" where not set. They are relative to the config file."""
    return [
        name and os.path.join(directory, name) for name in (tls.cert_file, tls.key_file, tls.client_ca_file)
    ]


def tls_context(tls: ServerTls, directory: str) -> ssl.SSLContext:
    """Raises ValueError."""
    cert, key, authority = (
        read_bounded(path, MAX_FILE_BYTES) if path else inline.encode()
        for path, inline in zip(tls_files(tls, directory), (tls.cert, tls.key, tls.client_ca), strict=True)
    )
    if not cert or not key:
        raise ValueError("tls_server_config needs both cert_file and key_file, and neither may be empty")
    if tls.min_version > tls.max_version:
        raise ValueError("tls_server_config.min_version is above max_version")
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.minimum_version = ssl.TLSVersion.TLSv1_3 if tls.min_version == "TLS13" else ssl.TLSVersion.TLSv1_2
    context.maximum_version = ssl.TLSVersion.TLSv1_3 if tls.max_version == "TLS13" else ssl.TLSVersion.TLSv1_2
    context.verify_mode = _client_check(tls, bool(authority))
    with _loading("the certificate and key"), _as_file(cert + b"\n" + key) as path:
        context.load_cert_chain(path, password="")
    if authority:
        with _loading("the client CA"):
            context.load_verify_locations(cadata=authority.decode("ascii", "ignore"))
    if ciphers := ":".join(filter(None, _translate("cipher_suites", tls.cipher_suites, _CIPHERS))):
        with _loading("cipher_suites"):
            context.set_ciphers(ciphers)
    if curves := _translate("curve_preferences", tls.curve_preferences, _CURVES):
        with _loading("curve_preferences"):
            context.set_ecdh_curve(curves[0])  # Python can offer only one.
    return context


def _client_check(tls: ServerTls, has_authority: bool) -> ssl.VerifyMode:
    if tls.client_auth_type in ("RequireAnyClientCert", "RequireClientCert"):
        raise ValueError(
            f"client_auth_type {tls.client_auth_type} is not supported, because a certificate cannot be "
            "required unchecked here; use RequireAndVerifyClientCert with client_ca_file"
        )
    (mode,) = _translate("client_auth_type", (tls.client_auth_type,), _CLIENT_AUTH)
    if mode != ssl.CERT_NONE and not has_authority:
        raise ValueError(f"client_auth_type {tls.client_auth_type} needs client_ca_file")
    if has_authority and tls.client_auth_type in ("", "NoClientCert"):
        raise ValueError("client_ca_file has no effect without client_auth_type: RequireAndVerifyClientCert")
    if tls.client_allowed_sans and mode == ssl.CERT_NONE:
        raise ValueError("client_allowed_sans needs client_auth_type: RequireAndVerifyClientCert")
    return ssl.VerifyMode(mode)


def _translate(key: str, names: tuple[str, ...], table: dict[str, Any]) -> list[Any]:
    for name in names:
        if name not in table:
            raise ValueError(f'tls_server_config.{key}: "{name}" is not supported; {nearest(name, table)}')
    return [table[name] for name in names]


@contextlib.contextmanager
def _loading(what: str) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError) as error:
        cause = getattr(error, "reason", None) or "not PEM, or encrypted"
        raise ValueError(f"tls_server_config: cannot load {what} ({cause})") from None


@contextlib.contextmanager
def _as_file(data: bytes) -> Iterator[str]:
    """`ssl` takes a key only from a path, and a key should not touch the disk."""
    with open(os.memfd_create("key"), "wb", buffering=0) as file:
        file.write(data)
        yield f"/proc/self/fd/{file.fileno()}"
