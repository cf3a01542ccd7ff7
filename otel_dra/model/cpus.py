"""What the `cpuset` receiver reads."""

from __future__ import annotations

from collections.abc import Mapping

from msgspec import Struct


class CpuReading(Struct, frozen=True, kw_only=True):
    claims: Mapping[str, frozenset[int]]
    """The CPU driver's prepared claims, by claim UID. The same object for as long as they are the same."""
