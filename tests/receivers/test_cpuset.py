import contextlib
import errno
import shutil
import threading

import msgspec
import pytest

from otel_dra.model import catalog
from otel_dra.model.batch import Histogram
from otel_dra.model.cpus import CpuReading
from otel_dra.model.errors import ConfigError
from otel_dra.net.server import HttpServer, Response
from otel_dra.node import cdi
from otel_dra.node.api.view import ApiView, Claim, ClaimUse, ContainerSpec, Pod, Pool, Result, SliceDevice
from otel_dra.node.podresources import ListedContainer, ListedPod, PodResources
from otel_dra.receivers.cpuset import CpusetReceiver, relay
from otel_dra.receivers.cpuset.waiting import waiting_points
from tests.support.cpus import CpuNode, claiming, plain

# NUMA node 0 has CPUs 0-3 and 8-11, and node 1 has 4-7 and 12-15.
TWO_SOCKETS = {"sockets": 2, "cores_per_socket": 4, "reserved": "0,8"}
TOTALS = ("allocated_cpus", "available_cpus", "reserved_cpus", "resource_claims_active", "shared_pool_cpus")


def totals(node):
    return [node.value(f"dra.cpu.{name}") for name in TOTALS]


def free(node):
    return node.by("dra.cpu.free_cpus", "dra.numa_node")


def grouped(capacity, **attributes):
    return SliceDevice(
        {f"dra.cpu/{key}": value for key, value in attributes.items()}, {"dra.cpu/cpu": capacity}
    )


def slices(*devices, complete=True):
    pool = Pool(complete, {f"device-{number}": device for number, device in enumerate(devices)})
    return ApiView(pools={("dra.cpu", "node-a"): pool})


def test_the_totals_have_the_drivers_own_prometheus_names():
    assert {metric.prometheus_name for metric in catalog.metrics()} >= {
        "dra_cpu_allocated_cpus",
        "dra_cpu_available_cpus",
        "dra_cpu_reserved_cpus",
        "dra_cpu_resource_claims_active",
        "dra_cpu_claim_allocated_cpus",
        "dra_cpu_prepare_claims_success_total",
        "dra_cpu_prepare_claims_error_total",
        "dra_cpu_unprepare_claims_total",
        "dra_cpu_prepare_claim_duration_seconds",
    }


@pytest.mark.parametrize("layout", ["per_claim", "single"])
def test_the_totals_follow_claims_as_they_come_and_go(layout):
    pods = claiming("a", "1-3", pod={"end": 15}), claiming("b", "4", "5", pod={"start": 5})
    with CpuNode(*pods, cpus=TWO_SOCKETS, dra={"cpu_specs": layout}, config={"reserved_cpus": "0,8"}) as node:
        assert (totals(node), free(node)) == ([3, 11, 2, 1, 11], {"0": 3, "1": 8})
        node.run()
        assert (totals(node), free(node)) == ([5, 9, 2, 3, 9], {"0": 3, "1": 6})
        node.run()
        assert (totals(node), free(node)) == ([2, 12, 2, 2, 12], {"0": 6, "1": 6})
        assert node.by("dra.cpu.prepare_claims.success", "dra.cpu.source") == {"observed": 2}
        assert node.by("dra.cpu.unprepare_claims", "dra.cpu.source") == {"observed": 1}
        assert node.value("dra.cpu.claim_allocated_cpus").counts[:3] == (2, 0, 1)
        assert node.value("dra.cpu.prepare_claims.error") is None
        assert node.value("dra.cpu.prepare_claim.duration") is None


@pytest.mark.parametrize(
    ("api", "by_numa_node"),
    [
        (
            slices(grouped(6, numaNodeID=0, socketID=0), grouped(8, numaNodeID=1, socketID=1)),
            {"0": 3, "1": 8},
        ),
        (slices(grouped(6, socketID=0), grouped(8, socketID=1)), {"0": 3, "1": 8}),
        (slices(*(SliceDevice({"dra.cpu/cpuID": cpu}) for cpu in range(16) if cpu % 8)), {"0": 3, "1": 8}),
        (slices(grouped(14)), {}),  # Nothing says on which NUMA node the two reserved CPUs are.
    ],
    ids=["numanode", "socket", "individual", "machine"],
)
def test_slices_of_each_mode_give_reserved_and_available(api, by_numa_node):
    with CpuNode(claiming("a", "1-3"), cpus=TWO_SOCKETS) as node:
        node.api = api
        node.run()
        assert (totals(node), free(node)) == ([3, 11, 2, 1, 11], by_numa_node)


@pytest.mark.parametrize(
    "api",
    [None, ApiView(), slices(grouped(6, numaNodeID=0), complete=False), slices(SliceDevice())],
    ids=["no API", "no slices", "an incomplete pool", "an unknown device"],
)
def test_reserved_and_available_are_absent_where_unknown(api):
    with CpuNode(claiming("a", "1-3"), cpus=TWO_SOCKETS) as node:
        node.api = api
        node.run()
        assert (totals(node), free(node)) == ([3, None, None, 1, None], {})


def test_a_cpu_in_two_specs_is_allocated_once():
    with CpuNode(claiming("a", "1-2"), claiming("b", "2-3")) as node:
        assert node.value("dra.cpu.allocated_cpus") == 3


def test_the_static_policy_has_free_cpus_and_a_pool_but_no_claims():
    with CpuNode(plain("a", cpus="1-2"), plain("b", {"cpus": "4-7"}, cpus="4"), cpus=TWO_SOCKETS) as node:
        assert (totals(node), free(node)) == ([0, None, None, 0, 10], {"0": 4, "1": 4})
        node.kubelet_answers = False
        node.run()
        assert free(node) == {}
        assert node.readings.cpus.times.keys() == {1, 2, 4, 5, 6, 7}


def test_a_restarted_kubelet_that_lists_no_pods_frees_nothing():
    with CpuNode(plain("a", cpus="1-2"), cpus=TWO_SOCKETS) as node:
        snapshot = node.snapshot()
        kubelet = msgspec.structs.replace(snapshot.kubelet, pods=(), restarted=True)
        node.cycle(msgspec.structs.replace(snapshot, kubelet=kubelet))
        assert (free(node), node.readings.cpus.times.keys()) == ({}, {1, 2})


def test_offline_cpus_are_neither_free_nor_reserved():
    with CpuNode(claiming("a", "1"), cpus={"offline": "12-15"}, config={"reserved_cpus": "0,15"}) as node:
        assert totals(node) == [1, 10, 1, 1, 10]


def test_no_container_is_read_on_a_node_without_exclusive_cpus():
    with CpuNode(plain("a")) as node:
        (node.cgroup("a") / "cpuset.cpus.effective").write_text("would be counted if it were read")
        node.cycle()
        assert (node.readings.cpus.effective, node.readings.cpus.times) == ({}, {})
        assert node.telemetry.value(catalog.agent.DISCARDED_READINGS) == 0


def test_a_missing_mount_of_the_cdi_directory_is_not_zero_claims():
    with CpuNode(claiming("a", "1")) as node:
        shutil.rmtree(node.cdi)
        node.cycle()
        assert totals(node) == [None] * 5
        assert "mount it" in node.telemetry.sources["cdi"].problem


def test_specs_that_the_agent_may_not_read_are_not_zero_claims(monkeypatch):
    def refuse(path, _):
        raise PermissionError(errno.EACCES, "Permission denied", path)

    monkeypatch.setattr(cdi, "_read", refuse)
    with CpuNode(claiming("a", "1"), config={"reserved_cpus": ""}) as node:
        assert totals(node) == [None] * 5
        assert "UID 0" in node.telemetry.sources["cdi"].problem


def test_a_spoilt_spec_frees_no_cpus_and_its_holder_is_still_measured():
    with CpuNode(claiming("a", "1-2", cpu_load=1), config={"reserved_cpus": ""}) as node:
        (spec,) = node.cdi.iterdir()
        spec.write_text("{")
        node.run(2)
        assert (totals(node), node.seconds()) == ([2, 14, 0, 1, 14], {"busy": 40})


def test_a_reading_survives_a_capture():
    with CpuNode(claiming("a", "1", cpu_load=0.5), plain("b")) as node:
        reading = node.readings.cpus
        assert reading.usage and reading.times
        assert msgspec.json.decode(msgspec.json.encode(reading), type=CpuReading) == reading


def test_bad_settings_name_the_key():
    with pytest.raises(ValueError, match="reserved_cpus: CPU 4294967295 is over the limit"):
        CpusetReceiver.Config(reserved_cpus="0-4294967295")
    node = CpuNode(config={"driver_metrics_url": "localhost:8080"})
    with pytest.raises(ConfigError, match="driver_metrics_url"), contextlib.closing(node):
        node.__enter__()


def test_a_claim_waits_under_its_driver_once_the_api_names_it():
    stuck = claiming("a", "1")
    stuck["claims"][0]["prepared"] = False
    with CpuNode(stuck, claiming("b", "2")) as node:
        assert node.by("dra.claims.awaiting_prepare", "dra.driver.name") == {"dra.cpu": 0, "unknown": 1}
        results = (Result(request="cpus", driver="dra.cpu", pool="node-a", device="cpudevnuma000"),)
        node.api = ApiView(claims={("ns", "a-0"): Claim("uid", results)})
        node.run()
        assert node.by("dra.claims.awaiting_prepare", "dra.driver.name") == {"dra.cpu": 1, "unknown": 0}


@pytest.mark.parametrize(("container_id", "waiting"), [("", 1), ("started", 0)])
def test_a_claim_that_the_kubelet_does_not_list_waits_until_a_container_exists(container_id, waiting):
    kubelet = PodResources((ListedPod("ns", "a", (ListedContainer("ctr"),)),))
    pod = Pod(uid="uid", containers=(ContainerSpec("ctr", claims=(ClaimUse("claim"),), id=container_id),))
    assert sum(point.value for point in waiting_points(kubelet, ApiView(pods={("ns", "a"): pod}))) == waiting


DURATIONS = """# TYPE dra_cpu_prepare_claim_duration_seconds histogram
dra_cpu_prepare_claim_duration_seconds_bucket{le="0.005"} 4
dra_cpu_prepare_claim_duration_seconds_bucket{le="+Inf"} 9
dra_cpu_prepare_claim_duration_seconds_sum 0.5
dra_cpu_prepare_claim_duration_seconds_count 9
dra_cpu_allocated_cpus 99
"""
LABELLED = """dra_cpu_prepare_claims_total{result="success"} 7
dra_cpu_prepare_claims_total{result="error"} 2
dra_cpu_prepare_claims_total{result="unknown"} 1
dra_cpu_unprepare_claims_total{result="success"} 4
dra_cpu_unprepare_claims_total{result="error"} 1
"""
SUFFIXED = """dra_cpu_prepare_claims_success_total 7
dra_cpu_prepare_claims_error_total 2
dra_cpu_unprepare_claims_total 5
"""


@contextlib.contextmanager
def relaying(page):
    """`page` is called for the driver's answer."""
    server = HttpServer("127.0.0.1:0", {"/metrics": lambda _: Response(200, page().encode())})
    server.start()
    config = {"driver_metrics_url": f"http://127.0.0.1:{server.port}/metrics"}
    try:
        with CpuNode(claiming("a", "1"), config=config) as node:
            yield node
    finally:
        server.close()


def relayed(node):
    names = ("prepare_claims.success", "prepare_claims.error", "unprepare_claims", "prepare_claim.duration")
    return [node.by(f"dra.cpu.{name}", "dra.cpu.source") for name in names]


@pytest.mark.parametrize("counters", [LABELLED, SUFFIXED], ids=["labelled", "suffixed"])
def test_the_drivers_counts_are_relayed_in_either_naming(counters, monkeypatch):
    monkeypatch.setattr(relay, "TIMEOUT", 60)
    with relaying(lambda: counters + DURATIONS) as node:
        assert relayed(node) == [{"driver": value} for value in (7, 2, 5, Histogram((0.005,), (4, 5), 0.5))]
        assert node.value("dra.cpu.allocated_cpus") == 1


def test_an_impossible_count_is_left_out_and_counted(monkeypatch):
    monkeypatch.setattr(relay, "TIMEOUT", 60)
    with relaying(lambda: SUFFIXED.replace("7", "NaN")) as node:
        assert relayed(node) == [{}, {"driver": 2}, {"driver": 5}, {}]
        assert node.telemetry.value(catalog.agent.DISCARDED_READINGS, source="cpu_driver") == 1


def test_a_driver_too_old_for_metrics_is_named(monkeypatch):
    monkeypatch.setattr(relay, "TIMEOUT", 60)
    with relaying(lambda: "go_goroutines 12\n") as node:
        assert relayed(node) == [{}] * 4
        assert "upgrade it" in node.telemetry.sources["cpu_driver"].problem


def test_a_driver_that_hangs_costs_only_its_own_series(monkeypatch):
    monkeypatch.setattr(relay, "TIMEOUT", 0.05)
    released = threading.Event()
    with relaying(lambda: str(released.wait(60))) as node:
        released.set()
        assert relayed(node) == [{}] * 4
        assert node.value("dra.allocation.cpu.assigned") == 1
        assert "in time" in node.telemetry.sources["cpu_driver"].problem
