import contextlib
import json
import math
import re
import time

import grpc
import pytest
from google.protobuf import json_format

from otel_dra.model.errors import SourceError
from otel_dra.node import podresources_pb2 as pb
from otel_dra.node.kubelet import SERVICE, Kubelet
from otel_dra.simulator.node import SimulatedNode
from otel_dra.simulator.scenario import (
    Claim,
    ClaimedGpu,
    Container,
    Cpus,
    DraDrivers,
    Gpu,
    MigInstance,
    Pod,
    Scenario,
)
from tests.support.sample_node import DATA, pod_with, sample_node


@pytest.fixture
def node():
    with SimulatedNode(sample_node(), stepped=True) as node:
        yield node


def raw_list(node):
    with grpc.insecure_channel(f"unix:{node.socket}", [("grpc.max_receive_message_length", -1)]) as channel:
        return channel.unary_unary(f"/{SERVICE}/List")(b"", timeout=60)


def read(node, patience=60):
    with contextlib.closing(Kubelet(str(node.socket))) as kubelet:
        return kubelet.read(time.monotonic() + patience)


def listed(node):
    return {pod.name: pod for pod in read(node).pods}


def test_the_list_equals_a_real_kubelets_but_for_uids_and_order(node):
    def comparable(pods):
        return sorted(
            re.sub(r"[0-9a-f]{8}-[0-9a-f-]{27}", "UID", json.dumps(p, sort_keys=True)) for p in pods
        )

    real = json.loads((DATA / "kubelet-1.34/podresources-list.json").read_text())["pod_resources"]
    reply = json_format.MessageToDict(
        pb.ListReply.FromString(raw_list(node)), preserving_proto_field_name=True
    )
    assert comparable(reply["pods"]) == comparable(real)


def test_allocatable_cpus_equal_a_real_kubelets():
    real = json.loads((DATA / "kubelet-1.34/podresources-allocatable.json").read_text())
    cpus = Cpus(cores_per_socket=2, threads_per_core=1, reserved="0", granted_by="static")
    with SimulatedNode(Scenario(cpus=cpus), stepped=True) as node:
        assert read(node).allocatable_cpus == set(map(int, real["cpu_ids"]))


def test_device_plugin_ids_and_pod_level_cpus_are_listed():
    container = Container(resources={"nvidia.com/gpu": ["b", "a"]}, cpus="2")
    pod = Pod(namespace="n", name="p", cpus="2-4", containers=[container])
    with SimulatedNode(
        Scenario(pods=[pod], allocatable={"nvidia.com/gpu": list("abc")}), stepped=True
    ) as node:
        answer = read(node)
    assert answer.allocatable == {"nvidia.com/gpu": ("a", "b", "c")}
    assert answer.pods[0].cpus == {2, 3, 4}
    assert answer.pods[0].containers[0].resources == {"nvidia.com/gpu": ("a", "b")}


def test_the_order_of_pods_varies(node):
    assert raw_list(node) != raw_list(node)


def test_an_old_kubelet_lists_finished_pods_and_no_claims(node):
    assert "finished" not in listed(node)
    node.kubelet.lists_finished, node.kubelet.reports_dra = True, False
    pods = listed(node)
    assert "finished" in pods
    assert not any(container.claims for pod in pods.values() for container in pod.containers)


def test_repeats_make_a_huge_reply_that_means_the_same():
    with SimulatedNode(Scenario(pods=sample_node().pods[:1]), stepped=True) as node:
        before = read(node)
        node.kubelet.repeats = 400
        assert len(raw_list(node)) > 4 * 2**20
        assert read(node) == before


def test_the_rate_limit_rejects_that_many_calls(node):
    node.kubelet.rejections = 2
    assert read(node).pods
    assert node.kubelet.calls["List"] == 3


@pytest.mark.parametrize(
    ("behaviour", "value", "complaint"),
    [
        ("rejections", math.inf, "rate limit|in time"),
        ("hangs", True, "in time"),
        ("nonsense", True, "not a podresources list"),
    ],
)
def test_a_misbehaviour_lasts_until_it_is_unset(node, behaviour, value, complaint):
    setattr(node.kubelet, behaviour, value)
    with pytest.raises(SourceError, match=complaint):
        read(node, patience=60 if behaviour == "nonsense" else 0.2)
    setattr(node.kubelet, behaviour, False)
    assert read(node).pods


def test_a_stopped_kubelet_has_no_socket_and_comes_back_current(node):
    node.kubelet.stop()
    assert not node.socket.exists()
    node.scenario.pods = node.scenario.pods[:1]
    node.update(node.scenario)
    node.kubelet.start()
    assert list(listed(node)) == ["pod1"]


@pytest.mark.parametrize(
    ("dra", "device", "cdi_name"),
    [
        (DraDrivers(), "gpu-2-mig-3g40gb-9-4", "k8s.gpu.nvidia.com/claim={uid}-gpu-2-mig-3g40gb-9-4"),
        (
            DraDrivers(mig_names="placement", cdi_names="device"),
            "gpu-2-mig-9-4-4",
            "k8s.gpu.nvidia.com/device=gpu-2-mig-9-4-4",
        ),
    ],
)
def test_mig_devices_are_named_as_the_chosen_release_does(dra, device, cdi_name):
    gpu = Gpu(minor=2, mig=[MigInstance(profile="3g.40gb", placement=4, gpu_instance=2)])
    pod = pod_with("p", Claim(name="c", gpus=[ClaimedGpu(gpu=2, gpu_instance=2)]))
    with SimulatedNode(Scenario(gpus=[gpu], pods=[pod], dra=dra), stepped=True) as node:
        (claim,) = listed(node)["p"].containers[0].claims
        assert [d.name for d in claim.devices] == [device]
        assert claim.cdi_names == (cdi_name.format(uid=node.claim_uid("team-a", "c")),)


@pytest.mark.parametrize(
    ("mode", "devices"),
    [
        ("numanode", ["cpudevnuma000", "cpudevnuma001"]),
        ("socket", ["cpudevsocket000", "cpudevsocket001"]),
        ("machine", ["cpudevmachine"]),
        ("individual", ["cpudev000", "cpudev001", "cpudev002"]),
    ],
)
def test_cpu_devices_are_named_as_the_chosen_mode_does(mode, devices):
    scenario = Scenario(
        cpus=Cpus(sockets=2, cores_per_socket=2, reserved="0,4"),
        dra=DraDrivers(cpu_mode=mode),
        pods=[pod_with("p", Claim(name="c", cpus="1,2,5"))],
    )
    with SimulatedNode(scenario, stepped=True) as node:
        assert [d.name for d in listed(node)["p"].containers[0].claims[0].devices] == devices
