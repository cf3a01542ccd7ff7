"""From YAML to dicts, lists and scalars, within bounds.

PyYAML's own loaders let a repeated key undo the first, and bound neither the nesting nor what aliases
expand to.
"""

from __future__ import annotations

from typing import Any

import yaml

MAX_DEPTH = 32
MAX_VALUES = 50_000
"""Counted with each alias expanded."""


class Refusal(yaml.YAMLError):
    """The text is YAML, but is not taken. Unlike the parser's errors, its message quotes no value."""

    def __init__(self, event: yaml.Event, problem: str) -> None:
        super().__init__(problem)
        self.problem_mark = event.start_mark
        self.line = event.start_mark.line + 1 if event.start_mark else 1


class BadKey(Refusal):
    """The message may quote the key."""


class Loader:
    """Keys are text. A subclass may read keys and scalars in a way of its own."""

    def __init__(self, text: str | bytes, *, aliases: bool = True) -> None:
        self._parser = yaml.SafeLoader(text)
        self._events = iter(self._parser.get_event, None)
        self._aliases = aliases
        self._anchors: dict[str, tuple[Any, int]] = {}
        self._values = 0

    def document(self) -> Any:
        """None if it is empty. Raises `yaml.YAMLError`."""
        documents: list[Any] = []
        for event in self._events:
            if isinstance(event, yaml.NodeEvent) and (value := self._node(event, 0)) is not None:
                if documents:
                    raise Refusal(event, "a second document begins; a config is one document")
                documents.append(value)
        return documents[0] if documents else None

    def key(self, event: yaml.ScalarEvent) -> str:
        return event.value

    def scalar(self, event: yaml.ScalarEvent) -> Any:
        """Of the type that its tag gives, or else that YAML guesses."""
        tag = event.tag
        if tag is None or tag == "!":
            tag = self._parser.resolve(yaml.ScalarNode, event.value, event.implicit)  # type: ignore[no-untyped-call]
        try:
            return self._parser.construct_document(yaml.ScalarNode(tag, event.value))
        except (yaml.YAMLError, ValueError, LookupError, AttributeError):  # As for `!!bool maybe`.
            raise Refusal(event, "this value is not of the type that it seems; quote it") from None

    def _node(self, event: yaml.Event, depth: int) -> Any:
        if depth > MAX_DEPTH:
            raise Refusal(event, f"the nesting is deeper than the limit of {MAX_DEPTH}")
        before = self._values
        self._values += 1
        value: Any
        if isinstance(event, yaml.AliasEvent):
            value = self._alias(event)
        elif isinstance(event, yaml.ScalarEvent):
            value = self.scalar(event)
        elif isinstance(event, yaml.SequenceStartEvent):
            value = []
            while not isinstance(item := next(self._events), yaml.SequenceEndEvent):
                value.append(self._node(item, depth + 1))
        else:
            value = self._mapping(depth)
        # Without aliases, the size of the text is bound enough.
        if self._aliases and self._values > MAX_VALUES:
            raise Refusal(event, f"with its aliases expanded, the config has over {MAX_VALUES} values")
        if isinstance(event, yaml.NodeEvent) and event.anchor and not isinstance(event, yaml.AliasEvent):
            self._anchors[event.anchor] = value, self._values - before
        return value

    def _alias(self, event: yaml.AliasEvent) -> Any:
        if not self._aliases:
            raise Refusal(event, "it has YAML aliases")
        if event.anchor not in self._anchors:
            raise Refusal(
                event, "this alias has no complete anchor before it; quote a value that starts with *"
            )
        value, size = self._anchors[event.anchor]
        self._values += size
        return value

    def _mapping(self, depth: int) -> dict[str, Any]:
        own: dict[str, Any] = {}
        merged: dict[str, Any] = {}
        while not isinstance(event := next(self._events), yaml.MappingEndEvent):
            if not isinstance(event, yaml.ScalarEvent):
                raise BadKey(event, "a key must be plain text")
            key = self.key(event)
            value = self._node(next(self._events), depth + 1)
            if key == "<<" and not event.style:
                for other in value if isinstance(value, list) else [value]:
                    if not isinstance(other, dict):
                        raise Refusal(event, "only mappings can be merged with <<")
                    merged = other | merged
            elif key in own:
                raise BadKey(event, f'duplicate key "{key[:80]}"; keep one of the two')
            else:
                own[key] = value
        return merged | own
