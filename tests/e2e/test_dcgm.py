"""`otel-dra dcgm-exporter` on a real node, read by the real Prometheus and Collector."""

import bcrypt
import pytest
import trustme
import yaml

from tests.e2e.harness import objects, tools
from tests.e2e.harness.agent import Agent, simulated_gpus
from tests.support.prometheus import Target, rows
from tests.support.waiting import wait_for

# GPU 0 is half busy and GPU 1 idle. The queries have the forms that Grafana dashboard 12239 uses.
BUSY = {
    "gpus": [{"minor": 0}, {"minor": 1}],
    "host_processes": [{"gpu": 0, "load": {"level": 0.5}, "memory_mib": 4096}],
}
PANELS = {
    "DCGM_FI_DEV_GPU_TEMP{%s}": {"0": 52, "1": 32},
    "avg(DCGM_FI_DEV_GPU_TEMP{%s})": {None: 42},
    "DCGM_FI_DEV_POWER_USAGE{%s}": {"0": 367.5, "1": 70},
    "sum(DCGM_FI_DEV_POWER_USAGE{%s})": {None: 437.5},
    "DCGM_FI_DEV_SM_CLOCK{%s} * 1000000": {"0": 1.98e9, "1": 3.45e8},
    "DCGM_FI_DEV_GPU_UTIL{%s}": {"0": 50, "1": 0},
    "DCGM_FI_DEV_FB_USED{%s}": {"0": 4096, "1": 0},
    "DCGM_FI_PROF_PIPE_TENSOR_ACTIVE{%s}": {"0": 0.3, "1": 0},
}


class DcgmExporter(Agent):
    def __init__(self, host, directory, library, arguments=(), environment=None):
        self.address = f"{host.address}:{host.free_port()}"
        arguments = [
            "-a",
            self.address,
            "-c",
            "1000",
            "--set",
            f"receivers.nvml.library={library}",
            *arguments,
        ]
        super().__init__(host, directory, None, arguments, environment)

    def _command(self):
        return self.host.command(tools.OTEL_DRA, "dcgm-exporter", *self._arguments)

    def page(self):
        return self.host.http_get(f"http://{self.address}/metrics") or ""


def labels_of(prometheus, job, query='{__name__=~"DCGM_.+",job="%s"}'):
    series = (sample.labels.items() for sample in prometheus.query(query % job))
    return {frozenset(pair for pair in labels if pair[0] not in ("job", "instance")) for labels in series}


def test_a_claims_pod_is_on_the_page_with_the_dra_labels(node, tmp_path):
    node.apply(*objects.gpu_test1())
    node.wait_for_pod("gpu-test1", "pod1")
    (claim,) = node.get("/apis/resource.k8s.io/v1/namespaces/gpu-test1/resourceclaims")["items"]
    (result,) = claim["status"]["allocation"]["devices"]["results"]
    arguments = ["-k", "--set", f"node.api_server.kubeconfig={node.kubeconfig_for()}"]
    environment = {"KUBERNETES_ENABLE_DRA": "true"}
    with DcgmExporter(node, tmp_path / "agent", simulated_gpus(tmp_path), arguments, environment) as agent:
        page = wait_for(lambda: 'pod="pod1"' in (text := agent.page()) and text, "the pod")
    found = [row.labels for row in rows(page)["DCGM_FI_DEV_GPU_TEMP"]]
    (held,) = [labels for labels in found if "pod" in labels]
    assert len(found) == 8
    assert held["gpu"] == result["device"].removeprefix("gpu-")
    assert list(held.items())[7:] == [
        ("container", "ctr"),
        ("dra_claim_name", claim["metadata"]["name"]),
        ("dra_claim_namespace", "gpu-test1"),
        ("dra_device_name", result["device"]),
        ("dra_driver_name", "gpu.nvidia.com"),
        ("dra_pool_name", result["pool"]),
        ("namespace", "gpu-test1"),
        ("pod", "pod1"),
    ]


def test_the_dashboards_queries_give_the_same_values_by_scrape_and_by_push(
    host, collector, prometheus, tmp_path
):
    environment = {"OTEL_EXPORTER_OTLP_ENDPOINT": collector.http_endpoint, "NODE_NAME": "node-a"}
    environment["OTEL_EXPORTER_OTLP_PROTOCOL"] = "http/protobuf"
    with DcgmExporter(host, tmp_path / "agent", simulated_gpus(tmp_path, **BUSY), (), environment) as agent:
        prometheus.scrape(agent.address)

        def panels_are_right():
            instances = {sample.labels["instance"] for sample in prometheus.query("DCGM_FI_DEV_GPU_TEMP")}
            assert instances == {agent.address, "node-a"}
            for instance in instances:
                for panel, expected in PANELS.items():
                    samples = prometheus.query(panel % f'instance=~"{instance}", gpu=~"0|1"')
                    assert {s.labels.get("gpu"): s.value for s in samples} == pytest.approx(
                        expected, rel=1e-3
                    )
            assert labels_of(prometheus, "scrape") == labels_of(prometheus, "otel-dra")
            return True

        wait_for(panels_are_right, "every panel, both ways")


def test_a_relayed_page_reaches_prometheus_alike_by_scrape_and_by_push(host, collector, prometheus, tmp_path):
    page = r"""# TYPE relayed_notes_total counter
        relayed_notes_total{text="say \"hi\"\n\\"} 12
        # TYPE relayed_replays counter
        relayed_replays 3
        relayed_unknown NaN
        relayed_broken{ 1
        # TYPE relayed_wait histogram
        relayed_wait_bucket{le="0.5"} 1
        relayed_wait_bucket{le="+Inf"} 5
        relayed_wait_sum 8.5
        relayed_wait_count 5
        # TYPE relayed_pause summary
        relayed_pause{quantile="0.5"} 0.25
        relayed_pause_sum 3
        relayed_pause_count 200"""
    address = f"{host.address}:{host.free_port()}"
    pipeline = {"receivers": ["prometheus_simple"], "exporters": ["otlp_http", "prometheus"]}
    with Target(page) as target:
        config = {
            "receivers": {"prometheus_simple": {"endpoint": target.endpoint}},
            "exporters": {
                "otlp_http": {"endpoint": collector.http_endpoint},
                "prometheus": {"endpoint": address},
            },
            "service": {"interval": "1s", "pipelines": {"metrics": pipeline}},
        }
        with Agent(host, tmp_path / "agent", config):
            prometheus.scrape(address)

            def both_ways_agree():
                query = '{__name__=~"relayed_.+",job="%s"}'
                scraped, pushed = (labels_of(prometheus, job, query) for job in ("scrape", "otel-dra"))
                assert (len(scraped), scraped) == (10, pushed)
                for job in ("scrape", "otel-dra"):
                    values = sorted(str(sample.value) for sample in prometheus.query(query % job))
                    assert values == [
                        "0.25",
                        "1.0",
                        "12.0",
                        "200.0",
                        "3.0",
                        "3.0",
                        "5.0",
                        "5.0",
                        "8.5",
                        "nan",
                    ]
                return True

            wait_for(both_ways_agree, "the relayed series, both ways")


def test_prometheus_gets_through_the_web_config_only_with_certificate_and_password(
    host, prometheus, tmp_path
):
    authority = trustme.CA()
    ca, server, client = (str(tmp_path / f"{name}.pem") for name in ("ca", "server", "client"))
    authority.cert_pem.write_to_path(ca)
    authority.issue_cert(host.address).private_key_and_cert_chain_pem.write_to_path(server)
    authority.issue_cert("prometheus.test").private_key_and_cert_chain_pem.write_to_path(client)
    tls = {"cert_file": server, "key_file": server, "client_ca_file": ca}
    web = {
        "tls_server_config": {**tls, "client_auth_type": "RequireAndVerifyClientCert"},
        "basic_auth_users": {"me": bcrypt.hashpw(b"right", bcrypt.gensalt(4)).decode()},
    }
    (tmp_path / "web.yaml").write_text(yaml.safe_dump(web))
    mutual = {"ca_file": ca, "cert_file": client, "key_file": client}
    jobs = {"good": (mutual, "right"), "guess": (mutual, "wrong"), "stranger": ({"ca_file": ca}, "right")}
    arguments = ["--web-config-file", tmp_path / "web.yaml"]
    with DcgmExporter(host, tmp_path / "agent", simulated_gpus(tmp_path), arguments) as agent:
        for job, (tls_config, password) in jobs.items():
            login = {"username": "me", "password": password}
            prometheus.scrape(agent.address, job, scheme="https", tls_config=tls_config, basic_auth=login)
        expected = {"good": 1, "guess": 0, "stranger": 0}
        wait_for(lambda: {s.labels["job"]: s.value for s in prometheus.query("up")} == expected, "all three")
        found = wait_for(lambda: prometheus.query("DCGM_FI_DEV_GPU_TEMP"), "the GPUs")
    assert {sample.labels["job"] for sample in found} == {"good"}
