"""The image and the chart on a real node, with default security settings, from a claim to each backend."""

import json
import re

import pytest

from otel_dra.simulator.scenario import gpu_uuid
from tests.e2e.harness import tools
from tests.e2e.harness.chart import NAMESPACE, Release, example, one, render
from tests.e2e.harness.collector import Collector
from tests.e2e.harness.prometheus import Prometheus
from tests.support.waiting import wait_for


@pytest.fixture(scope="module")
def backends(node, tmp_path_factory):
    with (
        Prometheus(node, tmp_path_factory.mktemp("prometheus")) as prometheus,
        Collector(node, tmp_path_factory.mktemp("collector"), prometheus) as collector,
    ):
        yield collector, prometheus


@pytest.fixture(scope="module")
def release(node, image, backends, tmp_path_factory):
    collector, _ = backends
    config = {
        "node": {"pod_labels": ["team"]},
        # The node has a pid namespace of its own, which the agent would not take for a host's.
        "receivers": {"nvml": {"host_pids": True}},
        "exporters": {"otlp_grpc": {"endpoint": f"http://{collector.grpc_endpoint}"}},
    }
    with Release(node, image, tmp_path_factory.mktemp("release")) as release:
        release.install({"config": config}, "datadog-autodiscovery", "dcgm")
        yield release


@pytest.fixture(scope="module")
def holder(node, release):
    """The attributes that the example pod's GPU should have, once the agent's page shows them."""
    node.apply(*example("gpu-claim"))
    pod = node.wait_for_pod("gpu-test1", "pod1")
    (claim,) = node.claims_of("gpu-test1", "pod1")
    device = claim["status"]["allocation"]["devices"]["results"][0]["device"]
    page = f"http://{release.metrics_address()}/metrics"
    wait_for(
        lambda: re.search('(?m)^hw_power_watts.*team="research"', node.http_get(page)), "the label", every=0.2
    )
    return {
        "hw.id": gpu_uuid(int(device.removeprefix("gpu-"))),
        "k8s.node.name": "node-a",
        "k8s.namespace.name": "gpu-test1",
        "k8s.pod.name": "pod1",
        "k8s.pod.uid": pod["metadata"]["uid"],
        "k8s.pod.label.team": "research",
        "k8s.container.name": "ctr",
        "dra.claim.name": claim["metadata"]["name"],
        "dra.driver.name": "gpu.nvidia.com",
        "dra.pool.name": "node-a",
        "dra.device.name": device,
    }


def matchers(attributes):
    return ",".join(f'{key.replace(".", "_")}="{value}"' for key, value in attributes.items())


def test_the_pod_delivers_attributed_series_to_the_collector_and_prometheus(backends, holder):
    collector, prometheus = backends
    (point,) = wait_for(lambda: collector.tap.live("hw.power", holder), "the point")
    assert "k8s.pod.name" not in point.resource
    wait_for(lambda: collector.tap.events("dra.allocation.start", {"k8s.pod.name": "pod1"}), "the event")
    wait_for(lambda: prometheus.query(f"hw_power_watts{{{matchers(holder)}}}"), "the series", every=0.2)


def test_every_source_is_up_with_the_charts_mounts_and_role(backends, holder):
    collector, _ = backends

    def all_up():
        sources = {
            point.attributes["source"]: point.value for point in collector.tap.live("otel_dra.source.up")
        }
        assert {"nvml", "podresources", "api_server", "cpuset"} <= sources.keys()
        assert set(sources.values()) == {1}, sources
        return True

    wait_for(all_up, "every source")


def test_the_agent_runs_with_no_privilege(node, release):
    pod = release.agent()
    assert pod["spec"]["serviceAccountName"] == "otel-dra"
    for pid in node.pids_in(NAMESPACE, pod["metadata"]["name"], "otel-dra"):
        status = dict(
            line.split(":\t", 1) for line in node.path(f"/proc/{pid}/status").read_text().splitlines()
        )
        assert (int(status["CapBnd"], 16), status["NoNewPrivs"], status["Seccomp"]) == (0, "1", "2")
        assert "0" not in status["Gid"].split()
    mounts = [line.split() for line in release.exec("cat", "/proc/self/mounts").splitlines()]
    writable = {fields[1] for fields in mounts if fields[3].startswith("rw")}
    assert "/var/lib/otel-dra" in writable
    assert not writable & {"/", "/var/lib/kubelet/pod-resources", "/host/proc", "/host/var/run/cdi"}
    assert release.exec("find", "/host/proc/sys/fs", "/host/proc/fs", "-mindepth", "1") == ""


def test_top_and_doctor_work_through_kubectl_exec(release, holder):
    assert "pod1" in release.exec("otel-dra", "top")
    release.exec("otel-dra", "doctor")
    assert release.agent()["status"]["containerStatuses"][0]["restartCount"] == 0


def scrape_as_the_operator_would(prometheus, release, endpoint):
    """The operator labels a target with its pod, then applies the endpoint's relabelings."""
    name = release.agent()["metadata"]["name"]
    labels = {
        "pod": name,
        "namespace": NAMESPACE,
        "container": "otel-dra",
        "__meta_kubernetes_pod_node_name": "node-a",
    }
    relabelings = [
        {re.sub("([A-Z])", r"_\1", key).lower(): value for key, value in step.items()}
        for step in endpoint["relabelings"]
    ]
    prometheus.scrape(
        None,
        static_configs=[{"targets": [release.metrics_address()], "labels": labels}],
        honor_labels=endpoint["honorLabels"],
        relabel_configs=relabelings,
    )


def test_the_workloads_labels_survive_the_monitors_scrape(node, release, holder, prometheus):
    (endpoint,) = one(render({"monitor": {"enabled": True}}), "PodMonitor")["spec"]["podMetricsEndpoints"]
    scrape_as_the_operator_would(prometheus, release, endpoint)
    as_pushed = f'hw_power_watts{{{matchers(holder)},job="otel-dra",instance="node-a"}}'
    wait_for(lambda: prometheus.query(as_pushed), "the series", every=0.2)
    pods = [sample.labels.get("pod", "") for sample in prometheus.query("DCGM_FI_DEV_GPU_TEMP")]
    assert sorted(pods) == [""] * 7 + ["pod1"]


def test_the_dcgm_preset_keeps_exported_pod_queries_working(node, release, holder, prometheus):
    (endpoint,) = one(render({"monitor": {"enabled": True}}, "dcgm"), "ServiceMonitor")["spec"]["endpoints"]
    scrape_as_the_operator_would(prometheus, release, endpoint)
    query = (
        'DCGM_FI_DEV_GPU_TEMP{exported_pod="pod1",exported_namespace="gpu-test1",exported_container="ctr"}'
    )
    (sample,) = wait_for(lambda: prometheus.query(query), "the series", every=0.2)
    assert sample.labels["UUID"] == holder["hw.id"]


def run_datadog_check(node, release, check, **defaults):
    """Does what autodiscovery does with the running pod's annotation, adding that pod's own tags."""
    pod = release.agent()
    annotation = pod["metadata"]["annotations"][
        f"ad.datadoghq.com/{pod['spec']['containers'][0]['name']}.checks"
    ]
    (instance,) = json.loads(annotation.replace("%%host%%", pod["status"]["podIP"]))[check]["instances"]
    tags = [
        f"pod_name:{pod['metadata']['name']}",
        f"kube_namespace:{NAMESPACE}",
        "kube_container_name:otel-dra",
    ]
    instance = defaults | instance | {"tags": [*tags, "kube_cluster_name:test"]}
    script = tools.REPOSITORY / "tests/e2e/harness/datadog_check.py"
    return json.loads(node.exec(tools.DATADOG_PYTHON, "-I", script, input=json.dumps(instance)))


def test_datadogs_scraper_yields_the_workloads_tags(node, release, holder):
    metrics = run_datadog_check(node, release, "openmetrics")
    power = [set(tags) for name, _, tags in metrics if name == "otel_dra.hw_power_watts"]
    (held,) = (tags for tags in power if f"hw_id:{holder['hw.id']}" in tags)
    assert held >= {
        "pod_name:pod1",
        "kube_namespace:gpu-test1",
        "kube_container_name:ctr",
        "kube_cluster_name:test",
    }
    assert held >= {f"dra_claim_name:{holder['dra.claim.name']}", "k8s_pod_label_team:research"}
    assert len(power) == 8
    assert not [tag for _, _, tags in metrics for tag in tags if "otel-dra" in tag]
    names = {name for name, _, _ in metrics}
    assert "otel_dra.dra_usage_gpu_time_seconds.count" in names
    assert not [name for name in names if "DCGM" in name]


def test_the_dcgm_annotation_yields_the_workloads_tags(node, release, holder):
    # Datadog's dcgm check is this scraper with defaults like these.
    defaults = {
        "namespace": "dcgm",
        "metrics": [{"DCGM_FI_DEV_GPU_TEMP": "temperature"}],
        "rename_labels": {
            "pod": "pod_name",
            "namespace": "kube_namespace",
            "container": "kube_container_name",
        },
    }
    metrics = run_datadog_check(node, release, "dcgm", **defaults)
    tags = [tag for _, _, tags in metrics for tag in tags if tag.startswith(("pod_name:", "kube_namespace:"))]
    assert len(metrics) == 8
    assert sorted(tags) == ["kube_namespace:gpu-test1", "pod_name:pod1"]
