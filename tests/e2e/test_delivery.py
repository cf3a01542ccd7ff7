"""The exporters and the storage against the real Collector, the real Prometheus and a real file system."""

import json
import subprocess
import time
from pathlib import Path

import pytest
import trustme

from otel_dra.exporters.otlp.settings import Tls
from otel_dra.model.batch import Histogram
from otel_dra.simulator.node import SimulatedNode
from otel_dra.simulator.stories import busy_node
from tests.e2e.harness.collector import Collector
from tests.support.agent import OTEL_DRA, Running, config_for
from tests.support.delivery import GAUGE, HISTOGRAM, SECOND, T0, Pusher, event, point
from tests.support.waiting import wait_for


@pytest.fixture
def simulated():
    with SimulatedNode(busy_node()) as node:
        yield node


def endpoint_of(collector, protocol, scheme="http"):
    address = (
        collector.grpc_endpoint if protocol == "grpc" else collector.http_endpoint.removeprefix("http://")
    )
    return f"{scheme}://{address}"


def test_every_cycle_reaches_prometheus_through_an_outage_and_a_kill(
    simulated, collector, prometheus, tmp_path
):
    exporters = {"prometheus": None, "otlp_grpc": {"endpoint": endpoint_of(collector, "grpc")}}
    service = {"interval": "200ms", "storage": {"directory": str(tmp_path / "storage")}}
    agent = Running(config_for(simulated, exporters, service=service), tmp_path)

    def counted():
        return [
            int(value) for one in prometheus.query("otel_dra_cycles_total[1h]") for _, value in one.samples
        ]

    with agent:
        wait_for(counted, "the first cycle")
        collector.stop()
        agent.wait_for_cycles(25)
        ((_, before_the_kill),) = agent.scrape("otel_dra_cycles_total")
    with agent:
        agent.wait_for_cycles(10)
        collector.start()
        wait_for(lambda: counted().count(10) == 2, "the backlog")
        assert agent.stop() == 0
    cycles = counted()
    restart = cycles.index(0, 1)
    assert cycles[restart - 1] >= before_the_kill
    for run in (cycles[:restart], cycles[restart:]):
        assert run == [0, *range(2, len(run) + 1)]
    bills = prometheus.query("resets(dra_usage_gpu_time_seconds_total[1h])")
    assert bills
    assert not any(sample.value for sample in bills)
    starts = [e.attributes["dra.allocation.id"] for e in collector.tap.events("dra.allocation.start")]
    assert len(starts) == len(set(starts)) > 0


def test_prometheus_ends_gauges_and_histograms_at_their_marks(collector, prometheus):
    ten_seconds_ago = (time.time_ns() - T0) // SECOND - 10
    pusher = Pusher("http", cycles=ten_seconds_ago, endpoint=collector.http_endpoint)
    pusher.cycle(point(GAUGE, 1), point(HISTOGRAM, Histogram((1.0,), (2, 3), 4.0), 5))
    wait_for(
        lambda: len(prometheus.query('{__name__=~"test_.*"}')) == 5, "a gauge, a sum, a count, two buckets"
    )
    pusher.cycle()
    wait_for(lambda: not prometheus.query('{__name__=~"test_.*"}'), "them to end")
    pusher.close()


@pytest.mark.parametrize("protocol", ["grpc", "http"])
def test_the_collector_takes_gzip_over_mutual_tls_once_the_certificate_is_right(host, tmp_path, protocol):
    ca = trustme.CA()
    files = {name: str(tmp_path / name) for name in ("ca", "server", "client")}
    ca.cert_pem.write_to_path(files["ca"])
    ca.issue_cert("collector.test").private_key_and_cert_chain_pem.write_to_path(files["server"])
    trustme.CA().issue_cert("stranger.test").private_key_and_cert_chain_pem.write_to_path(files["client"])
    served = {"cert_file": files["server"], "key_file": files["server"], "client_ca_file": files["ca"]}
    overlay = {"receivers": {"otlp": {"protocols": {protocol: {"tls": served}}}}}
    tls = Tls(None, False, files["ca"], files["client"], files["client"], "collector.test")
    with Collector(host, tmp_path / "collector", overlays=[f"yaml:{json.dumps(overlay)}"]) as collector:
        pusher = Pusher(protocol, endpoint=endpoint_of(collector, protocol, "https"), tls=tls)
        pusher.cycle(point(GAUGE, 1), events=[event("x")])
        wait_for(pusher.problem, "the stranger to be refused")
        ca.issue_cert("agent.test").private_key_and_cert_chain_pem.write_to_path(files["client"])
        wait_for(
            lambda: collector.tap.points(GAUGE.name) and collector.tap.events("test.event"), "both signals"
        )
        pusher.close()
    assert pusher.dropped() == 0


@pytest.mark.parametrize("protocol", ["grpc", "http"])
def test_a_cycle_of_twice_the_collectors_limit_arrives_whole(collector, protocol):
    pusher = Pusher(protocol, endpoint=endpoint_of(collector, protocol), max_request_bytes=4095 * 1024)
    pusher.cycle(*(point(GAUGE, 1, id=f"{n:01000}") for n in range(8000)))
    pusher.close()
    wait_for(lambda: len(collector.tap.points(GAUGE.name)) == 8000, "every point")


def test_a_read_only_and_then_full_file_system_loses_nothing(simulated, collector, tmp_path):
    disk = tmp_path / "disk"
    disk.mkdir()
    exporters = {"prometheus": None, "otlp_http": {"endpoint": collector.http_endpoint}}
    agent = Running(config_for(simulated, exporters, service={"storage": {"directory": str(disk)}}), tmp_path)

    def storage_is(up):
        return [value for _, value in agent.scrape("otel_dra_source_up", source="storage")] == [up]

    # The mount is in a namespace of the agent's own, so it goes when the agent does.
    script = f'mount -t tmpfs -o ro,size=8m none {disk} && exec "$@"'
    command = ["unshare", "-Urm", "sh", "-c", script, "-", OTEL_DRA, "run", "--config", agent.config_file]
    with (tmp_path / "log").open("wb") as log, subprocess.Popen(command, stderr=log) as process:
        try:
            wait_for(lambda: storage_is(up=0), "the read-only disk to be reported")
            inside = ["nsenter", "-t", str(process.pid), "-U", "-m", "--preserve-credentials"]
            subprocess.run([*inside, "mount", "-o", "remount,rw", "none", disk], check=True)
            wait_for(lambda: storage_is(up=1), "the disk to be used")
            collector.stop()
            filler = Path(f"/proc/{process.pid}/root{disk}/filler")
            with pytest.raises(OSError, match="No space left"):
                filler.write_bytes(bytes(8 * 2**20))
            wait_for(lambda: storage_is(up=0), "the full disk to be reported")
            agent.wait_for_cycles(10)
            collector.start()
            ((_, last),) = agent.scrape("otel_dra_cycles_total")
            wait_for(
                lambda: last in [p.value for p in collector.tap.points("otel_dra.cycles")], "the backlog"
            )
            filler.unlink()
            wait_for(lambda: storage_is(up=1), "the disk to be used again")
        finally:
            process.terminate()
    assert process.returncode == 0
    assert {p.value for p in collector.tap.points("otel_dra.cycles")} >= set(range(2, int(last) + 1))
    assert "the disk is read-only" in (tmp_path / "log").read_text()
