"""The agent's control socket. It only tells; nothing can be changed through it.

A client sends one line, a `Request`, and gets a line of JSON for the last cycle and for each one after it.
"""

from __future__ import annotations

import contextlib
import errno
import fcntl
import logging
import os
import select
import socket
import threading
import time
from collections import deque
from pathlib import Path

import msgspec

from otel_dra.allocation.cycle import Cycle
from otel_dra.service.agent import Agent
from otel_dra.service.inspection import address
from otel_dra.service.inspection.recent import Recent, Scene
from otel_dra.service.source import describe_failure

log = logging.getLogger("otel_dra")

MAX_CLIENTS = 8
MAX_REQUEST_BYTES = 256
CLIENT_TIMEOUT = 30.0
"""Seconds for which a client may leave its request unsent, or an answer unread."""
REFUSAL = b"!"
"""Begins a line that has a reason in place of an answer."""


class Request(msgspec.Struct, frozen=True):
    topic: str


class ControlServer:
    """With no client, it is one thread asleep in `accept`. A cycle only hands it a reference."""

    def __init__(self, agent: Agent, recent: Recent | None = None) -> None:
        self.path = address.socket_path(agent.config)
        self._agent = agent
        self._recent = recent or Recent(agent)
        self._listener: socket.socket | None = None
        self._inode = 0
        self._changed = threading.Condition()
        self._last: Scene | None = None
        self._clients: set[socket.socket] = set()
        self._waiting: dict[socket.socket, deque[Scene]] = {}
        self._closed = False

    def start(self) -> bool:
        """False, after a log line, where the socket cannot be had. The agent can do without."""
        try:
            self._listener = self._listen()
        except OSError as error:
            # A second agent on the same sources is no fault: the commands attach to the first.
            twin = error.errno == errno.EADDRINUSE and not self._agent.config.service.control.socket
            log.log(
                logging.INFO if twin else logging.WARNING,
                "there is no control socket at %s (%s), so top, explain and capture will not attach to "
                "this agent; set service.control.socket to another path",
                self.path,
                error.strerror or error,
            )
            return False
        threading.Thread(target=self._accept, args=(self._listener,), name="control", daemon=True).start()
        return True

    def cycle_done(self, cycle: Cycle) -> None:
        self.publish(self._recent.add(cycle))

    def publish(self, scene: Scene) -> None:
        with self._changed:
            self._last = scene
            for waiting in self._waiting.values():
                waiting.append(scene)
            self._changed.notify_all()

    def close(self) -> None:
        if self._listener is None:
            return
        with contextlib.suppress(OSError):
            if self.path.lstat().st_ino == self._inode:  # It may be another agent's by now.
                self.path.unlink()
        with self._changed:
            self._closed = True
            self._changed.notify_all()
            for connection in (self._listener, *self._clients):
                with contextlib.suppress(OSError):
                    connection.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _listen(self) -> socket.socket:
        directory, by_default = self.path.parent, not self._agent.config.service.control.socket
        if by_default and directory != address.RUN_DIRECTORY:
            address.make_private(directory)
        with contextlib.ExitStack() as stack:
            # Between another agent's `bind` and its `listen`, its socket would pass for a dead one.
            lock = os.open(directory, os.O_RDONLY | os.O_DIRECTORY)
            stack.callback(os.close, lock)
            _lock(lock)
            for path in directory.glob("agent-*.sock") if by_default else [self.path]:
                if _is_dead(path):
                    path.unlink(missing_ok=True)
            if self.path.is_socket():
                raise OSError(errno.EADDRINUSE, "another agent has it")
            if os.path.lexists(self.path):
                raise OSError("a file is in the way")
            listener = socket.socket(socket.AF_UNIX)
            try:
                listener.bind(str(self.path))
                self.path.chmod(0o600)  # No one can connect before `listen`.
                self._inode = self.path.lstat().st_ino
                listener.listen(MAX_CLIENTS)
            except OSError:
                listener.close()
                raise
        return listener

    def _accept(self, listener: socket.socket) -> None:
        while not self._closed:
            try:
                connection, _ = listener.accept()
            except OSError:  # Closed, or out of descriptors for now.
                time.sleep(0.5)
                continue
            with self._changed:
                self._forget_those_who_left()
                admitted = len(self._clients) < MAX_CLIENTS and address.peer_is_own_user(connection)
                if admitted:
                    self._clients.add(connection)
            if admitted:
                threading.Thread(target=self._serve, args=(connection,), name="client", daemon=True).start()
            else:
                with connection:
                    _refuse(connection, f"it serves only its own user, and {MAX_CLIENTS} clients at a time")

    def _forget_those_who_left(self) -> None:
        """Or each would keep its place until the next cycle failed to reach it."""
        poll = select.poll()
        for connection in self._clients:
            poll.register(connection, select.POLLHUP)
        gone = {descriptor for descriptor, _ in poll.poll(0)}
        self._clients = {connection for connection in self._clients if connection.fileno() not in gone}
        self._changed.notify_all()

    def _serve(self, connection: socket.socket) -> None:
        try:
            connection.settimeout(CLIENT_TIMEOUT)
            with connection.makefile("rb") as reader:
                request = msgspec.json.decode(reader.readline(MAX_REQUEST_BYTES), type=Request)
            self._stream(connection, request)
        except OSError:
            pass  # It left, or stopped reading.
        except msgspec.DecodeError as error:
            _refuse(connection, f"the request is not understood: {error}")
        except Exception as error:
            _refuse(connection, describe_failure(error))
        finally:
            with self._changed:
                self._clients.discard(connection)
                self._waiting.pop(connection, None)
                connection.close()

    def _stream(self, connection: socket.socket, request: Request) -> None:
        from otel_dra.service.inspection.topics import TOPICS  # Not paid for until someone looks.

        topic = TOPICS.get(request.topic)
        if topic is None:
            _refuse(connection, f"it knows only the topics {', '.join(TOPICS)}; use the agent's own release")
            return
        with self._changed:
            waiting = self._waiting[connection] = deque([self._last] if self._last else [], topic.backlog)
        while True:
            with self._changed:
                self._changed.wait_for(lambda: waiting or self._closed or connection not in self._clients)
                if self._closed or connection not in self._clients:
                    return
                scene = waiting.popleft()
            connection.sendall(msgspec.json.encode(topic.tell(scene)) + b"\n")
            del scene


def _refuse(connection: socket.socket, reason: str) -> None:
    with contextlib.suppress(OSError):
        connection.send(REFUSAL + " ".join(reason.split()).encode()[:1000] + b"\n", socket.MSG_DONTWAIT)


def _lock(descriptor: int) -> None:
    """Waits a second at most, as whoever holds the lock must not keep the agent from starting."""
    for _ in range(50):
        with contextlib.suppress(BlockingIOError):
            return fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        time.sleep(0.02)
    raise OSError("its directory is locked")


def _is_dead(path: Path) -> bool:
    with socket.socket(socket.AF_UNIX) as probe:
        probe.setblocking(False)
        return path.is_socket() and probe.connect_ex(str(path)) == errno.ECONNREFUSED
