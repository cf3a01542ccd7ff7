"""The causes that `doctor` names on a node with no agent."""

import fcntl
import os
import shutil
import socket
import sqlite3
import threading

import pytest

from otel_dra.cli.doctor import api, checks
from otel_dra.service.storage import format as storage_format
from tests.support.agent import config_for, merged
from tests.support.delivery import ScriptedSink
from tests.support.doctor import Outcome, invoke
from tests.support.ports import free_port

NO_API = {"node": {"api_server": {"enabled": "false"}}}


def plain(node, /, receivers=("cpuset",), **changes):
    return config_for(node, {"debug": None}, receivers, **changes)


def test_a_healthy_node_passes_every_check_and_is_left_as_it_was(node, tmp_path):
    with ScriptedSink() as sink:
        exporters = {
            "otlp_grpc": {"endpoint": sink.grpc_endpoint},
            "otlp_http": {"endpoint": sink.http_endpoint},
            "prometheus": {"endpoint": f"127.0.0.1:{free_port()}"},
        }
        service = {"storage": {"directory": str(tmp_path / "new")}, "health": {"endpoint": "127.0.0.1:0"}}
        outcome = Outcome(config_for(node, exporters, service=service), tmp_path)
    assert (outcome.status, {one["status"] for one in outcome.findings}) == (0, {"ok"})
    assert outcome.of("receiver nvml")["detail"] == "NVML shows 2 simulated GPUs"
    assert outcome.of("dra")["detail"] == "the kubelet reports 2 claims"
    assert (
        sorted((call.signal, call.body) for call in sink.calls)
        == [("logs", b"")] * 2 + [("metrics", b"")] * 2
    )
    assert not (tmp_path / "new").exists()


def test_only_what_is_configured_is_checked(node, tmp_path):
    outcome = Outcome(plain(node, ["agent"], **NO_API), tmp_path)
    mounts = {"mount /var/log/containers", "mount /sys/fs/cgroup"}
    assert {one["check"] for one in outcome.findings} == {
        *("agent", "kubelet", "dra", "inotify", "allocations", "exporter debug", *mounts)
    }
    assert not node.api.requests


@pytest.mark.parametrize(
    ("story", "cause"),
    [
        ({"driver": {"faults": [{"kind": "absent"}]}}, "nvml_no_library"),
        ({"driver": {"faults": [{"kind": "not_loaded"}]}}, "nvml_no_driver"),
        ({"driver": {"faults": [{"kind": "mismatch"}]}}, "nvml_mismatch"),
        ({"gpus": [], "pods": []}, "nvml_no_gpus"),
    ],
)
def test_each_fault_of_nvml_is_told_apart(node, tmp_path, story, cause):
    shutil.rmtree(node.host_root / "proc/driver", ignore_errors=True)
    outcome = Outcome(plain(node, ["nvml"], **NO_API), tmp_path)
    assert (outcome.status, outcome.of("receiver nvml")["cause"]) == (1, cause)


@pytest.mark.parametrize(
    ("story", "status", "cause"),
    [({"driver": {"faults": [{"kind": "not_loaded"}]}}, 1, "nvml_no_access"), ({}, 0, "gpus_hidden")],
)
def test_gpus_that_the_host_has_and_nvml_lacks_mean_missing_devices(node, tmp_path, story, status, cause):
    for bus in range(3):
        (node.host_root / f"proc/driver/nvidia/gpus/0000:f{bus}:00.0").mkdir(parents=True)
    outcome = Outcome(plain(node, ["nvml"], **NO_API), tmp_path)
    assert (outcome.status, outcome.of("receiver nvml")["cause"]) == (status, cause)


def test_a_pod_without_the_hosts_pids_is_only_warned(node, tmp_path):
    (node.host_root / "proc/2/comm").unlink()
    outcome = Outcome(plain(node, ["nvml"], **NO_API), tmp_path)
    assert (outcome.status, outcome.causes) == (0, {"no_host_pids"})
    assert outcome.chart_values("no_host_pids") == ["hostPID=true"]


def test_a_missing_socket_gets_the_kubelets_own_directory(node, tmp_path):
    (node.host_root / "proc/77").mkdir()
    (node.host_root / "proc/77/cmdline").write_bytes(b"/usr/bin/kubelet\0--root-dir\0/data/kubelet\0")
    outcome = Outcome(plain(node, node={"podresources_socket": str(tmp_path / "none")}), tmp_path)
    assert (outcome.status, outcome.causes) == (1, {"kubelet_no_socket"})
    assert outcome.chart_values("kubelet_no_socket") == ["kubeletDirectory=/data/kubelet"]


def test_a_socket_that_nothing_answers_on_is_a_silent_kubelet(node, tmp_path):
    node.kubelet.stop()
    with socket.socket(socket.AF_UNIX) as dead:
        dead.bind(str(node.socket))
        assert Outcome(plain(node, **NO_API), tmp_path).causes == {"kubelet_silent"}


@pytest.mark.parametrize(("changes", "proof"), [({}, "team/trainer"), (NO_API, "CDI has 2 prepared claims")])
def test_a_kubelet_that_hides_claims_is_found_out(node, tmp_path, changes, proof):
    node.kubelet.reports_dra = False
    node.advance(0)
    outcome = Outcome(plain(node, **changes), tmp_path)
    assert (outcome.status, outcome.causes) == (1, {"dra_not_reported"})
    assert proof in outcome.of("dra")["detail"]


@pytest.mark.parametrize("story", [{"pods": []}])
@pytest.mark.parametrize(
    ("version", "status"), [("v1.33.4-gke.1", "warning"), ("v1.34.0", "ok"), ("", "skipped")]
)
def test_with_no_claim_in_sight_the_version_decides(node, tmp_path, monkeypatch, story, version, status):
    monkeypatch.setattr(api, "_ask", lambda client, path: api._Reply(git_version=version))
    outcome = Outcome(plain(node), tmp_path)
    assert (outcome.status, outcome.of("dra")["status"]) == (0, status)


def test_each_denied_verb_that_the_config_needs_is_named(node, tmp_path, monkeypatch):
    monkeypatch.setattr(api, "_user", lambda exam: "system:serviceaccount:ops:agent")
    node.api.denied = {"watch resourceslices", "namespaces", "jobs"}
    outcome = Outcome(plain(node, node={"namespace_labels": ["team"]}), tmp_path)
    slices, namespaces = (one for one in outcome.findings if one["cause"])
    assert (outcome.status, outcome.causes) == (1, {"rbac_denied"})
    assert "may not watch resourceslices" in slices["detail"]
    assert "may not get namespaces" in namespaces["detail"]
    assert "--serviceaccount=ops:agent" in namespaces["remedy"]["commands"][1]


def test_a_refused_token_is_told_from_a_server_that_is_down(node, tmp_path):
    token, node.api.token = node.api.token, "another"
    outcome = Outcome(plain(node), tmp_path)
    assert outcome.causes == {"api_credentials"}
    assert token not in outcome.text
    node.api.stop()
    assert Outcome(plain(node), tmp_path).causes == {"api_unreachable"}


def test_a_wrong_node_name_is_noticed(node, tmp_path):
    assert Outcome(plain(node, node={"name": "other"}), tmp_path).causes == {"wrong_node_name"}


@pytest.mark.parametrize(
    ("path", "emptied", "status", "causes"),
    [
        ("var/log/containers", False, 0, {"no_log_links"}),
        ("var/log/containers", True, 0, {"no_log_links"}),
        ("sys/fs/cgroup", True, 0, {"no_cgroups"}),
        ("proc", True, 0, {"no_proc"}),
        ("sys/devices", True, 1, {"no_sysfs"}),
        ("var/run/cdi", False, 1, {"no_cdi"}),
        ("var/run/cdi", True, 0, {"cpus_not_found"}),
    ],
)
def test_each_missing_mount_is_named(node, tmp_path, path, emptied, status, causes):
    shutil.rmtree(node.host_root / path)
    if emptied:
        (node.host_root / path).mkdir()
    outcome = Outcome(plain(node, **NO_API), tmp_path)
    assert (outcome.status, outcome.causes) == (status, causes)


HOSTILE = {"namespace": "a", "name": "b", "containers": [{"resources": {"nvidia.com/gpu": ["x\x1b[2J\nok"]}}]}


@pytest.mark.parametrize("story", [{"pods": [HOSTILE]}])
def test_an_unresolved_allocation_is_a_warning_that_cannot_steer_the_terminal(node, tmp_path, story):
    result = invoke(plain(node, ["nvml"], **NO_API), tmp_path)
    assert result.exit_code == 0
    assert (
        r"WARN  allocations: the device's id is not understood, for a/b/ctr (x\x1b[2J\nok)" in result.output
    )
    assert "run:   otel-dra explain pod a/b\n" in result.output
    assert result.output.endswith("node-a: 0 failures, 1 warning\n")


def test_each_dead_relay_gets_its_own_key(node, tmp_path):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{closed.getsockname()[1]}/metrics?key=hunter2"
        receivers = {"cpuset": {"driver_metrics_url": url}, "prometheus_simple/a.b": {"endpoint": url}}
        outcome = Outcome(merged(plain(node, list(receivers), **NO_API), {"receivers": receivers}), tmp_path)
    assert [one["remedy"]["chart_values"] for one in outcome.findings if one["cause"]] == [
        ["config.receivers.cpuset.driver_metrics_url=URL"],
        [r"config.receivers.prometheus_simple/a\.b.endpoint=URL"],
    ]
    assert "hunter2" not in outcome.text


def test_each_fault_of_storage_is_told_apart(node, tmp_path, monkeypatch):
    directory = tmp_path / "storage"

    def causes():
        config = plain(node, service={"storage": {"directory": str(directory)}}, **NO_API)
        return Outcome(config, tmp_path).causes

    directory.touch()
    assert causes() == {"storage_unwritable"}
    directory.unlink()
    directory.mkdir()
    lock = os.open(directory, os.O_RDONLY)
    fcntl.flock(lock, fcntl.LOCK_EX)
    assert causes() == {"storage_locked"}
    os.close(lock)
    database = sqlite3.connect(directory / "otel-dra.db")
    database.executescript(f"{storage_format.SCHEMA} PRAGMA user_version = 99")
    database.close()
    assert causes() == {"storage_too_new"}
    monkeypatch.setattr("otel_dra.cli.doctor.agent.MIN_FREE_BYTES", 2**70)
    assert causes() == {"storage_full"}


def test_another_programs_port_and_a_missing_web_config_fail(node, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        page = {"endpoint": f"127.0.0.1:{taken.getsockname()[1]}", "web_config_file": str(tmp_path / "none")}
        outcome = Outcome(config_for(node, {"prometheus": page}, ["agent"], **NO_API), tmp_path)
    assert (outcome.status, outcome.causes) == (1, {"cannot_listen", "bad_web_config"})


def test_a_check_that_hangs_or_crashes_costs_only_its_own_result(node, tmp_path, monkeypatch):
    done = threading.Event()

    def crash(exam):
        raise ValueError("hunter2")

    rows = (checks.Check("a", lambda exam: done.wait(60) and []), checks.Check("b", crash), checks.CHECKS[-1])
    monkeypatch.setattr(checks, "CHECKS", rows)
    monkeypatch.setattr(checks, "MARGIN", -1)
    outcome = Outcome(plain(node), tmp_path, "--timeout=1")
    done.set()
    assert [one["cause"] for one in outcome.findings] == ["timed_out", "check_crashed", None]
    assert "hunter2" not in outcome.text
