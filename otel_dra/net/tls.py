"""The client's side of TLS."""

from __future__ import annotations

from typing import TYPE_CHECKING

from otel_dra.model.settings import Settings

if TYPE_CHECKING:
    import ssl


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

    @property
    def files(self) -> list[str]:
        return [path for path in (self.ca_file, self.cert_file, self.key_file) if path]


class UnusableCertificate(ValueError):
    """A certificate or key cannot be loaded now, as it may be in the middle of a rotation."""


def client_context(tls: ClientTls) -> ssl.SSLContext:
    import ssl  # gRPC takes these settings too, and has a TLS of its own.

    try:
        context = ssl.create_default_context(cafile=tls.ca_file or None)
        if tls.cert_file:
            # With no password given, OpenSSL would prompt for one.
            context.load_cert_chain(tls.cert_file, tls.key_file, password="")
    except OSError as error:
        raise UnusableCertificate(f"cannot load {', '.join(tls.files)}: {error.strerror}") from None
    if tls.insecure_skip_verify:
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    return context
