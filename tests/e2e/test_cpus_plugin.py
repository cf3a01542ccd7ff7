"""`otel-dra cpuset-plugin` with the real kubelet and containerd."""

import pytest

from otel_dra.model.cpulist import format_cpu_list
from tests.e2e.harness import objects, tools
from tests.e2e.harness.program import Program
from tests.support.cpus import write_claim
from tests.support.waiting import wait_for

NAMESPACE = "cpuset-plugin"
RESOURCE = "otel-dra/cpuset"
FILE = "/etc/otel-dra/assigned.cpuset"
# It prints nothing if either is missing, so that an empty value cannot pass for one that is not there.
PRINT = f'set -eu; file=$(cat {FILE}); echo "file=[$file] variable=[$ASSIGNED_CPUSET]"; exec sleep 100000'
RESTRICTED = {
    "runAsNonRoot": True,
    "runAsUser": 65534,
    "allowPrivilegeEscalation": False,
    "capabilities": {"drop": ["ALL"]},
    "seccompProfile": {"type": "RuntimeDefault"},
}


class Plugin(Program):
    """With one slot, so that each pod reuses the last one's."""

    def _command(self):
        return self.host.command(tools.OTEL_DRA, "cpuset-plugin", "--slots=1", "--interval=500ms")

    def _is_ready(self):
        return self.host.get(f"/api/v1/nodes/{self.host.name}")["status"]["allocatable"].get(RESOURCE) == "1"

    @property
    def pid(self):
        return self.host.pid_of(self._process)

    def wait_for_registration(self, after):
        wait_for(lambda: self.registrations() > after, "the plugin to register", 120)

    def registrations(self):
        return self.log().count("offering 1 of")


@pytest.fixture(scope="module")
def running_plugin(cpu_node, tmp_path_factory):
    cpu_node.apply(
        objects.namespace(NAMESPACE, {"pod-security.kubernetes.io/enforce": "restricted"}),
        objects.claim_template(NAMESPACE, "one-cpu", objects.cpu_request(1)),
    )
    with Plugin(cpu_node, tmp_path_factory.mktemp("plugin")) as plugin:
        yield plugin


@pytest.fixture
def plugin(running_plugin):
    yield running_plugin
    running_plugin.host.kubectl("delete", "pods", "--all", "--namespace", NAMESPACE, "--grace-period=1")


def asking(name, claims=0):
    return objects.pod(
        NAMESPACE,
        name,
        claims={f"cpus-{number}": "one-cpu" for number in range(claims)},
        limits={RESOURCE: "1"},
        command=["sh", "-c", PRINT],
        securityContext=RESTRICTED,
    )


def first_words(node, pod):
    name = pod["metadata"]["name"]
    node.apply(pod)
    status = node.wait_for_pod(NAMESPACE, name)["status"]["containerStatuses"][0]
    assert status["restartCount"] == 0
    return wait_for(
        lambda: node.kubectl("logs", "--namespace", NAMESPACE, name).strip(), "its output", every=0.3
    )


def file_in(node, pod):
    return node.kubectl("exec", "--namespace", NAMESPACE, pod, "--", "cat", FILE)


def test_two_claims_give_their_union_and_the_slots_next_user_gets_an_empty_value(cpu_node, plugin):
    printed = first_words(cpu_node, asking("two-claims", claims=2))
    first, second = cpu_node.cpu_driver.granted.values()
    union = format_cpu_list(first + second)
    assert first != second and printed == f"file=[{union}] variable=[{union}]"
    cpu_node.delete_pod(NAMESPACE, "two-claims")

    # With a spec that no listed claim explains, the plugin must find out that this kubelet hides none.
    leaked = write_claim(cpu_node.path("/run/cdi"), "leaked", "0")
    try:
        assert first_words(cpu_node, asking("none")) == "file=[] variable=[]"
    finally:
        leaked.unlink()


def test_the_file_follows_changes_across_restarts_of_the_plugin_and_the_kubelet(cpu_node, plugin):
    first_words(cpu_node, asking("lasting", claims=1))
    ((uid, cpus),) = cpu_node.cpu_driver.granted.items()
    for restart in (lambda: (plugin.kill(), plugin.start()), lambda: cpu_node.restart("kubelet")):
        registrations = plugin.registrations()
        restart()
        plugin.wait_for_registration(after=registrations)
        assert wait_for(lambda: file_in(cpu_node, "lasting"), every=0.3) == format_cpu_list(cpus)
        cpus = [*cpus, max(cpus) + 2]
        write_claim(cpu_node.path("/run/cdi"), uid, changed := format_cpu_list(cpus))
        wait_for(lambda changed=changed: file_in(cpu_node, "lasting") == changed, "the new set", every=0.3)
    cpu_node.delete_pod(NAMESPACE, "lasting")
    assert first_words(cpu_node, asking("afterwards")) == "file=[] variable=[]"


def test_a_container_whose_set_is_unknown_does_not_start_and_is_told_why(cpu_node, plugin):
    pod = asking("init")
    (container,) = pod["spec"]["containers"]
    pod["spec"]["initContainers"] = [container | {"name": "setup"}]
    container["resources"] = {}
    cpu_node.apply(pod)

    def told():
        statuses = cpu_node.pod(NAMESPACE, "init")["status"].get("initContainerStatuses", ())
        return any("an init container cannot ask" in str(status["state"]) for status in statuses)

    wait_for(told, "the reason in the pod's status", 120, 0.3)


def test_a_guaranteed_container_is_told_its_static_cpus(node, tmp_path):
    pod = asking("guaranteed")
    pod["spec"]["containers"][0]["resources"]["limits"] |= {"cpu": "1", "memory": "64Mi"}
    node.apply(objects.namespace(NAMESPACE))
    with Plugin(node, tmp_path / "plugin"):
        printed = first_words(node, pod)
        cpu = int((node.cgroup(NAMESPACE, "guaranteed") / "cpuset.effective_cpus").read_text())
        assert printed == f"file=[{cpu}] variable=[{cpu}]"
