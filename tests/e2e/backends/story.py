"""Seventy minutes on a node where much goes wrong. Loads are steady, so the truth is easy to work out."""

import contextlib
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

from otel_dra.simulator.scenario import from_plain, gpu_uuid
from tests.e2e.backends.replay import replayed
from tests.support.delivery import INVALID, UNAVAILABLE, ScriptedSink

SECONDS = 4200
CRASHED = {"start": 600, "end": 3600}
SUCCESSOR_START = 3700
HARDWARE_XID_AT, APPLICATION_XID_AT, LOST_AT = 3585, 3905, 3000
TEAMS = {"research": "science", "speech": "science", "serving": "product", "vision": "product", "ops": "ops"}


def _pod(name, *, gpu=None, instance=None, load=0.0, mib=0, claim=None, cpus="", container=None, **more):
    """With `claim`, it claims the GPU. With `mib`, it has a process there, claimed or not."""
    namespace, name = name.split("/")
    where = {"gpu": gpu, "gpu_instance": instance}
    claims = [{"name": claim, "gpus": [where]}] if claim else []
    claims += [{"name": f"{name}-cpus", "cpus": cpus}] if cpus else []
    container = {
        "claims": [claim["name"] for claim in claims],
        "processes": [{**where, "load": {"level": load}, "memory_mib": mib}] if mib else [],
        "cpu_load": 0.5,
        **(container or {}),
    }
    identity = {"namespace": namespace, "name": name, "labels": {"team": TEAMS[namespace]}}
    return {**identity, "claims": claims, "containers": [container], **more}


def _asks_for(device):
    return {"resources": {"nvidia.com/gpu": [device]}}


def scenario():
    gpus = [{"minor": minor, "numa_node": minor // 4} for minor in range(8)]
    gpus[2]["xids"] = [{"at": APPLICATION_XID_AT, "code": 31}]
    gpus[3]["mig"] = [
        {"profile": "1g.10gb", "placement": 0, "gpu_instance": 9},
        {"profile": "3g.40gb", "placement": 4, "gpu_instance": 2},
    ]
    gpus[5]["xids"] = [{"at": HARDWARE_XID_AT, "code": 48}]
    gpus[6]["faults"] = [{"kind": "lost", "start": LOST_AT}]
    replicas = [f"{gpu_uuid(4)}::{number}" for number in range(4)]
    chat = {"gpu": 2, "claim": "chat-gpu", "workload": "Deployment/chat"}
    pods = [
        _pod("research/trainer", gpu=0, load=0.9, mib=70000, claim="trainer-gpu", cpus="8-11"),
        _pod("research/notebook", gpu=1, mib=60000, claim="notebook-gpu"),
        _pod("serving/chat-6d8f7c9b54-aaaaa", load=0.5, mib=30000, **chat),
        _pod("serving/chat-6d8f7c9b54-bbbbb", load=0.3, mib=20000, **chat),
        _pod("speech/transcribe", gpu=3, instance=2, load=0.6, mib=25000, claim="transcribe-gpu"),
        _pod("vision/detector", gpu=4, load=0.3, mib=8000, container=_asks_for(replicas[0])),
        _pod("speech/diarize", gpu=4, load=0.1, mib=4000, container=_asks_for(replicas[1])),
        _pod("vision/crashed", gpu=5, load=0.5, mib=9000, claim="crashed-gpu", **CRASHED),
        _pod("serving/successor", gpu=5, load=0.8, mib=5000, claim="successor-gpu", start=SUCCESSOR_START),
        _pod("ops/stowaway", gpu=7, load=0.1, mib=500),
        _pod("vision/misplaced", container=_asks_for(gpu_uuid(99))),
        _pod("ops/intruder", container={"effective_cpus": "2-3,8-9"}),
        _pod("vision/drifter", cpus="12-13", container={"effective_cpus": "12-14"}),
        _pod("ops/waiting", claims=[{"name": "waiting-cpus", "cpus": "15", "prepared": False}]),
    ]
    return from_plain(
        {
            "gpus": gpus,
            "cpus": {"sockets": 2, "cores_per_socket": 8, "reserved": "0-1"},
            "allocatable": {"nvidia.com/gpu": replicas},
            "pods": pods,
            "host_processes": [{"gpu": 7, "load": {"level": 0.2}}],
        }
    )


class _CpuDriverPage(BaseHTTPRequestHandler):
    """The CPU driver's /metrics, with one more prepare each time."""

    def do_GET(self):
        count = self.server.prepares = getattr(self.server, "prepares", 0) + 1
        duration = "dra_cpu_prepare_claim_duration_seconds"
        lines = [
            "# TYPE dra_cpu_prepare_claims_total counter",
            f'dra_cpu_prepare_claims_total{{result="success"}} {count}',
            'dra_cpu_prepare_claims_total{result="error"} 0',
            "# TYPE dra_cpu_unprepare_claims_total counter",
            f"dra_cpu_unprepare_claims_total {count}",
            f"# TYPE {duration} histogram",
            *(f'{duration}_bucket{{le="{bound}"}} {count}' for bound in ("0.1", "+Inf")),
            f"{duration}_sum {count * 0.05}",
            f"{duration}_count {count}",
        ]
        body = "".join(f"{line}\n" for line in lines).encode()
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@contextlib.contextmanager
def recorded(directory):
    """The story in a Prometheus for each route. A further backend is down at first, and then refuses all."""
    with ScriptedSink() as refusing, HTTPServer(("127.0.0.1", 0), _CpuDriverPage) as driver:
        refusing.script.append(UNAVAILABLE)
        refusing.otherwise = INVALID
        threading.Thread(target=driver.serve_forever, daemon=True).start()
        cpuset = {"driver_metrics_url": f"http://127.0.0.1:{driver.server_port}/metrics"}
        exporters = {"otlp_http/refusing": {"endpoint": refusing.http_endpoint}}
        config = {"node": {"pod_labels": ["team"]}, "receivers": {"cpuset": cpuset}}
        try:
            with replayed(scenario(), SECONDS, directory, exporters=exporters, sections=config) as recordings:
                yield recordings
        finally:
            driver.shutdown()
