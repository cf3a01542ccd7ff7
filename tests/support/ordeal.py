"""A seeded mix of all that can happen to the agent, its node and its disk, and the check of its bill."""

import contextlib
import random

import pytest
from msgspec.structs import replace

from otel_dra.allocation import ledger_format
from otel_dra.allocation.ledger import Ledger
from otel_dra.node.edges import PATIENCE
from otel_dra.node.pulse import Pulse
from otel_dra.service.storage.file import StorageFile
from otel_dra.simulator.node import SimulatedNode
from otel_dra.simulator.scenario import from_plain
from otel_dra.simulator.sink import Sink
from tests.support.bill import BILL, MODELS, Metered

GPUS = range(3)
INTERVAL = 10
STORY_SECONDS = 1500


class UnsteadyNode(SimulatedNode):
    """The agent's clocks can be stepped, and can begin again as after a boot."""

    step = 0
    booted_at = None

    def time_ns(self):
        return super().time_ns() + self.step * 10**9

    def monotonic(self):
        return super().monotonic() if self.booted_at is None else self.now() - self.booted_at


def story(chance):
    """Each GPU goes from pod to pod, some of them far shorter than the interval."""
    pods = []
    for gpu in GPUS:
        start = chance.choice([-100.0, 3.5])
        while start < STORY_SECONDS:
            length = chance.choice([0.5, 2.25, 7, 31, 120, 300])
            name = f"pod-{len(pods)}"
            load = {"gpu": gpu, "load": {"level": chance.choice([0, 0.6])}}
            pods.append(
                {
                    "namespace": chance.choice(["a", "b", name]),
                    "name": name,
                    "start": start,
                    "end": start + length,
                    "startup": chance.choice([0, length / 4]),
                    "cleanup": chance.choice([0, 0.25]),
                    "claims": [{"name": name, "gpus": [{"gpu": gpu}]}],
                    "containers": [{"claims": [name], "processes": [load]}],
                }
            )
            start += length + chance.choice([0.5, 4, 45])
    return from_plain({"gpus": [{"minor": gpu, "model": MODELS[gpu]} for gpu in GPUS], "pods": pods})


class Ordeal:
    """Each public method is one thing that can happen."""

    def __init__(self, running, chance, patch):
        self._running, self._node, self._chance = running, running.node, chance
        self._standstills = 0
        patch.setattr(Pulse, "standstills", lambda pulse: self._standstills)
        self.unbookable = 0.0
        """Seconds for which the node was down, or of which nothing that survived its reboot can tell."""

    def work(self):
        self._running.step(INTERVAL, self._chance.randint(1, 3))

    def kill(self):
        self._running.kill()
        self._come_back()

    def terminate(self):
        self._running.terminate()
        self._come_back()

    def freeze(self):
        observers, self._node.observers = self._node.observers, []
        self._node.advance(self._chance.choice([6, 40, 150]))
        self._node.observers = observers
        self._standstills += 1
        self._running.step(0)

    def step_the_clock(self):
        self._node.step += self._chance.choice([-7200, -45, 45, 7200])

    def fill_the_disk(self):
        self._fail("full")

    def make_the_disk_read_only(self):
        self._fail("read-only")

    def stall_the_disk(self):
        self._fail("stalled")

    def mend_the_disk(self):
        self._running.mend()

    def reboot(self):
        node = self._node
        self._running.kill()
        last = self._stored_moment()
        if last.boot_id == self._running.cycle.snapshot.boot_id:
            self.unbookable += node.monotonic() - last.monotonic
        else:
            self.unbookable += node.monotonic()
        self.end_the_pods()
        down = self._chance.choice([20, 90])
        node.advance(down)
        self.unbookable += down
        node.booted_at = node.now()
        pods = [pod for pod in node.scenario.pods if pod.start > node.now()]
        node.update(replace(node.scenario, boot=node.scenario.boot + 1, pods=pods))
        self._come_back()

    def end_the_pods(self):
        pods = [pod for pod in self._node.scenario.pods if pod.start > self._node.now()]
        self._node.update(replace(self._node.scenario, pods=pods))

    def _fail(self, fault):
        self._running.mend()
        self._running.disk.set(fault)

    def _come_back(self):
        if self._chance.random() < 0.5:
            self._running.mend()
        self._node.advance(self._chance.choice([1, 33, 100]))
        self._running.start()
        self._running.step(0)

    def _stored_moment(self):
        records, ledger = StorageFile(str(self._running.directory), print).peek("ledger"), Ledger(["gpu"])
        ledger_format.restore(ledger, records[ledger_format.LAYOUT], records[ledger_format.FIGURES])
        return ledger.last


def check_one_run(seed, directory, disk, patch):
    chance = random.Random(seed)
    with contextlib.ExitStack() as stack:
        node = stack.enter_context(UnsteadyNode(story(chance), stepped=True, api=seed % 2 == 1))
        sinks = [stack.enter_context(Sink(history=10**6)) for _ in range(2)]
        running = Metered(node, directory, disk, *sinks)
        stack.callback(running.stop)
        stack.callback(disk.set, None)
        ordeal = Ordeal(running, chance, patch)
        running.step(0)

        happenings = [
            *(ordeal.kill, ordeal.terminate, ordeal.reboot, ordeal.freeze, ordeal.end_the_pods),
            *(ordeal.fill_the_disk, ordeal.make_the_disk_read_only, ordeal.stall_the_disk),
            *(ordeal.mend_the_disk, ordeal.step_the_clock, ordeal.step_the_clock),
        ]
        happenings += chance.choices(happenings, k=3)
        for happen in chance.sample(happenings, len(happenings)):
            print(node.now(), happen.__name__)
            happen()
            ordeal.work()

        # With no pod coming or going, no free time is held back.
        running.mend()
        node.update(replace(node.scenario, pods=[]))
        running.step(INTERVAL, 2).step(PATIENCE).step(INTERVAL, 2)

        up = node.now() - ordeal.unbookable
        models = {attributes["hw.model"] for attributes, _ in running.series(BILL)}
        booked = [running.total(BILL, hw_model=model) for model in models]
        assert booked == pytest.approx([up] * len(GPUS), abs=1e-3)
        for name in (BILL, "dra.usage.gpu.energy", "dra.usage.gpu.reserved_time"):
            assert running.bills(name) == pytest.approx([running.total(name)] * 3, abs=1e-3), name
        for name in ("dra.allocation.start", "dra.allocation.end"):
            told = {(e.attributes["dra.allocation.id"], e.time) for e in running.totals.events(name)}
            assert len(told) == len(dict(told)), f"an allocation has two different {name} events"
