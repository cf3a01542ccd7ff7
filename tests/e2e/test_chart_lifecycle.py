"""Installing, upgrading and uninstalling on a real node, and the presets that change what the pod may do."""

import re

import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.e2e.harness.chart import NAMESPACE, Release, example
from tests.support.waiting import wait_for

ADMIN_ACCESS = {"resource.kubernetes.io/admin-access": "true"}


@pytest.fixture(scope="module", autouse=True)
def _workload(node):
    node.apply(*example("gpu-claim"))
    node.wait_for_pod("gpu-test1", "pod1")


@pytest.fixture
def release(node, image, tmp_path):
    with Release(node, image, tmp_path, ADMIN_ACCESS) as release:
        yield release


def samples(release, name, **labels):
    """Waits for the agent's page to have such samples, and returns them."""
    url = f"http://{release.metrics_address()}/metrics"

    def found():
        families = text_string_to_metric_families(release.node.http_get(url))
        return [
            s for f in families for s in f.samples if s.name == name and labels.items() <= s.labels.items()
        ]

    return wait_for(found, f"{name} with {labels}", every=0.2)


def cluster_objects(node):
    """Everything in the release's namespace, and the roles and bindings outside it."""
    kinds = node.kubectl("api-resources", "--namespaced", "--verbs=list", "--output=name").split()
    kinds = [kind for kind in kinds if not kind.startswith("events")] + [
        "clusterroles",
        "clusterrolebindings",
    ]
    return set(node.kubectl("get", ",".join(kinds), f"--namespace={NAMESPACE}", "--output=name").split())


def test_an_upgrade_and_an_uninstall_leave_nothing_behind(node, release):
    def idle_seconds():
        labels = {"k8s_namespace_name": "gpu-test1", "dra_usage_state": "idle"}
        return sum(sample.value for sample in samples(release, "dra_usage_gpu_time_seconds_total", **labels))

    before, cdi_before = cluster_objects(node), set(node.path("/run/cdi").iterdir())
    options = {
        "service": {"enabled": True},
        "networkPolicy": {"enabled": True},
        "cpusetPlugin": {"enabled": True},
    }
    release.install({**options, "nodeGroups": {"old": {}}})
    wait_for(lambda: idle_seconds() > 8, "some idle time", every=0.5)
    seconds = idle_seconds()

    storage = {"storage": {"removeOnUninstall": True, "removalSeconds": 15}}
    release.install(storage)
    old = re.compile("-old|plugin|^service/|networkpolicy|endpoint")
    wait_for(
        lambda: not any(map(old.search, cluster_objects(node) - before)), "the old objects to go", every=0.5
    )
    wait_for(lambda: idle_seconds() >= seconds, "the totals to carry on", timeout=5)

    uid = release.agent()["metadata"]["uid"]
    release.install({**storage, "config": {"node": {"pod_labels": ["team"]}}})
    assert release.agent()["metadata"]["uid"] != uid
    samples(release, "hw_power_watts", k8s_pod_label_team="research")

    assert list(node.path("/var/lib/otel-dra").iterdir())
    release.uninstall()
    wait_for(lambda: cluster_objects(node) == before, "the cluster to be as it was", every=0.5)
    assert not list(node.path("/var/lib/otel-dra").iterdir())
    assert set(node.path("/run/cdi").iterdir()) == cdi_before


def test_the_holder_is_named_with_the_least_privilege(release):
    release.install({"hostPID": False, "cgroupV1": True, "storage": {"enabled": False}}, "no-api")
    (sample,) = samples(release, "hw_power_watts", k8s_pod_name="pod1", k8s_container_name="ctr")
    assert sample.labels["dra_claim_name"].startswith("pod1-gpu-")
    assert {s.labels["source"]: s.value for s in samples(release, "otel_dra_source_up") if not s.value} == {}
    mounts = [line.split() for line in release.exec("cat", "/proc/self/mounts").splitlines()]
    assert not [fields for fields in mounts if "serviceaccount" in fields[1]]
    assert {fields[3][:2] for fields in mounts if fields[1].startswith(("/host", "/var/lib"))} == {"ro"}


def test_the_admin_access_route_takes_no_gpu_from_workloads(node, release):
    release.install({"nodeSelector": {"nvidia.com/gpu.present": None}}, "nvml-admin-access")
    (claim,) = node.claims_of(NAMESPACE, release.agent()["metadata"]["name"])
    assert len(claim["status"]["allocation"]["devices"]["results"]) == 8
    node.apply(*example("shared-gpu"))
    samples(release, "hw_power_watts", dra_claim_name="shared-gpu", k8s_deployment_name="inference")
    holders = {sample.labels.get("k8s_namespace_name") for sample in samples(release, "hw_power_watts")}
    assert holders == {None, "gpu-test1", "gpu-shared"}


def test_the_plugins_daemon_set_tells_the_example_its_cpu(node, release):
    release.install({"cpusetPlugin": {"enabled": True}, "nvml": {"route": "none"}})
    node.apply(*example("cpu-claim"))
    node.wait_for_pod("cpu-test1", "pod1")
    (claim,) = node.claims_of("cpu-test1", "pod1")
    (cpu,) = node.cpu_driver.granted[claim["metadata"]["uid"]]
    assert wait_for(lambda: node.kubectl("logs", "--namespace=cpu-test1", "pod1")) == f"assigned: {cpu}\n"
    file = node.kubectl("exec", "--namespace=cpu-test1", "pod1", "--", "cat", "/etc/otel-dra/assigned.cpuset")
    assert file.strip() == str(cpu)
    (sample,) = samples(
        release, "dra_allocation_info", k8s_namespace_name="cpu-test1", dra_driver_name="dra.cpu"
    )
    assert sample.labels["dra_cpuset"] == str(cpu)
    node.delete_pod("cpu-test1", "pod1")


def test_the_agent_sees_the_plugins_process_and_cannot_reach_its_writable_mounts(node, release):
    release.install({"cpusetPlugin": {"enabled": True}, "nvml": {"route": "none"}})
    script = """
        for process in /proc/[0-9]*; do
          grep -qs 'resource-nam[e]=' $process/cmdline && { ls $process/root/var/run/cdi 2>&1; }
        done; true
    """
    assert "Permission denied" in release.exec("sh", "-c", script)
