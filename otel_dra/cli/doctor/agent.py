"""Checks of what an agent has to itself: its cycle, its storage and its ports."""

from __future__ import annotations

import fcntl
import os
import time
from collections.abc import Iterator
from pathlib import Path

from otel_dra.cli.doctor.examination import Examination, NoEvidence
from otel_dra.cli.doctor.findings import Finding, found, passed
from otel_dra.model.errors import Problem, StartError
from otel_dra.net.server import HttpServer, parse_endpoint
from otel_dra.service.storage import file as storage_file
from otel_dra.service.storage import format as storage_format

MIN_FREE_BYTES = 4 * 2**20
"""Room for SQLite's log and a few cycles."""


def check_cycle(exam: Examination) -> Iterator[Finding]:
    try:
        overview = exam.evidence.overview
    except NoEvidence as error:
        cause = "agent_stuck" if exam.attached else "source_failed"
        yield found(cause, Problem.of(error).detail, pod=exam.pod)
        return
    age = max(time.time() - overview.time, 0)
    if not exam.attached:
        beside = f"beside the agent (PID {exam.agent.pid})" if exam.agent else "as no agent has this config"
        yield passed(f"the node was read directly, {beside}")
    elif age > max(5 * overview.interval_seconds, 4 * exam.config.service.timeout, 60):  # As /healthz.
        yield found("agent_stuck", f"its last cycle was {age:.0f} s ago", pod=exam.pod)
    else:
        yield passed(f"it runs; its last cycle was {age:.0f} s ago")


def check_storage(exam: Examination) -> Iterator[Finding]:
    """Neither writes nor opens the database, which is the agent's."""
    directory = Path(exam.config.service.storage.directory or "").absolute()
    file = directory / storage_file.FILE_NAME
    nearest = next(path for path in (directory, *directory.parents) if os.path.exists(path))
    disk = os.statvfs(nearest)
    # Root may use the blocks that are reserved.
    free = disk.f_frsize * (disk.f_bavail if os.geteuid() else disk.f_bfree)
    if not nearest.is_dir():
        yield found("storage_unwritable", f"{nearest} is not a directory")
    elif disk.f_flag & os.ST_RDONLY:
        yield found("storage_unwritable", f"{directory} is on a read-only file system")
    elif not all(os.access(path, os.R_OK | os.W_OK) for path in (nearest, file) if os.path.exists(path)):
        yield found("storage_unwritable", f"UID {os.geteuid()} may not write to {directory}")
    elif disk.f_blocks and free < MIN_FREE_BYTES:
        yield found("storage_full", f"{directory} has {free >> 10} KiB free")
    elif file.is_file() and (version := storage_format.format_in_header(file)) > storage_format.FORMAT:
        yield found("storage_too_new", f"{file} has format {version}, from a newer release")
    elif exam.agent and exam.agent.has_open(directory):
        yield passed(f"the running agent has {directory}, with {free >> 20} MiB free")
    elif nearest == directory and _is_locked(directory):
        yield found("storage_locked", f"another agent is using {directory}")
    else:
        yield passed(f"{directory} can be written, with {free >> 20} MiB free")


def check_health(exam: Examination) -> Iterator[Finding]:
    yield check_port(exam, exam.config.service.health.endpoint or "", "config.service.health.endpoint")


def check_port(exam: Examination, endpoint: str, key: str) -> Finding:
    port = parse_endpoint(endpoint)[1]
    # An agent that cannot have its ports does not get as far as its control socket. But its config may name
    # another port than this one, so that goes only for an agent that cannot be looked into.
    if exam.agent.listens_on(port) if exam.agent and exam.agent.is_in_sight() else exam.attached:
        return passed(f"the running agent listens on {endpoint}")
    server = HttpServer(endpoint, {})
    try:
        server.start()
    except StartError as error:
        return found("cannot_listen", Problem.of(error).detail, key=key)
    server.close()
    return passed(f"{endpoint} is free")


def _is_locked(directory: Path) -> bool:
    descriptor = os.open(directory, os.O_RDONLY | os.O_DIRECTORY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    finally:
        os.close(descriptor)
    return False
