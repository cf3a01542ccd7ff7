"""How long the reader waits, and how it spaces its tries so that many nodes do not come back at once."""

from __future__ import annotations

from msgspec import Struct

from otel_dra.model.backoff import back_off as back_off  # A released name.


class Timing(Struct, frozen=True, kw_only=True):
    """All in seconds."""

    request: float = 15.0
    watch: float = 300.0
    """The server is asked to end each watch after between one and two times this."""
    silence: float = 150.0
    """A watch that is silent for this long is replaced, which shows whether the server has hung.

    The server sends a bookmark each minute, though only if its version of that resource has moved on.
    """
    first_retry: float = 1.0
    longest_retry: float = 60.0
    longest_denied_retry: float = 120.0
    first_miss: float = 10.0
    longest_miss: float = 600.0
    """Also how often a cluster with no DRA API is asked whether it has one now."""
    awaited: float = 30.0
    patience: float = 2.0
    """Once cycles have waited this long for the same answers, the next ones do not wait."""
    namespace_age: float = 60.0
    """A new pod has its namespace read again, if the labels are older than this."""
