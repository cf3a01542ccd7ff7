"""`doctor` against a real API server, kubelet and Collector."""

import json
import subprocess

import pytest

from otel_dra.cli.doctor.causes import CAUSES
from tests.e2e.harness import chart, objects
from tests.e2e.harness.agent import simulated_gpus
from tests.e2e.harness.config import agent_config
from tests.e2e.harness.node import AGENT_RULES
from tests.e2e.harness.tools import OTEL_DRA
from tests.support.agent import usual_config
from tests.support.waiting import wait_for


def doctor(host, directory, config):
    """The exit status and the findings."""
    file = directory / "doctor.yaml"
    file.write_text(json.dumps(config))
    command = host.command(OTEL_DRA, "doctor", "--config", file, "--format=json", "--timeout=30")
    result = subprocess.run(command, capture_output=True, text=True, timeout=200)
    assert result.stdout, result.stderr
    return result.returncode, json.loads(result.stdout)["findings"]


def failures(findings):
    return [one for one in findings if one["status"] == "failure"]


def config_with(node, directory, kubeconfig, **changes):
    api = {"kubeconfig": str(kubeconfig), "cronjobs": changes.pop("cronjobs", False)}
    own = {"name": node.name, "api_server": api, **changes}
    return agent_config(simulated_gpus(directory), {"debug": None}, node=own)


def test_with_no_claim_the_version_is_the_kubelets_where_it_may_be_read(node, tmp_path):
    for kubeconfig, whose in ((node.kubeconfig, "the kubelet"), (node.kubeconfig_for(), "the API server")):
        status, findings = doctor(node, tmp_path, config_with(node, tmp_path, kubeconfig))
        (dra,) = (one for one in findings if one["check"] == "dra")
        assert (status, dra["status"]) == (0, "ok"), findings
        assert f"{whose} is 1.34" in dra["detail"]


def test_missing_rights_are_named_and_the_printed_commands_grant_them(node, tmp_path):
    node.apply(*objects.gpu_test1())
    node.wait_for_pod("gpu-test1", "pod1")
    rules = [{**AGENT_RULES[0], "verbs": ["list"]}, AGENT_RULES[1]]
    kubeconfig = node.kubeconfig_for("doctor", rules)
    config = config_with(node, tmp_path, kubeconfig, namespace_labels=["team"], cronjobs=True)

    status, findings = doctor(node, tmp_path, config)
    assert status == 1
    assert [(one["cause"], one["detail"].partition(",")[0]) for one in failures(findings)] == [
        ("rbac_denied", f"system:serviceaccount:kube-system:doctor may not {right}")
        for right in ("watch pods", "get resourceclaims", "get namespaces", "get jobs")
    ]

    for finding in failures(findings):
        for command in finding["remedy"]["commands"]:
            node.exec("bash", "-o", "pipefail", "-c", command)

    def mended():
        status, findings = doctor(node, tmp_path, config)
        assert (status, failures(findings)) == (0, [])
        return {one["check"]: one for one in findings}

    after = wait_for(mended, "the rights", every=0.5)
    assert after["dra"]["detail"] == "the kubelet reports 1 claim"
    assert after["api server"]["status"] == after["allocations"]["status"] == "ok"


@pytest.fixture
def examine(collector, tmp_path):
    def run(exporters):
        config = usual_config(exporters, ["agent"])
        config["node"] = {"podresources_socket": str(tmp_path / "none"), "host_root": str(tmp_path)}
        _, findings = doctor(collector.host, tmp_path, config)
        return [one for one in findings if one["check"].startswith("exporter")]

    return run


def test_a_real_collectors_ports_are_told_apart(collector, examine):
    grpc, http = collector.grpc_endpoint, collector.http_endpoint.removeprefix("http://")
    expected = {
        "otlp_grpc": (f"http://{grpc}", None),
        "otlp_http": (f"http://{http}", None),
        "otlp_grpc/port": (f"http://{http}", "wrong_protocol"),
        "otlp_http/port": (f"http://{grpc}", "wrong_protocol"),
        "otlp_grpc/tls": (f"https://{grpc}", "tls_not_served"),
        "otlp_http/tls": (f"https://{http}", "tls_not_served"),
        "otlp_http/path": (f"http://{http}/otlp", "wrong_path"),
    }
    findings = examine({name: {"endpoint": endpoint} for name, (endpoint, _) in expected.items()})
    assert {(one["check"], one["cause"]) for one in findings} == {
        (f"exporter {name}", cause) for name, (_, cause) in expected.items()
    }, findings


def test_helm_takes_the_printed_values_as_they_are_meant():
    exporter = r"config.exporters.otlp_http/a\.b"
    blanks = {"key": exporter, "header": "api-key", "id": r"otlp_http/a\.b", "other_signal": "metrics"}
    causes = ("unauthorized", "certificate_untrusted", "signal_not_served", "wrong_node_name", "no_answer")
    values = [value.format_map(blanks) for cause in causes for value in CAUSES[cause][1].chart_values]
    items = chart.render({"config": {"node": {"name": "typo"}}}, flags=[f"--set={value}" for value in values])
    config = chart.agent_config(items)
    assert config["exporters"]["otlp_http/a.b"] == {
        "headers": {"api-key": "${env:OTLP_CREDENTIAL}"},
        "tls": {"ca_file": "/etc/otlp-tls/ca.crt"},
        "timeout": "30s",
    }
    assert list(config["service"]["pipelines"]) == ["metrics"]
    assert config["node"]["name"] == "${env:NODE_NAME}"
    (container,) = chart.pod_template(items)["spec"]["containers"]
    assert {"name": "otlp-tls", "mountPath": "/etc/otlp-tls"} in container["volumeMounts"]
