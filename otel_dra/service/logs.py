"""The agent's own log, as text or JSON, one line for each record."""

from __future__ import annotations

import json
import logging
import sys
import time

from otel_dra.model.text import printable_text

_LEVELS = {"debug": logging.DEBUG, "info": logging.INFO, "warn": logging.WARNING, "error": logging.ERROR}
_NAMES = {number: name for name, number in _LEVELS.items()}


class _Formatter(logging.Formatter):
    def __init__(self, as_json: bool) -> None:
        super().__init__()
        self._as_json = as_json

    def format(self, record: logging.LogRecord) -> str:
        moment = (
            time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(record.created)) + f".{int(record.msecs):03d}Z"
        )
        level, message = _NAMES.get(record.levelno, "error"), record.getMessage()
        if record.exc_info:
            message += "\n" + self.formatException(record.exc_info)
        if not self._as_json:
            return f"{moment} {level.upper():<5} {printable_text(message)}"
        component = getattr(record, "component", record.name)
        return json.dumps({"time": moment, "level": level, "component": component, "message": message})


def configure_logs(level: str = "info", encoding: str = "text") -> None:
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(_Formatter(encoding == "json"))
    # Libraries log each retry, and at debug level their headers, so they get only errors through.
    logging.basicConfig(level=logging.ERROR, handlers=[handler], force=True)
    logging.getLogger("otel_dra").setLevel(_LEVELS[level])
