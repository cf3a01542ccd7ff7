"""Where an agent's control socket is, and who is at its other end."""

from __future__ import annotations

import os
import socket
import stat
import struct
import zlib
from pathlib import Path

from otel_dra.service.config import Config

RUN_DIRECTORY = Path("/run/otel-dra")


def default_directory() -> Path:
    if os.access(RUN_DIRECTORY, os.W_OK | os.X_OK):
        return RUN_DIRECTORY
    return Path(os.environ.get("TMPDIR") or "/tmp", f"otel-dra-{os.geteuid()}")


def socket_path(config: Config) -> Path:
    """By default it is named after what the agent reads, so that a command finds the agent of its config."""
    if config.service.control.socket:
        return Path(config.service.control.socket)
    node, receivers = config.node, config.components["receivers"]
    reads = (node.node_name, node.host_root, node.podresources_socket, sorted(map(repr, receivers.items())))
    return default_directory() / f"agent-{zlib.crc32(repr(reads).encode()):08x}.sock"


def make_private(directory: Path) -> None:
    """For the directory under /tmp, where anyone could have made one of that name first."""
    directory.mkdir(mode=0o700, exist_ok=True)
    status = directory.lstat()
    if not stat.S_ISDIR(status.st_mode) or status.st_uid != os.geteuid() or status.st_mode & 0o077:
        raise OSError(f"{directory} is not this user's own private directory")


def peer_is_own_user(connection: socket.socket) -> bool:
    _, uid, _ = struct.unpack("iII", connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))
    return bool(uid == os.geteuid())
