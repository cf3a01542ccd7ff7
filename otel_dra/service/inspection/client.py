"""The other end of the control socket."""

from __future__ import annotations

import contextlib
import socket
from collections.abc import Iterator
from pathlib import Path
from typing import TypeVar

import msgspec

from otel_dra.model.errors import Problem, StartError
from otel_dra.service.inspection.address import peer_is_own_user
from otel_dra.service.inspection.server import REFUSAL, Request
from otel_dra.service.inspection.topics import Topic

T = TypeVar("T")

MAX_ANSWER_BYTES = 64 * 2**20
_CONNECT_TIMEOUT = 5.0


class AgentGone(StartError):
    """No agent answers there now, though one may later."""


def answers(path: Path) -> bool:
    """Whether an agent of this user listens there."""
    with contextlib.suppress(AgentGone), _connect(path):
        return True
    return False


def follow(path: Path, topic: Topic[T], patience: float) -> Iterator[T]:
    """An answer for the agent's last cycle, and for each later one that comes within `patience` seconds."""
    with _connect(path) as connection, connection.makefile("rb") as reader:
        connection.settimeout(patience)
        with contextlib.suppress(OSError):  # An agent that refuses may have hung up already.
            connection.sendall(msgspec.json.encode(Request(topic.name)) + b"\n")
        while True:
            try:
                line = reader.readline(MAX_ANSWER_BYTES)
            except TimeoutError:
                detail = f"the agent at {path} has finished no cycle in {patience:.0f} s"
                advice = "see its log, or pass --local to read the node without it"
                raise AgentGone(Problem(detail, advice)) from None
            except OSError:
                line = b""
            if line.startswith(REFUSAL):
                raise StartError(f"the agent at {path} refuses: {line[1:].decode(errors='replace').strip()}")
            if not line.endswith(b"\n") and len(line) < MAX_ANSWER_BYTES:
                raise AgentGone(f"the agent at {path} has stopped")
            try:
                yield msgspec.json.decode(line, type=topic.answer)
            except msgspec.DecodeError as error:
                detail = f"the answer from {path} is not understood ({error})"
                raise StartError(Problem(detail, "use the agent's own release")) from None


def _connect(path: Path) -> socket.socket:
    connection = socket.socket(socket.AF_UNIX)
    try:
        connection.settimeout(_CONNECT_TIMEOUT)
        connection.connect(str(path))
        if not peer_is_own_user(connection):
            raise OSError("it is another user's; run this command as the agent's user")
    except OSError as error:
        connection.close()
        raise AgentGone(f"no agent can be reached at {path}: {error.strerror or error}") from None
    return connection
