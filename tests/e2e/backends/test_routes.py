"""The Collector's overlays in the real Collector, and the pipelines whose backend can run here."""

import json
import os
import subprocess
import time

import pytest
import yaml
from msgspec.structs import replace

from otel_dra.simulator import stories
from otel_dra.simulator.scenario import gpu_uuid
from tests.e2e.harness import tools
from tests.e2e.harness.collector import CONFIG, Collector
from tests.e2e.harness.host import LOCAL
from tests.support import datadog
from tests.support.agent import merged
from tests.support.delivery import ScriptedSink
from tests.support.pipelines import INTERVAL, pipeline, stepped_agent
from tests.support.ports import free_port
from tests.support.waiting import wait_for

DIRECTORY = tools.REPOSITORY / "deploy/collector"
OVERLAYS = {file.stem: file for file in sorted(DIRECTORY.glob("*.yaml")) if file.stem != "manifest"}
NOT_BUILT = {"datadog": "datadog"}
"""The exporter of an overlay that manifest.yaml does not build."""


@pytest.fixture(autouse=True)
def _credentials(monkeypatch):
    monkeypatch.setenv("DD_API_KEY", datadog.API_KEY)
    monkeypatch.setenv("GRAFANA_CLOUD_ENDPOINT", "http://127.0.0.1:4318/otlp")
    monkeypatch.setenv("GRAFANA_CLOUD_CREDENTIALS", "MTIzOnRva2Vu")
    monkeypatch.setenv("MIMIR_TENANT", "gpus")


def validate(tmp_path, *overlays):
    command = [tools.COLLECTOR, "validate", *(f"--config={config}" for config in (CONFIG, *overlays))]
    environment = os.environ | {"COLLECTOR_STORAGE_DIRECTORY": str(tmp_path)}
    return subprocess.run(command, capture_output=True, text=True, env=environment, timeout=100)


def demo_node(cycles):
    return replace(stories.busy_node(duration=60), epoch=time.time() - cycles * INTERVAL)


@pytest.mark.parametrize("name", [None, *sorted(OVERLAYS.keys() - NOT_BUILT.keys())])
def test_the_collector_accepts_the_config(name, tmp_path):
    result = validate(tmp_path, *([OVERLAYS[name]] if name else []))
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize("name", NOT_BUILT)
def test_an_overlay_lacks_only_the_exporter_that_is_not_built(name, tmp_path):
    assert f'unknown type: "{NOT_BUILT[name]}"' in validate(tmp_path, OVERLAYS[name]).stderr
    overlay = yaml.safe_load(OVERLAYS[name].read_text())
    overlay["exporters"][NOT_BUILT[name]] = None
    result = validate(tmp_path, "yaml:" + json.dumps(overlay).replace(f'"{NOT_BUILT[name]}"', '"debug"'))
    assert result.returncode == 0, result.stderr


def through_collector(overlay, backend, directory, **settings):
    """Sends a cycle through the Collector with this overlay, whose two exporters are pointed at `backend`."""
    here = {"endpoint": backend.http_endpoint}
    loopback = "yaml:" + json.dumps({"exporters": {"otlp_http/metrics": here, "otlp_http/events": here}})
    with Collector(LOCAL, directory, overlays=[OVERLAYS[overlay], loopback]) as collector:
        exporter = {"endpoint": f"http://{collector.grpc_endpoint}", **settings}
        config = merged(pipeline("default"), {"exporters": {"otlp_grpc": exporter}})
        config["exporters"]["prometheus"]["endpoint"] = f"127.0.0.1:{free_port()}"
        with stepped_agent(demo_node(0), config):
            pass
        wait_for(lambda: backend.points("hw.power"), "the points")
        wait_for(lambda: backend.events() or "holds GPU-" in collector.log(), "the events")


@pytest.mark.parametrize(
    ("overlay", "headers", "signals"),
    [
        ("prometheus", {}, {"metrics"}),
        ("mimir", {"x-scope-orgid": "gpus"}, {"metrics", "logs"}),
        ("grafana-cloud", {"authorization": "Basic MTIzOnRva2Vu"}, {"metrics", "logs"}),
    ],
)
def test_an_overlay_forwards_with_its_credentials(overlay, headers, signals, tmp_path):
    with ScriptedSink() as backend:
        through_collector(overlay, backend, tmp_path)
    assert {call.signal for call in backend.calls} == signals
    assert all(headers.items() <= call.headers.items() for call in backend.calls)


def test_the_agentless_overlay_keeps_to_the_intakes_rules(tmp_path):
    settings = {"layout": "resource", "temporality": "delta", "max_request_bytes": "500kB"}
    with datadog.DatadogIntake() as intake:
        through_collector("datadog-agentless", intake, tmp_path, **settings)
    assert not intake.refusals
    assert "pod1" in {datadog.tags(point).get("pod_name") for point in intake.points("hw.power")}


def test_the_prometheus_pipeline_reaches_prometheus(prometheus, monkeypatch):
    monkeypatch.setenv("PROMETHEUS_ENDPOINT", prometheus.otlp_endpoint)
    with stepped_agent(demo_node(1), pipeline("prometheus-otlp")) as step:
        step(1)
    (power,) = prometheus.query('hw_power_watts{k8s_pod_name="pod1"}')
    assert {"dra_claim_name": "pod1-gpu", "k8s_pod_label_team": "platform"}.items() <= power.labels.items()


def test_datadogs_scraper_reads_the_scrape_pipeline():
    address = f"127.0.0.1:{free_port()}"
    preset = tools.REPOSITORY / "deploy/helm/otel-dra/presets/datadog-autodiscovery.yaml"
    (instance,) = yaml.safe_load(preset.read_text())["datadogAnnotations"]["checks"]["openmetrics"][
        "instances"
    ]
    instance["openmetrics_endpoint"] = f"http://{address}/metrics"
    config = merged(pipeline("datadog-scrape"), {"exporters": {"prometheus": {"endpoint": address}}})
    with stepped_agent(demo_node(0), config):
        check = tools.REPOSITORY / "tests/e2e/harness/datadog_check.py"
        metrics = json.loads(tools.run(tools.DATADOG_PYTHON, check, input=json.dumps(instance)))
    power = [set(tags) for name, _, tags in metrics if name == "otel_dra.hw_power_watts"]
    (held,) = (tags for tags in power if f"hw_id:{gpu_uuid(0)}" in tags)
    assert held >= {"pod_name:pod1", "kube_namespace:gpu-test1", "dra_claim_name:pod1-gpu"}
    assert "k8s_pod_label_team:platform" in held
