import json
from typing import get_args

import msgspec
import pytest

from otel_dra.allocation.values import Status
from otel_dra.cli.explanation.findings import Explainer
from otel_dra.cli.explanation.verdicts import OF_STATUS
from otel_dra.service.inspection.topics import EVIDENCE
from otel_dra.simulator.scenario import gpu_uuid
from tests.support.agent import rig
from tests.support.inspection import SAMPLE, invoke, scenes


def pod(name, claim=None, **container):
    claims = [{"name": f"{name}-claim", **claim}] if claim else []
    containers = [{"claims": [one["name"] for one in claims], **container}]
    return {"namespace": "ns", "name": name, "claims": claims, "containers": containers}


STORY = {
    "gpus": [{"minor": minor} for minor in range(4)],
    "pods": [
        pod("holder", {"gpus": [{"gpu": 0}]}),
        pod("watcher", {"gpus": [{"gpu": 0}], "admin_access": True}),
        pod("waiting", {"gpus": [{"gpu": 1}], "prepared": False}),
        pod("squatter", processes=[{"gpu": 2, "load": {"level": 0.5}}]),
        pod("lost", resources={"nvidia.com/gpu": [gpu_uuid(9)]}),
        pod("odd", resources={"nvidia.com/gpu": ["0"]}),
        pod("nic", {"others": [{"driver": "nic.example.com", "name": "eth1"}]}),
        pod("pinned", {"cpus": "2-5"}, effective_cpus="2-6"),
        pod("plain"),
    ],
    "host_processes": [{"gpu": 2}],
    "dra": {"cpu_mode": "individual"},
}


def evidence_of(running):
    """As it comes through the socket."""
    return msgspec.json.decode(
        msgspec.json.encode(EVIDENCE.tell(scenes(running, 1)[-1])), type=EVIDENCE.answer
    )


@pytest.fixture(scope="module")
def explainer():
    with rig(STORY, api=True) as running:
        return Explainer(evidence_of(running))


def statuses(explanation):
    return [finding.status for finding in explanation.findings]


def test_every_status_but_holding_has_a_remedy():
    assert {status for status, verdict in OF_STATUS.items() if verdict.remedy} == set(get_args(Status)) - {
        "holds"
    }


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("holder", ["holds"]),
        ("watcher", ["admin_access"]),
        ("waiting", ["not_prepared"]),
        ("squatter", ["no_grant"]),
        ("lost", ["device_not_found"]),
        ("odd", ["unsupported_id"]),
        ("nic", ["holds"]),
        ("pinned", ["holds", "drift"]),
        ("plain", ["no_devices"]),
    ],
)
def test_each_kind_of_pod_is_told_apart(explainer, name, expected):
    explanation = explainer.pod(("ns", name))
    assert (explanation.found, statuses(explanation)) == (True, expected)


def test_a_device_shows_its_holders_watchers_and_users(explainer):
    assert statuses(explainer.device(gpu_uuid(0))) == ["holds", "admin_access"]
    # Two pods hold a GPU that was not found, so it is not certain that this one is free.
    unheld, *users = explainer.device("gpu-00000002").findings
    assert unheld.status == "holders_unknown"
    assert {(user.status, user.holder) for user in users} == {
        ("no_grant", ""),
        ("no_grant", "ns/squatter/ctr"),
    }


@pytest.mark.parametrize(
    ("kind", "name", "nearest"),
    [
        ("pod", ("ns", "holdr"), "ns/holder"),
        ("pod", ("default", "nic"), "ns/nic"),
        ("claim", ("ns", "pinned"), "ns/pinned-claim"),
        ("device", gpu_uuid(3)[:-1] + "5", gpu_uuid(3)),
    ],
)
def test_what_is_not_here_gets_the_nearest_name(explainer, kind, name, nearest):
    explanation = getattr(explainer, kind)(name)
    assert (explanation.found, statuses(explanation)) == (False, [f"{kind}_not_here"])
    assert explanation.findings[0].steps[-1] == f'did you mean "{nearest}"?'


def test_without_the_api_server_a_contest_and_a_silent_kubelet_are_named():
    with rig({**STORY, "pods": STORY["pods"][:2]}) as running:
        (finding,) = Explainer(evidence_of(running)).claim(("ns", "holder-claim")).findings
        assert (finding.status, finding.outcome) == ("claim_unverified", "failed")
        assert "claim ns/watcher-claim names the same device" in finding.steps
        assert "node.api_server.enabled" in finding.remedy

        running.node.kubelet.stop()
        silent = Explainer(evidence_of(running))
    assert statuses(silent.pod(("ns", "holder"))) == ["kubelet_silent", "claim_unverified"]
    assert statuses(silent.pod(("ns", "new"))) == statuses(silent.device("3")) == ["kubelet_silent"]
    assert "kubelet.sock" in silent.pod(("ns", "new")).findings[0].steps[0]


@pytest.mark.parametrize(("api", "first"), [(True, "holds"), (False, "no_devices")])
def test_a_kubelet_that_reports_no_dra_is_named_with_its_feature_gate(api, first):
    with rig({**STORY, "pods": []}, api=api) as running:
        running.node.kubelet.reports_dra = False
        running.node.update(
            msgspec.convert({**STORY, "pods": STORY["pods"][:1]}, type(running.node.scenario))
        )
        explanation = Explainer(evidence_of(running)).pod(("ns", "holder"))
    assert statuses(explanation) == [first, "no_dra_reported"]
    assert "KubeletPodResourcesDynamicResources" in explanation.findings[1].remedy


def test_the_steps_lead_from_podresources_to_the_uuid_and_to_the_cpus():
    result = invoke("explain", "pod", "speech/transcribe-7b5c6d4f98-m2vrd", "--replay", SAMPLE)
    assert result.exit_code == 0
    for words in (
        "1. podresources lists gpu-5-mig-3g40gb-9-4 of gpu.nvidia.com",
        "as a 3g.40gb instance of GPU 7",
        "assigns CPUs 40-43,104-107",
        "may run on 40-41: kube-system/log-shipper-x7k2p/ctr",
    ):
        assert words in result.stdout


def test_json_has_each_holder_of_a_shared_claim():
    told = json.loads(
        invoke("explain", "claim", "serving/chat-gpu", "--replay", SAMPLE, "--format=json").stdout
    )
    assert [(f["holder"][-9:], f["device"]) for f in told["findings"]] == [
        ("4xkzq/ctr", gpu_uuid(4)),
        ("t9wbn/ctr", gpu_uuid(4)),
    ]


def test_exit_statuses():
    assert invoke("explain", "device", "5", "--replay", SAMPLE).exit_code == 0
    assert invoke("explain", "pod", "a/b", "--replay", SAMPLE).exit_code == 1
    wrong = invoke("explain", "pod", "pod1")
    assert (wrong.exit_code, "NAMESPACE/NAME" in wrong.stderr) == (2, True)
