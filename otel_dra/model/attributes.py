"""Interned attribute sets: the identity of a series."""

from __future__ import annotations

import threading
from collections.abc import Iterable, Mapping
from typing import Any
from weakref import WeakKeyDictionary, WeakValueDictionary

Items = tuple[tuple[str, str], ...]

MAX_VALUE_LENGTH = 2048


class Attributes:
    """An immutable set of string attributes.

    Equal sets are one object, so they hash and compare by identity. An exporter may keep its encoding
    of a set in `encoded`, under a key of its own; that goes when the set does.
    """

    __slots__ = ("__weakref__", "_unions", "encoded", "items")

    items: Items
    encoded: dict[str, Any]
    _unions: WeakKeyDictionary[Attributes, Attributes] | None

    @staticmethod
    def of(values: Mapping[str, object]) -> Attributes:
        """The set with these values as text, sorted by key. None and "" mean absent, as in Prometheus."""
        return Attributes.ordered(
            sorted((k, str(v)[:MAX_VALUE_LENGTH]) for k, v in values.items() if v is not None and v != "")
        )

    @staticmethod
    def ordered(pairs: Iterable[tuple[str, str]]) -> Attributes:
        """The set with exactly these pairs in this order, for reproducing another program's output."""
        items = tuple(pairs)
        with _lock:
            found = _interned.get(items)
            if found is None:
                found = _interned[items] = Attributes()
                found.items, found.encoded, found._unions = items, {}, None
        return found

    @staticmethod
    def shared_by(sets: Iterable[Attributes]) -> Attributes:
        """What all of the sets have in common."""
        first, *rest = [*sets] or [EMPTY]
        if not rest:
            return first
        shared = set(first.items).intersection(*(other.items for other in rest))
        return Attributes.ordered(pair for pair in first.items if pair in shared)

    def __or__(self, other: Attributes) -> Attributes:
        """The union, in which `other` wins. It is remembered for as long as both sets live."""
        if not other.items:
            return self
        # The right side keeps it, since that is most often one of a few sets, such as the node's.
        if other._unions is None:
            other._unions = WeakKeyDictionary()
        union = other._unions.get(self)
        if union is None:
            pairs = {pair[0]: pair for pair in (*self.items, *other.items)}
            union = Attributes.ordered(sorted(pairs.values()))
            if union is not other and union is not self:  # The entry would keep itself alive.
                other._unions[self] = union
        return union

    def get(self, key: str) -> str | None:
        for name, value in self.items:
            if name == key:
                return value
        return None

    def __bool__(self) -> bool:
        return bool(self.items)

    def __repr__(self) -> str:
        return f"Attributes({dict(self.items)})"


_lock = threading.RLock()
_interned: WeakValueDictionary[Items, Attributes] = WeakValueDictionary()

EMPTY = Attributes.of({})
