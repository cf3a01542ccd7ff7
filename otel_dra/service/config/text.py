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
from otel_dra.yaml_tree import MAX_DEPTH as MAX_DEPTH
from otel_dra.yaml_tree import MAX_VALUES as MAX_VALUES
from otel_dra.yaml_tree import Loader, Refusal

log = logging.getLogger("otel_dra")

MAX_BYTES = 2**20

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
        return _TextLoader(text, substitute).document()
    except Refusal as error:
        raise ConfigError(f"line {error.line}: {error}") from None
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


class _TextLoader(Loader):
    def __init__(self, text: str, substitute: bool) -> None:
        # PyYAML refuses a tab even where it means nothing: at a line's end, or before a comment or value.
        text = re.sub(r"(?<![ \t])[ \t]+(?=\r?$)", "", text, flags=re.MULTILINE)
        text = re.sub(r"^([ ]*[\w./-]+:)\t[ \t]*|^[ \t]+(?=#)", _untab, text, flags=re.MULTILINE)
        super().__init__(text)
        self._substitute = substitute

    def key(self, event: yaml.ScalarEvent) -> str:
        _refuse_no_break_space(event)
        return event.value

    def scalar(self, event: yaml.ScalarEvent) -> str | None:
        _refuse_no_break_space(event)
        quoted = bool(event.style) or event.tag == "tag:yaml.org,2002:str"
        if not quoted and event.value in _NULLS:
            return None
        if not self._substitute or "$" not in event.value:
            return event.value if quoted else Unquoted(event.value)
        text = _REFERENCE.sub(lambda match: _variable(match, event), event.value)
        if len(text) > MAX_BYTES:
            raise Refusal(event, f"with its variables filled in, the value is over {MAX_BYTES >> 20} MiB")
        return Substituted(text) if _REFERENCE.fullmatch(event.value) else text


def _refuse_no_break_space(event: yaml.ScalarEvent) -> None:
    """It looks like a space, comes with text that is copied from a web page, and separates nothing."""
    if not event.style and _NO_BREAK_SPACE.search(event.value):
        raise Refusal(event, _USE_A_SPACE)


def _untab(match: re.Match[str]) -> str:
    return f"{match[1]} " if match[1] else match[0].replace("\t", " ")


def _variable(reference: re.Match[str], event: yaml.Event) -> str:
    if reference[0] == "$$":
        return "$"
    if not reference[2]:
        return reference[0].replace("$$", "$")
    match = _VARIABLE.fullmatch(reference[1])
    if not match:
        raise Refusal(
            event, "write a variable as ${env:NAME} or ${env:NAME:-default}, and a dollar sign as $$"
        )
    name, default = match.groups()
    if name not in os.environ and default is None:
        log.warning("the config uses the variable %s, which is not set; it reads as empty", name)
    return os.environ.get(name, default or "")
