"""The `cpuset` receiver and the ledger on a simulated node, with no exporter in between."""

import contextlib
import json
import time
from pathlib import Path

from otel_dra.allocation.ledger import Ledger
from otel_dra.model.attributes import EMPTY
from otel_dra.model.plugin import Context
from otel_dra.model.readings import GpuReading, Readings
from otel_dra.model.telemetry import Telemetry
from otel_dra.node.containers import ContainerReader
from otel_dra.node.kubelet import Kubelet
from otel_dra.node.snapshot import Snapshot
from otel_dra.receivers.cpuset import CpusetReceiver
from otel_dra.simulator.node import SimulatedNode
from otel_dra.simulator.scenario import from_plain


def cpu_spec(claims):
    """The text of a CDI spec with these CPU lists, by claim UID."""
    devices = [
        {"name": f"claim-{uid}", "containerEdits": {"env": [f"DRA_CPUSET_{uid}={cpus}"]}}
        for uid, cpus in claims.items()
    ]
    return json.dumps({"cdiVersion": "0.8.0", "kind": "dra.k8s.io/cpu", "devices": devices})


def write_claim(directory, uid, cpus):
    """As the driver does: by renaming a temporary file."""
    temporary = Path(directory, "spec.1.tmp")
    temporary.write_text(cpu_spec({uid: cpus}))
    return temporary.rename(temporary.with_name(f"dra.k8s.io-cpu_claim-{uid}.json"))


def claiming(name, *cpu_lists, pod=None, **container):
    """A pod whose container has the claims `<name>-0`, `<name>-1` and so on."""
    claims = [{"name": f"{name}-{number}", "cpus": cpus} for number, cpus in enumerate(cpu_lists)]
    containers = [{"claims": [claim["name"] for claim in claims], **container}]
    return {"namespace": "ns", "name": name, "claims": claims, "containers": containers, **(pod or {})}


def plain(name, pod=None, **container):
    return {"namespace": "ns", "name": name, "containers": [container], **(pod or {})}


class CpuNode(contextlib.ExitStack):
    """It has run its first cycle once it is entered."""

    def __init__(self, *pods, config=None, **scenario):
        super().__init__()
        self._scenario = {**scenario, "pods": list(pods)}
        self._config = CpusetReceiver.Config(**config or {})
        self.telemetry = Telemetry()
        self.ledger = Ledger({"cpu", "gpu"})
        self.events = []
        self.api = None
        self.gpus = []
        self.kubelet_answers = self.receiver_works = True

    def __enter__(self):
        self.node = self.enter_context(SimulatedNode(from_plain(self._scenario), stepped=True))
        self.root = self.node.host_root
        self.cdi = self.root / "var/run/cdi"
        self._kubelet = self.enter_context(contextlib.closing(Kubelet(str(self.node.socket))))
        self._containers = ContainerReader(self.root)
        context = Context("cpuset", "node-a", self.root, 10.0, EMPTY, self.telemetry, None)
        self.receiver = CpusetReceiver(self._config, context)
        self.receiver.start()
        self.callback(lambda: self.receiver.close(time.monotonic() + 30))
        self.cycle()
        return self

    def change(self, *pods, **scenario):
        self._scenario |= {**scenario, "pods": list(pods)}
        self.node.update(from_plain(self._scenario))

    def snapshot(self):
        deadline = time.monotonic() + 60
        return Snapshot(
            time=self.node.time_ns(),
            monotonic=self.node.monotonic(),
            deadline=deadline,
            kubelet=self._kubelet.read(deadline) if self.kubelet_answers else None,
            containers=self._containers.read(),
            api=self.api,
        )

    def cycle(self, snapshot=None):
        snapshot = snapshot or self.snapshot()
        self.readings = self.receiver.read(snapshot) if self.receiver_works else Readings()
        gpus = Readings(gpus=[GpuReading(device) for device in self.gpus])
        cycle = self.ledger.advance(snapshot, {"cpuset": self.readings, "nvml": gpus})
        self.points = [*self.readings.points, *cycle.totals]
        self.events += cycle.events

    def run(self, cycles=1, seconds=10):
        for _ in range(cycles):
            self.node.advance(seconds)
            self.cycle()

    def by(self, metric, key, **attributes):
        """The sums of the metric's series by one attribute. `pod` and `claim` select."""
        names = {"pod": "k8s.pod.name", "claim": "dra.claim.name"}
        sums = {}
        for point in self.points:
            wanted = all(point.attributes.get(names[name]) == value for name, value in attributes.items())
            if point.metric.name == metric and wanted:
                group = point.attributes.get(names.get(key, key))
                sums[group] = sums[group] + point.value if group in sums else point.value
        return sums

    def value(self, metric, **attributes):
        """None where there is no such series."""
        return self.by(metric, "", **attributes).get(None)

    def seconds(self, **attributes):
        """By state, without those that are 0."""
        by_state = self.by("dra.allocation.cpu.time", "dra.usage.state", **attributes)
        return {state: round(seconds, 3) for state, seconds in by_state.items() if seconds > 1e-6}

    def cgroup(self, pod):
        """The v2 directory of the pod's one running container."""
        containers = self._containers.read()
        (id,) = (id for id, link in containers.by_id.items() if link.pod == pod and id in containers.cgroups)
        return self.root / "sys/fs/cgroup" / containers.cgroups[id]

    def violations(self):
        return [event for event in self.events if event.name == "dra.cpuset.violation"]
