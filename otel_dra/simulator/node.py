"""A simulated node: a scenario played out on a real socket and in real files."""

from __future__ import annotations

import contextlib
import os
import tempfile
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, Self

import msgspec

from otel_dra.simulator.api_server import SimulatedApiServer
from otel_dra.simulator.cpu_time import UPTIME, CpuTime
from otel_dra.simulator.host import Host
from otel_dra.simulator.kubelet import SimulatedKubelet
from otel_dra.simulator.present import Present
from otel_dra.simulator.scenario import Scenario

_MAX_SOCKET_PATH = 107


class SimulatedNode:
    """Use it in a `with` block. Its story starts at time 0, unless the scenario has an `epoch` in real time.

    A stepped node's time stands still between calls of `advance`, and the node can be the agent's clock.
    """

    def __init__(
        self, scenario: Scenario, *, stepped: bool = False, api: bool = False, directory: Path | None = None
    ) -> None:
        self.scenario = scenario
        """The story being played. Change it, or a copy, and pass that to `update`."""
        self.stepped = stepped
        self.observers: list[Callable[[], None]] = []
        """A stepped node calls each after a change, while its clock still shows the moment of that change."""
        self._with_api = api
        self._directory = directory
        self._stepped_time = 0.0
        self._standstills = 0
        self._lock = threading.RLock()
        self._closing = threading.Event()

    def __enter__(self) -> Self:
        with contextlib.ExitStack() as stack:
            scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="otel-dra-")))
            self.directory = Path(self._directory or scratch).absolute()
            self.directory.mkdir(parents=True, exist_ok=True)
            self.host_root = self.directory / "host"
            self.socket = self.directory / "kubelet.sock"
            if len(os.fsencode(self.socket)) > _MAX_SOCKET_PATH:
                short = stack.enter_context(tempfile.TemporaryDirectory(prefix="otel-dra-", dir="/tmp"))
                self.socket = Path(short, "kubelet.sock")
            self.scenario_file = self.directory / "scenario.json"
            self.library = f"simulated:{self.scenario_file}"
            self._clock_file = self.directory / "clock"
            self._epoch = self.scenario.epoch or (float(int(time.time())) if self.stepped else time.time())
            if self.stepped:
                _replace(self._clock_file, b"0.0")

            self._present = Present(self._publish(self.scenario), self.now())
            self._cpu_time = CpuTime(self._present)
            self._host = Host(self.host_root, self._present, self._cpu_time)
            self.kubelet = SimulatedKubelet(self.socket)
            if self._with_api:
                self.api = stack.enter_context(contextlib.closing(SimulatedApiServer(self.directory)))
                self.api.start()
            self._show()
            self._host.sync_cpu_time()
            self.kubelet.start()
            stack.callback(self.kubelet.stop)
            if not self.stepped:
                follower = threading.Thread(target=self._follow, name="simulated-node", daemon=True)
                follower.start()
                stack.callback(follower.join)
                stack.callback(self._closing.set)
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def config(self) -> dict[str, Any]:
        """The part of an agent's config that points it at this node."""
        api = {"enabled": "false"}
        if self._with_api:
            api = {"enabled": "true", "kubeconfig": str(self.api.kubeconfig), "start_jitter": "0s"}
        node = {
            "name": self.scenario.node,
            "host_root": str(self.host_root),
            "podresources_socket": str(self.socket),
            "api_server": api,
        }
        return {"node": node, "receivers": {"nvml": {"library": self.library}}}

    def now(self) -> float:
        """Seconds into the story."""
        return self._stepped_time if self.stepped else time.time() - self._epoch

    def time_ns(self) -> int:
        return round(self._epoch * 1e9) + round(self.now() * 1e9)

    def monotonic(self) -> float:
        return UPTIME + self.now()

    def claim_uid(self, namespace: str, name: str) -> str:
        """The UID of a claim that a pod uses now. A name that is used again has another."""
        with self._lock:
            return self._present.claims()[namespace, name].uid

    def advance(self, seconds: float) -> None:
        """Moves a stepped node's story on. When it returns, every source tells of the new moment."""
        if not self.stepped or seconds < 0:
            raise ValueError("only a stepped node can be advanced, and only forwards")
        with self._lock:
            until = round(self._stepped_time + seconds, 9)
            _replace(self._clock_file, repr(until).encode())
            self._catch_up(until)

    def advance_unobserved(self, seconds: float) -> None:
        """As `advance`, while the observers stand still as under SIGSTOP. They catch up at the end."""
        with self._lock:
            observers, self.observers = self.observers, [lambda: None]
            try:
                self.advance(seconds)
            finally:
                self.observers = observers
            self._standstills += 1
            self._tell_observers()

    def standstills(self) -> int:
        return self._standstills

    def update(self, scenario: Scenario) -> None:
        """Goes on with another story on the same clock. A pod that it lacks is deleted."""
        with self._lock:
            self._catch_up(self.now())
            self._present.load(self._publish(scenario))
            self._cpu_time.reassess()
            self._show()
            self._host.sync_cpu_time()

    def _publish(self, scenario: Scenario) -> Scenario:
        """Writes the scenario for the simulated NVML library, and returns a private copy."""
        clock_file = str(self._clock_file) if self.stepped else ""
        self.scenario = msgspec.structs.replace(scenario, epoch=self._epoch, clock_file=clock_file)
        encoded = msgspec.json.encode(self.scenario)
        copy = msgspec.json.decode(encoded, type=Scenario)
        _replace(self.scenario_file, encoded)
        return copy

    def _catch_up(self, until: float) -> None:
        """Steps from change to change, and shows each one if anybody can be looking."""
        present, unshown = self._present, False
        in_sight = not self.stepped or bool(self.observers)
        while present.now < until:
            moment = self._stepped_time = min(present.next_change, until)
            self._cpu_time.elapse(moment - present.now)
            if in_sight and moment == present.next_change:
                self._host.sync_cpu_time()  # What a container used last is in its pod's total as it goes.
            if present.move_to(moment):
                self._cpu_time.reassess()
                if in_sight:
                    self._show()
                unshown = not in_sight
        if unshown:
            self._show()
        self._host.sync_cpu_time()

    def _show(self) -> None:
        if self._with_api:  # The API server knows of a pod before the kubelet does.
            self.api.store.show(self._present)
            if self.stepped and self.api.waits_for_readers:
                self.api.wait_until_seen()
        self._host.sync(self._tell_observers, before_links=lambda: self.kubelet.show(self._present))
        self._tell_observers()

    def _tell_observers(self) -> None:
        for observer in list(self.observers):
            observer()

    def _follow(self) -> None:
        pause = 0.0
        while not self._closing.wait(pause):
            began = time.thread_time()
            with self._lock:
                self._catch_up(self.now())
                until_change = self._present.next_change - self.now()
            # The counters are as fresh as a twentieth of a CPU can keep them.
            pause = min(max(0.05, 20 * (time.thread_time() - began)), max(until_change, 0.005))


def _replace(path: Path, content: bytes) -> None:
    staged = path.with_suffix(".new")
    staged.write_bytes(content)
    staged.replace(path)
