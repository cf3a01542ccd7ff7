"""The test stand: `otel-dra run` with every feature on. Its node and its sink are in this process."""

import contextlib
import gzip
import http.client
import os
import struct
import sys
import tempfile
import threading
import time
from collections import Counter, deque
from pathlib import Path
from urllib.parse import urlsplit

import grpc
import trustme

from otel_dra.simulator.node import SimulatedNode
from otel_dra.simulator.scenario import mig_uuid
from otel_dra.simulator.sink import Sink, decode_logs, decode_metrics
from tests.bench.gauges import ProcessTree
from tests.support.agent import OTEL_DRA, Running, config_for
from tests.support.ports import free_port

PATIENCE = 90.0


class BenchError(Exception):
    """The figures would mean nothing."""


class CycleSink(Sink):
    """Counts cycles and events as they arrive, and decodes points only when asked."""

    def __init__(self, ca=None):
        """With a `trustme.CA`, its gRPC port speaks mutual TLS."""
        super().__init__(decode=False)
        self._ca = ca
        self.cycles = self.starts = 0
        self.started, self.ended = Counter(), Counter()
        """The allocations' events, by the pod's name."""
        self.first_at = None
        self.arrived = threading.Condition()
        self._bodies = deque(maxlen=32)

    def bind(self, server, http):
        if not self._ca:
            return super().bind(server, http)
        own = self._ca.issue_cert("127.0.0.1")
        pair = own.private_key_pem.bytes(), own.cert_chain_pems[0].bytes()
        credentials = grpc.ssl_server_credentials([pair], self._ca.cert_pem.bytes(), require_client_auth=True)
        return server.add_secure_port("127.0.0.1:0", credentials)

    def accept(self, signal, body):
        with self.arrived:
            self.received_bytes += len(body)
            if signal == "metrics":
                self.first_at = self.first_at or time.monotonic()
                self._bodies.append(body)
                self.cycles += b"otel_dra.cycles" in body
            else:
                for event in decode_logs(body):
                    if event.name == "dra.allocation.start":
                        self.starts += 1
                        self.started[event.attributes.get("k8s.pod.name")] += 1
                    elif event.name == "dra.allocation.end":
                        self.ended[event.attributes.get("k8s.pod.name")] += 1
            self.arrived.notify_all()

    def wait_for_start(self, number):
        with self.arrived:
            if not self.arrived.wait_for(lambda: self.starts >= number, PATIENCE):
                raise BenchError("the agent did not report a new pod")

    def last_whole_cycle(self):
        """Its points. A cycle can take several requests, so this is the one before the newest."""
        with self.arrived:
            bodies = list(self._bodies)
        by_time = {}
        for body in reversed(bodies):
            points = [point for point in decode_metrics(body) if not point.stale]
            if not points:  # The last request of a cycle can have nothing but ended series.
                continue
            moment = max(point.time for point in points)
            if moment not in by_time and len(by_time) == 2:
                break
            by_time.setdefault(moment, []).extend(points)
        return by_time[min(by_time)]


class Scraper:
    """Keeps its connection, as Prometheus does."""

    def __init__(self, url):
        parts = urlsplit(url)
        self._path = parts.path
        self._connection = http.client.HTTPConnection(parts.hostname, parts.port, timeout=PATIENCE)

    def get(self, encoding="gzip"):
        try:
            self._connection.request("GET", self._path, headers={"Accept-Encoding": encoding})
            reply = self._connection.getresponse()
            body = reply.read()
        except OSError:
            self.close()
            raise
        if reply.status != 200:
            raise BenchError(f"{self._path} answered {reply.status}: {body[:200]!r}")
        return gzip.decompress(body) if reply.getheader("Content-Encoding") == "gzip" else body

    def close(self):
        self._connection.close()


class Stand:
    """The node stands still during a cycle, so it takes no CPU from the agent. Use it in a `with` block."""

    def __init__(self, scenario, library, *, interval, api, tls=False, program=(OTEL_DRA,)):
        self.scenario, self.library, self.interval, self.api = scenario, library, interval, api
        self._program, self._seen = program, 0
        self._ca = trustme.CA() if tls else None
        self._processes = scenario.processes()
        # The processes that follow one another on the first device.
        self._moving = deque((p.start, pid) for pid, p, _, _ in self._processes if p.start > 0)

    def __enter__(self):
        with contextlib.ExitStack() as stack:
            self.directory = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="bench-")))
            self.sink = stack.enter_context(CycleSink(self._ca))
            self.node = stack.enter_context(SimulatedNode(self.scenario, stepped=True, api=self.api))
            if self.api:
                self.node.api.waits_for_readers = False  # That would end the watches at each change.
            self._pid_file = stack.enter_context(open(self.directory / "pid", "wb", buffering=0))
            self._pid_file.write(struct.pack("I", self._processes[0][0]))
            self.environment = self._stub_settings()
            health = f"127.0.0.1:{free_port()}"
            self.agent = Running(self._config(health), self.directory, self.environment, self._program)
            self.started_at = time.monotonic()
            stack.enter_context(self.agent)
            stack.callback(self.agent.stop)
            self.tree = ProcessTree(self.agent.process.pid)
            self.metrics = Scraper(f"http://127.0.0.1:{self.agent.port}/metrics")
            stack.callback(self.metrics.close)
            self._health = Scraper(f"http://{health}/readyz")
            self._stack = stack.pop_all()
        return self

    def __exit__(self, kind, *_):
        if kind is not None:
            print(f"The agent's log:\n{self.agent.log[-4000:]}", file=sys.stderr)
        self._stack.close()

    def next_cycle(self):
        """Waits for a cycle's export, and returns how many have come since the last call."""
        deadline = time.monotonic() + self.interval + PATIENCE
        with self.sink.arrived:
            while not self.sink.arrived.wait_for(lambda: self.sink.cycles > self._seen, 1):
                if self.agent.process.poll() is not None or time.monotonic() > deadline:
                    raise BenchError("the agent exports nothing")
            before, self._seen = self._seen, self.sink.cycles
        return self._seen - before

    def advance(self, seconds):
        self.node.advance(seconds)
        while self._moving and self._moving[0][0] <= self.node.now():
            os.pwrite(self._pid_file.fileno(), struct.pack("I", self._moving.popleft()[1]), 0)

    def probe(self):
        """As the kubelet does it, on a new connection."""
        self._health.get("identity")
        self._health.close()

    def _config(self, health):
        exporters = {"otlp_grpc": self._otlp_settings(), "prometheus": None}
        config = config_for(
            self.node,
            exporters,
            node={"pod_labels": ["team"], "namespace_labels": ["cost-center"]} if self.api else {},
            service={
                "interval": f"{round(self.interval * 1000)}ms",
                "storage": {"directory": str(self.directory / "storage")},
                "health": {"endpoint": health},
                "control": {"socket": str(self.directory / "control.sock")},
            },
        )
        config["receivers"]["nvml"] = {"library": str(self.library), "host_pids": "true"}
        return config

    def _otlp_settings(self):
        if not self._ca:
            return {"endpoint": self.sink.grpc_endpoint}
        own = self._ca.issue_cert("agent")
        pems = {
            "ca_file": self._ca.cert_pem,
            "cert_file": own.cert_chain_pems[0],
            "key_file": own.private_key_pem,
        }
        for name, pem in pems.items():
            pem.write_to_path(self.directory / name)
        files = {name: str(self.directory / name) for name in pems}
        return {"endpoint": f"https://127.0.0.1:{self.sink.grpc_port}", "tls": files}

    def _stub_settings(self):
        gpus = sorted(self.scenario.gpus, key=lambda gpu: gpu.minor)
        instances = [(gpu.minor, instance) for gpu in gpus for instance in gpu.mig or ()]
        devices = [(minor, i.gpu_instance) for minor, i in instances] or [(gpu.minor, None) for gpu in gpus]
        pids = [
            f"{pid}@{devices.index((process.gpu, process.gpu_instance))}"
            for pid, process, _, _ in self._processes
            if process.start <= 0
        ]
        return {
            "NVML_STUB_GPUS": str(len(gpus)),
            "NVML_STUB_MIG": str(len(instances) // len(gpus)),
            "NVML_STUB_MIG_UUIDS": ",".join(mig_uuid(*instance) for instance in instances),
            "NVML_STUB_PIDS": ",".join(pids),
            "NVML_STUB_PID_FILE": self._pid_file.name,
        }
