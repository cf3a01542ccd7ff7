"""What components see of the agent's storage."""

from __future__ import annotations

from typing import Protocol


class Store(Protocol):
    """Records and queues. What a cycle writes is committed as one, on disk where a directory is set."""

    def load(self, key: str) -> bytes | None:
        """The record as it was last saved, in this run or an earlier one."""

    def save(self, key: str, value: bytes) -> None:
        """Replaces a record, as part of the present cycle's commit."""
