"""From a config's text to a tree of dicts, lists, strings and None.

Scalars stay text until the key that takes them says what they are. So `"10"` reads like `10`, and
YAML's own guesses (`no`, `010`, `0:9400`) change nothing.
"""

from __future__ import annotations

import codecs
import logging
import os
import re
from pathlib import Path
from typing import Any

import yaml

from otel_dra.model.errors import ConfigError

log = logging.getLogger("otel_dra")

MAX_BYTES = 2**20
MAX_DEPTH = 32
MAX_VALUES = 50_000
"""Counted with each alias expanded."""

_NULLS = ("", "~", "null", "Null", "NULL")
_REFERENCE = re.compile(r"\$\$|\$\{([^}]*)(\})?")  # One that is never closed is read once, not at each `${`.
_VARIABLE = re.compile(r"(?:env:)?([A-Za-z_][A-Za-z0-9_]*)(?::-(.*))?", re.DOTALL)
_NO_BREAK_SPACE = re.compile("[\xa0\u2007\u202f]")
_USE_A_SPACE = "there is a no-break space; replace it with an ordinary one, or quote the value that needs it"


class Unquoted(str):
    """A scalar without quotes, whose type is YAML's to guess where nothing else decides."""


class Substituted(Unquoted):
    """The value of an environment variable, which may itself be a list or a mapping."""


def read_file(path: Path) -> Any:
    try:
        with path.open("rb") as file:
            raw = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise ConfigError(f"cannot be read: {error.strerror}") from None
    if len(raw) > MAX_BYTES:
        raise ConfigError(f"is over the limit of {MAX_BYTES >> 20} MiB")
    try:
        wide = raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        return parse(raw.decode("utf-16" if wide else "utf-8-sig"))
    except UnicodeDecodeError as error:
        line = raw.count(b"\n", 0, error.start) + 1
        raise ConfigError(f"line {line}: this is not UTF-8; save the file as UTF-8") from None


def parse(text: str, *, substitute: bool = True) -> Any:
    # The parser's own messages quote the line, which may hold a secret, so only its place is used.
    try:
        return _Builder(text, substitute).document()
    except yaml.MarkedYAMLError as error:
        number = error.problem_mark.line if error.problem_mark else 0
        line = [*text.splitlines(), ""][min(number, len(text.splitlines()))]
        if "\t" in line[: len(line) - len(line.lstrip())]:
            raise ConfigError(f"line {number + 1}: a tab is used for indentation; use spaces") from None
        # The parser may stumble only on the line after.
        for at, each in enumerate(text.splitlines()[: number + 1], 1):
            if at >= number and _NO_BREAK_SPACE.search(each):
                raise ConfigError(f"line {at}: {_USE_A_SPACE}") from None
        in_brackets = re.match(r"[^{\[]*[{\[].*\$\{", line)
        hint = "; inside {...} or [...], put quotes around ${...}" if in_brackets else ""
        raise ConfigError(f"line {number + 1}: this is not valid YAML: {error.problem}{hint}") from None
    except yaml.reader.ReaderError as error:
        number = text.count("\n", 0, error.position) + 1
        raise ConfigError(f"line {number}: there is a control character; remove it") from None
    except (ValueError, OverflowError):  # The parser passes on what `chr` says of an escape.
        escape = re.search(r"\\U(?!000|0010)[0-9A-Fa-f]{8}", text)
        number = text.count("\n", 0, escape.start() if escape else 0) + 1
        raise ConfigError(
            f"line {number}: a number or a \\U escape is out of range; write a backslash as \\\\"
        ) from None


class _Builder:
    def __init__(self, text: str, substitute: bool) -> None:
        # PyYAML refuses a tab even where it means nothing: at a line's end, or before a comment or value.
        text = re.sub(r"(?<![ \t])[ \t]+(?=\r?$)", "", text, flags=re.MULTILINE)
        text = re.sub(r"^([ ]*[\w./-]+:)\t[ \t]*|^[ \t]+(?=#)", _untab, text, flags=re.MULTILINE)
        self._events = yaml.parse(text, yaml.SafeLoader)
        self._substitute = substitute
        self._anchors: dict[str, tuple[Any, int]] = {}
        self._values = 0

    def document(self) -> Any:
        documents: list[Any] = []
        for event in self._events:
            if isinstance(event, yaml.NodeEvent) and (value := self._node(event, 0)) is not None:
                if documents:
                    raise _at(event, "a second document begins; a config is one document")
                documents.append(value)
        return documents[0] if documents else None

    def _node(self, event: yaml.Event, depth: int) -> Any:
        if depth > MAX_DEPTH:
            raise _at(event, f"the nesting is deeper than the limit of {MAX_DEPTH}")
        before = self._values
        self._values += 1
        value: Any
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self._anchors:
                raise _at(
                    event, "this alias has no complete anchor before it; quote a value that starts with *"
                )
            value, size = self._anchors[event.anchor]
            self._values += size
        elif isinstance(event, yaml.ScalarEvent):
            value = self._scalar(event)
        elif isinstance(event, yaml.SequenceStartEvent):
            value = []
            while not isinstance(item := next(self._events), yaml.SequenceEndEvent):
                value.append(self._node(item, depth + 1))
        else:
            value = self._mapping(depth)
        if self._values > MAX_VALUES:
            raise _at(event, f"with its aliases expanded, the config has over {MAX_VALUES} values")
        if isinstance(event, yaml.NodeEvent) and event.anchor and not isinstance(event, yaml.AliasEvent):
            self._anchors[event.anchor] = value, self._values - before
        return value

    def _mapping(self, depth: int) -> dict[str, Any]:
        own: dict[str, Any] = {}
        merged: dict[str, Any] = {}
        while not isinstance(key := next(self._events), yaml.MappingEndEvent):
            if not isinstance(key, yaml.ScalarEvent):
                raise _at(key, "a key must be plain text")
            _refuse_no_break_space(key)
            value = self._node(next(self._events), depth + 1)
            if key.value == "<<" and not key.style:
                for other in value if isinstance(value, list) else [value]:
                    if not isinstance(other, dict):
                        raise _at(key, "only mappings can be merged with <<")
                    merged = other | merged
            elif key.value in own:
                raise _at(key, f'duplicate key "{key.value[:80]}"; keep one of the two')
            else:
                own[key.value] = value
        return merged | own

    def _scalar(self, event: yaml.ScalarEvent) -> str | None:
        _refuse_no_break_space(event)
        quoted = bool(event.style) or event.tag == "tag:yaml.org,2002:str"
        if not quoted and event.value in _NULLS:
            return None
        if not self._substitute or "$" not in event.value:
            return event.value if quoted else Unquoted(event.value)
        text = _REFERENCE.sub(lambda match: _variable(match, event), event.value)
        if len(text) > MAX_BYTES:
            raise _at(event, f"with its variables filled in, the value is over {MAX_BYTES >> 20} MiB")
        return Substituted(text) if _REFERENCE.fullmatch(event.value) else text


def _refuse_no_break_space(event: yaml.ScalarEvent) -> None:
    """It looks like a space, comes with text that is copied from a web page, and separates nothing."""
    if not event.style and _NO_BREAK_SPACE.search(event.value):
        raise _at(event, _USE_A_SPACE)


def _untab(match: re.Match[str]) -> str:
    return f"{match[1]} " if match[1] else match[0].replace("\t", " ")


def _variable(reference: re.Match[str], event: yaml.Event) -> str:
    if reference[0] == "$$":
        return "$"
    if not reference[2]:
        return reference[0].replace("$$", "$")
    match = _VARIABLE.fullmatch(reference[1])
    if not match:
        raise _at(event, "write a variable as ${env:NAME} or ${env:NAME:-default}, and a dollar sign as $$")
    name, default = match.groups()
    if name not in os.environ and default is None:
        log.warning("the config uses the variable %s, which is not set; it reads as empty", name)
    return os.environ.get(name, default or "")


def _at(event: yaml.Event, problem: str) -> ConfigError:
    return ConfigError(f"line {event.start_mark.line + 1 if event.start_mark else 1}: {problem}")
