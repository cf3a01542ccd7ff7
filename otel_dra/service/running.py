"""The agent as a process: a cycle every interval, until a signal ends it."""

from __future__ import annotations

import contextlib
import ctypes
import gc
import logging
import signal
import threading
import time
from collections.abc import Callable
from dataclasses import replace

import msgspec

from otel_dra import __version__
from otel_dra.allocation.cycle import Cycle
from otel_dra.model.errors import RestartNeeded
from otel_dra.model.settings import Duration
from otel_dra.service.agent import CLOSE_TIMEOUT, Agent
from otel_dra.service.components import Request
from otel_dra.service.config import Config
from otel_dra.service.health import Health
from otel_dra.service.inspection.server import ControlServer
from otel_dra.service.logs import configure_logs
from otel_dra.service.signals import Shutdown
from otel_dra.service.source import describe_failure

log = logging.getLogger("otel_dra")

ONCE_TIMEOUT = 10.0
"""Seconds that a single cycle allows each source, and then the exporters."""
LAST_CYCLE_WAIT = 1.0

_REQUESTS: dict[signal.Signals, Request] = {
    signal.SIGHUP: "reload",
    signal.SIGUSR1: "release",
    signal.SIGUSR2: "resume",
}
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8


def run(config: Config, *, once: bool = False) -> int:
    """Runs the agent on the main thread, and returns the exit status."""
    logs = config.service.telemetry.logs
    configure_logs(logs.level, logs.encoding)
    with contextlib.suppress(AttributeError):  # Another C library.
        mallopt = ctypes.CDLL(None).mallopt
        # glibc gives each thread a heap that stays at its peak size. Under the GIL one heap serves as well.
        mallopt(_M_ARENA_MAX, 1)
        # Left to itself, it also keeps free twice the largest block that it has seen, such as /metrics.
        mallopt(_M_MMAP_THRESHOLD, 2**19)
        mallopt(_M_TRIM_THRESHOLD, 2**20)
    return _run_once(config) if once else _serve(Agent(config))


def without_jitter(config: Config) -> Config:
    """For a command that someone waits for. Jitter is there to spread a fleet's start."""
    api = msgspec.structs.replace(config.node.api_server, start_jitter=Duration(0))
    return replace(config, node=msgspec.structs.replace(config.node, api_server=api))


def _run_once(config: Config) -> int:
    agent = Agent(without_jitter(config)).start()
    try:
        agent.cycle(config.service.source_timeout or ONCE_TIMEOUT)
    except RestartNeeded as error:
        log.error("%s", error)
        return 1
    finally:
        agent.close(ONCE_TIMEOUT)
    return int(any(state.problem for state in agent.telemetry.exporters.values()))


def _serve(agent: Agent) -> int:
    shutdown = Shutdown(_REQUESTS)
    service = agent.config.service
    listeners: list[Callable[[Cycle], None]] = []
    with contextlib.ExitStack() as stack:
        if service.health.endpoint:
            health = Health(service.health.endpoint, max(5 * service.interval, 4 * service.timeout, 60))
            health.server.start()
            stack.callback(health.server.close)
            listeners.append(lambda cycle: health.cycle_done())
        agent.start()
        stack.callback(lambda: agent.close(min(shutdown.time_left(), CLOSE_TIMEOUT)))
        if service.control.enabled and (control := ControlServer(agent)).start():
            stack.callback(control.close)
            listeners.append(control.cycle_done)
        log.info(
            "otel-dra %s reads %s every %s", __version__, agent.config.node.node_name, service.interval.text()
        )
        gc.freeze()  # What was imported stays, so no collection needs to walk it again.

        stopping = threading.Event()

        def cycles() -> None:
            try:
                _repeat(agent, listeners, stopping)
            finally:
                shutdown.begin()

        thread = threading.Thread(target=cycles, name="cycle", daemon=True)
        thread.start()
        for received in shutdown.other_signals():
            agent.tell(_REQUESTS[received])
        stopping.set()
        thread.join(min(LAST_CYCLE_WAIT, shutdown.time_left()))
    return shutdown.finish()


def _repeat(agent: Agent, listeners: list[Callable[[Cycle], None]], stopping: threading.Event) -> None:
    interval = agent.config.service.interval
    due = time.monotonic()
    while True:
        last = stopping.is_set()
        try:
            cycle = agent.cycle(LAST_CYCLE_WAIT * 0.6 if last else None)
            for listener in listeners:
                listener(cycle)
        except RestartNeeded as error:
            log.error("%s", error)
            return
        except Exception as error:  # If this lasts, the liveness probe fails.
            agent.telemetry.warn("cycle", f"a cycle failed: {describe_failure(error)}")
        ended = time.monotonic()
        # Cycles that were missed are not made up for.
        due = max(due + interval, ended + interval / 10)
        # On the way out, one more cycle books the seconds since the last, and collects their XIDs.
        if last or (stopping.wait(due - ended) and time.monotonic() - ended < 1):
            return
