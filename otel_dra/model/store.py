"""What components see of the agent's storage."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Protocol

from otel_dra.model.batch import Signal


class Entry(Protocol):
    """What one cycle put in a queue."""

    @property
    def items(self) -> int:
        """How many points or events it holds."""

    @property
    def expires(self) -> float:
        """When it passes its queue's age limit, by `time.monotonic()`."""


class Queue(Protocol):
    """Entries, oldest first. The cycle puts them in and one other thread takes them out.

    That thread also keeps the queue within its limits, because only it knows what a loss entails.
    """

    @property
    def size(self) -> int:
        """The bytes of all committed entries."""

    @property
    def items(self) -> int:
        """Their points or events."""

    def put(self, payload: bytes, items: int) -> None:
        """Adds an entry, as part of the present cycle's commit. It cannot be seen before that."""

    def oldest(self) -> Entry | None: ...

    def read(self, entry: Entry) -> bytes | None:
        """The payload, or None if it is lost. Raises `OSError` where a later try may work."""

    def position(self) -> Mapping[str, bytes]:
        """What the reader has noted about the entries that are gone."""

    def remove(self, entry: Entry, position: Mapping[str, bytes] | None = None) -> None:
        """Takes an entry out and replaces the position, both or neither, without waiting for a cycle."""


class Store(Protocol):
    """Records and queues. What a cycle writes is committed as one, on disk where a directory is set."""

    @property
    def durable(self) -> bool:
        """Whether a directory is set."""

    @property
    def borrowed(self) -> bool:
        """Whether the ledger was read at the start from a directory whose queues could not be had."""

    @property
    def provisional(self) -> bool:
        """Whether the directory is yet to be had, so that its queues and records may still turn up."""

    def load(self, key: str) -> bytes | None:
        """The record as it was last saved, in this run or an earlier one."""

    def save(self, key: str, value: bytes) -> None:
        """Replaces a record, as part of the present cycle's commit."""

    def queue(self, exporter: str, signal: Signal, max_age: float, wake: Callable[[], None]) -> Queue:
        """Claims a queue; `wake` is called when it has new entries. It does no I/O.

        Call it in the constructor: a queue that is unclaimed at a commit is left to expire.
        """
