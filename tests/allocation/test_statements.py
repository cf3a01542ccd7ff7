"""What a processor is told in a cycle."""

import shutil

import pytest

from otel_dra.allocation.ledger import Ledger
from otel_dra.model.readings import GpuReading, Process
from tests.support.cpus import CpuNode, claiming, plain
from tests.support.ledger import EPOCH, Books, board, claim, pod, process, running


def test_each_holder_and_user_of_a_gpu_is_stated_with_its_device_and_claims():
    processes = [process("a", 0.5), process("b", 0.25, 7), Process(on_host=True, memory=9, utilization=0.25)]
    pods = [pod("a", claim("c", "gpu-0")), pod("b")]
    books = Books([GpuReading(board(0), 1.0, processes=processes)], pods=pods, containers=running("a", "b"))
    assert [
        (one.device, one.holder and one.holder.pod, [a.claim_name for a in one.allocations], one.memory)
        for one in books.step().cycle.gpu_accounts
    ] == [(board(0), "a", ["c"], 100), (board(0), "b", [], 7), (board(0), None, [], 9)]


def stated(node):
    """Of the next ten seconds."""
    node.node.advance(10)
    snapshot = node.snapshot()
    (statement,) = node.ledger.advance(snapshot, {"cpuset": node.receiver.read(snapshot)}).cpu_accounts
    return statement


def test_a_holder_of_cpus_is_stated_once_with_all_its_claims():
    pods = claiming("a", "0", "1-2", cpu_load=0.02, effective_cpus="0-1"), plain("b", effective_cpus="1,3")
    with CpuNode(*pods, cpus={"cores_per_socket": 2}) as node:
        one = stated(node)
    assert (one.holder.pod, [a.claim_name for a in one.allocations]) == ("a", ["a-0", "a-1"])
    assert (one.assigned, one.drift, list(one.intruders.values())) == ({0, 1, 2}, {2}, [{1}])
    assert (round(one.utilization, 6), one.idle_for) == (0.02, 10)


def test_a_holder_of_cpus_that_does_not_run_has_no_drift_and_no_figures():
    with CpuNode(claiming("a", "1"), cpus={"cores_per_socket": 2}) as node:
        shutil.rmtree(node.cgroup("a"))
        one = stated(node)
    assert (one.assigned, one.drift, one.utilization, one.idle_for) == ({1}, set(), None, None)


def test_a_cycle_has_its_snapshot_and_each_gpus_reading():
    cycle = Books().step().cycle
    assert (cycle.snapshot.time, cycle.gpus) == (EPOCH + 10**10, {"GPU-0": GpuReading(board(0), 0.0)})


@pytest.mark.parametrize(("watched", "unresolved"), [("gpu", "device_not_found"), ("cpu", "cpus_not_found")])
def test_only_a_kind_of_device_that_a_receiver_watches_can_be_missing(watched, unresolved):
    books = Books([])
    books.ledger = Ledger({watched})
    books.step(pods=[pod("a", claim("g", "gpu-0"), claim("c", "cpudevnuma000", driver="dra.cpu"))])
    assert books.cycle.resolution.unresolved == {unresolved: 1}


def test_a_bill_ages_by_all_the_bookings_of_a_report():
    books = (
        Books(pods=[pod("a", claim("c", "gpu-0"))]).step().step(0, pods=[]).book(12 * 3600).step(12 * 3600)
    )
    assert books.series("dra.usage.gpu.time", k8s_namespace_name="team") == []
