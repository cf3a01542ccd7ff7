"""The log of the OpenTelemetry libraries, which repeats at each export and may quote credentials."""

from __future__ import annotations

import contextlib
import logging
import os
import re
import threading
from collections.abc import Iterator
from typing import Any
from urllib.parse import unquote

from otel_dra.exporters.otlp.transport import quote
from otel_dra.model.plugin import Context


class _Handler(logging.Handler):
    """One for the process, as the logger is. A record does not say whose it is, so it knows all secrets."""

    def __init__(self) -> None:
        super().__init__(logging.ERROR)
        self.secrets: set[str] = set()
        self.context: Context | None = None
        self.by_thread: dict[int, list[str]] = {}

    def emit(self, record: logging.LogRecord) -> None:
        try:
            text = quote(record.getMessage(), self.secrets)
        except (TypeError, ValueError):  # `handleError` would print the arguments.
            text = quote(str(record.msg), self.secrets)
        if (collected := self.by_thread.get(threading.get_ident())) is not None:
            collected[:] = [text]
        elif self.context:
            self.context.telemetry.warn(f"{record.pathname} {record.lineno}", f"{record.name}: {text}")


_handler = _Handler()


class LibraryLog:
    def __init__(self, context: Context, arguments: Any) -> None:
        self._context = context
        variables = [v for name, v in os.environ.items() if re.fullmatch("OTEL_.*(HEADERS|ENDPOINT)", name)]
        self._secrets = {part for text in _texts([arguments, variables]) for part in _parts(text)}

    def attach(self) -> None:
        """From now on the libraries' errors are redacted and pass through telemetry."""
        _handler.context, _handler.secrets = self._context, _handler.secrets | self._secrets
        logger = logging.getLogger("opentelemetry")
        logger.addHandler(_handler)
        logger.propagate = False

    def quote(self, text: str) -> str:
        return quote(text, self._secrets)

    @contextlib.contextmanager
    def collecting(self) -> Iterator[list[str]]:
        """Gives the last error that this thread logs meanwhile. If nothing is raised, that is a warning."""
        said = _handler.by_thread[threading.get_ident()] = []
        try:
            yield said
        finally:
            del _handler.by_thread[threading.get_ident()]
        for text in said:
            self._context.telemetry.warn(f"{self._context.id} library", f"{self._context.id}: {text}")


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _texts(each)


def _parts(text: str) -> Iterator[str]:
    """The text, and what a server may repeat of it: the values in `a=b,c=d` or a query, and a password."""
    values = [pair.partition("=")[2] or pair for pair in re.split("[,&?]", text)]
    for part in (text, *values, *re.findall("://[^:/]*:(.*)@", text)):
        yield from (part.strip(), unquote(part).strip())
