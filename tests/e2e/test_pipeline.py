"""The main job: from a real kubelet, through a real Collector, to a real Prometheus."""

import time

import pytest

from otel_dra.simulator.scenario import gpu_uuid
from tests.e2e.harness import objects, tools
from tests.e2e.harness.agent import Agent, simulated_gpus
from tests.e2e.harness.config import agent_config
from tests.support.waiting import wait_for

INTERVAL = 2


def start(node, collector, tmp_path, route):
    library = simulated_gpus(tmp_path, gpus=[{"minor": minor} for minor in (3, 2, 1, 0, 7, 6, 5, 4)])
    if route == "stock":
        settings = {"receivers.nvml.library": library, "service.interval": f"{INTERVAL}s"}
        arguments = [f"--set={key}={value}" for key, value in settings.items()]
        environment = {"OTEL_EXPORTER_OTLP_ENDPOINT": f"http://{collector.grpc_endpoint}"}
        return Agent(
            node, tmp_path / "agent", tools.REPOSITORY / "pipelines/stock-otlp.yaml", arguments, environment
        )
    endpoint = f"http://{collector.grpc_endpoint}" if route == "otlp_grpc" else collector.http_endpoint
    config = agent_config(library, {route: {"endpoint": endpoint}}, service={"interval": f"{INTERVAL}s"})
    return Agent(node, tmp_path / "agent", config)


def last_cycle(collector):
    """The power readings of the newest cycle that has arrived whole, by UUID."""
    points = [point for point in collector.tap.points("hw.power") if point.value is not None]
    return {point.attributes["hw.id"]: point for point in points[-8:]}


def follow_pod(node, collector, pod, expected):
    """Applies the pod, waits for its GPU's points, deletes it, and waits for their end."""
    wait_for(lambda: len(last_cycle(collector)) == 8, "the first cycle")
    node.apply(*pod)
    uid = node.wait_for_pod("gpu-test1", "pod1")["metadata"]["uid"]
    running_since = time.time()
    holder = {"k8s.namespace.name": "gpu-test1", "k8s.pod.name": "pod1", "k8s.container.name": "ctr"}
    wanted = {**holder, "k8s.pod.uid": uid, "k8s.node.name": "node-a", **expected()}

    first = wait_for(lambda: collector.tap.points("hw.power", wanted), f"a point with {wanted}")[0]
    earlier = {
        point.time for point in collector.tap.points("hw.power") if running_since < point.time < first.time
    }
    assert len(earlier) < 2, "it must come within two intervals"
    others = [point.attributes for uuid, point in last_cycle(collector).items() if uuid != wanted["hw.id"]]
    assert len(others) == 7
    assert not [key for attributes in others for key in attributes if key.startswith(("dra.", "k8s.pod"))]
    assert not first.resource.keys() & holder.keys()
    wait_for(lambda: collector.tap.points("dra.allocation.info", wanted), "the allocation")

    node.delete_pod("gpu-test1", "pod1")

    def ended():
        named = max(point.time for point in collector.tap.points(None, holder) if point.value is not None)
        return last_cycle(collector)[wanted["hw.id"]].time > named

    wait_for(ended, "the pod's series to end", every=0.2)
    assert "k8s.pod.name" not in last_cycle(collector)[wanted["hw.id"]].attributes
    return holder


@pytest.mark.parametrize("route", ["otlp_grpc", "otlp_http", "stock"])
def test_a_pods_gpu_arrives_with_its_holder_and_claim_and_ends_with_it(
    node, device_plugin, collector, tmp_path, route
):
    def by_claim():
        (claim,) = node.claims_of("gpu-test1", "pod1")
        (result,) = claim["status"]["allocation"]["devices"]["results"]
        return {
            "hw.id": gpu_uuid(int(result["device"].removeprefix("gpu-"))),
            "dra.allocation.source": "dra",
            "dra.claim.name": claim["metadata"]["name"],
            "dra.claim.namespace": "gpu-test1",
            "dra.driver.name": "gpu.nvidia.com",
            "dra.pool.name": "node-a",
            "dra.device.name": result["device"],
        }

    def by_plugin():
        return {"hw.id": gpu_uuid(7), "dra.allocation.source": "device_plugin"}

    with start(node, collector, tmp_path, route) as agent:
        follow_pod(node, collector, objects.gpu_test1(), by_claim)
        holder = follow_pod(
            node, collector, [objects.pod("gpu-test1", "pod1", limits={"nvidia.com/gpu": 1})], by_plugin
        )
        if route != "stock":  # The SDK has no staleness mark.
            wait_for(lambda: not collector.tap.live(None, holder), "a staleness mark for each series")
        assert agent.stop() == 0


def test_prometheus_has_the_same_series_by_scrape_as_through_the_collector(
    node, collector, prometheus, tmp_path
):
    labels = {"app.kubernetes.io/name": "trainer", "team": "red"}
    node.apply(
        *objects.gpu_test1()[:2],
        objects.pod("gpu-test1", "pod1", claims={"gpu": "single-gpu"}, labels=labels),
    )
    node.apply(objects.pod("gpu-test1", "pinned", limits={"cpu": "1", "memory": "32Mi"}))
    for name in ("pod1", "pinned"):
        node.wait_for_pod("gpu-test1", name)
    mig = [{"profile": "3g.40gb", "placement": 0, "gpu_instance": 1}]
    gpus = [
        *({"minor": minor} for minor in range(8)),
        {"minor": 8, "mig": mig, "xids": [{"at": 8, "code": 79}]},
    ]
    target = f"127.0.0.1:{node.free_port()}"
    config = agent_config(
        simulated_gpus(tmp_path, gpus=gpus),
        {"otlp_http": {"endpoint": collector.http_endpoint}, "prometheus": {"endpoint": target}},
        node={
            "api_server": {"kubeconfig": str(node.kubeconfig_for()), "start_jitter": "0s"},
            "pod_labels": list(labels),
        },
    )

    def series(job):
        # A bucket's bound may be written 64 or 64.0, and Prometheus 3 changes it when it scrapes.
        samples = prometheus.query(f'{{job="{job}", __name__!~"up|scrape_.*|target_info"}}')
        return {
            frozenset(
                (key, float(value) if key == "le" else value)
                for key, value in sample.labels.items()
                if key not in ("job", "instance")
            )
            for sample in samples
        }

    def same():
        assert series("scrape") == series("otel-dra")
        return prometheus.query(
            'dra_allocation_gpu_utilization_ratio{k8s_pod_label_app_kubernetes_io_name="trainer"}'
        )

    with Agent(node, tmp_path / "agent", config):
        prometheus.scrape(target)
        wait_for(same, "the same series by both routes", every=0.5)
        assert len({dict(labels)["__name__"] for labels in series("scrape")}) > 50
        page = node.http_get(f"http://{target}/metrics")
        tools.run(tools.PROMTOOL, "check", "metrics", input=page)
