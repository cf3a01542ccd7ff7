"""A real one-node Kubernetes cluster, run by the script tests/e2e/node."""

import contextlib
import ctypes
import functools
import json
import os
import shutil
import ssl
import subprocess
import tempfile
from pathlib import Path

import yaml

from tests.e2e.harness.host import Host
from tests.e2e.harness.tools import REPOSITORY, run
from tests.support.waiting import wait_for

SCRIPT = REPOSITORY / "tests/e2e/node"
SYSTEM_NAMESPACES = {"default", "kube-system", "kube-public", "kube-node-lease"}
PATIENCE = 180  # seconds; a loaded machine takes minutes over what a quiet one does in ten

AGENT_RULES = (
    {"apiGroups": [""], "resources": ["pods"], "verbs": ["list", "watch"]},
    {"apiGroups": ["resource.k8s.io"], "resources": ["resourceslices"], "verbs": ["list", "watch"]},
    {"apiGroups": ["resource.k8s.io"], "resources": ["resourceclaims"], "verbs": ["get"]},
)

_libc = ctypes.CDLL(None, use_errno=True)


def why_no_node():
    """Empty if this machine can host a node."""
    return subprocess.run([SCRIPT, "check"], capture_output=True, text=True).stderr.strip()


def _enter(namespace_file):
    if _libc.setns(namespace_file.fileno(), 0):
        raise OSError(ctypes.get_errno(), f"cannot enter {namespace_file.name}")


def _child_of(pid):
    return int(run("pgrep", "-P", pid))


class Node(Host):
    name = "node-a"
    address = "10.96.0.1"  # Pods reach servers here too.

    def __init__(self, cpu_manager_policy="static", feature_gates=""):
        self.cpu_manager_policy = cpu_manager_policy
        self._settings = {"CPU_MANAGER_POLICY": cpu_manager_policy, "FEATURE_GATES": feature_gates}

    def __enter__(self):
        # Short, because the path of a socket has to fit in 107 bytes.
        self.directory = Path(tempfile.mkdtemp(prefix="otel-dra-node-", dir="/var/tmp"))
        self._script = subprocess.Popen(
            [SCRIPT, "run", self.directory],
            stdin=subprocess.PIPE,  # Closed when the tests end, however they end, and that ends the node.
            env=os.environ | self._settings,
            start_new_session=True,
        )
        try:
            started = self.directory / "started"
            wait_for(lambda: started.exists() or self._script.poll() is not None, "the node", PATIENCE, 0.2)
            assert started.exists(), "the node's script failed"
            self._init = _child_of(int((self.directory / "pid").read_text()))
            self._wait_until_ready()
            self._wait_for_namespace("default")
        except BaseException:
            for log in self.directory.glob("*.log"):
                print(f"--- the end of {log.name}", *log.read_text().splitlines()[-15:], sep="\n")
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self._script.stdin.close()
        self._script.wait(PATIENCE)
        shutil.rmtree(self.directory)

    # Running things on it

    @contextlib.contextmanager
    def network(self):
        with open("/proc/thread-self/ns/net") as before, open(f"/proc/{self._init}/ns/net") as inside:
            _enter(inside)
            try:
                yield
            finally:
                _enter(before)

    def command(self, *words):
        return super().command(SCRIPT, "exec", self.directory, *words)

    def pid_of(self, process):
        # nsenter forks to enter a pid namespace, and passes no signal on.
        assert Path(f"/proc/{process.pid}/comm").read_text() == "nsenter\n"
        return _child_of(process.pid)

    def exec(self, *words, **options):
        return run(*self.command(*words), **options)

    def path(self, path):
        """A file of the node's, as the test can open it. Say /run, not the link /var/run."""
        return Path(f"/proc/{self._init}/root{path}")

    def log(self, component):
        return (self.directory / f"{component}.log").read_text()

    @contextlib.contextmanager
    def stopped(self, component):
        """Kills `kubelet`, `kube-apiserver` or another component, and starts it again after the block."""
        hold, pid_file = (self.directory / f"{component}.{suffix}" for suffix in ("hold", "pid"))
        pid = pid_file.read_text().strip()
        hold.touch()
        try:
            self.exec("kill", "-9", pid)
            wait_for(lambda: not self.path(f"/proc/{pid}").exists(), f"{component} to end")
            yield
        finally:
            hold.unlink()
            wait_for(lambda: pid_file.read_text().strip() not in ("", pid), f"{component} to start")
            self._wait_until_ready()

    def restart(self, component):
        with self.stopped(component):
            pass

    def _wait_until_ready(self):
        def ready():
            self.http_get("http://127.0.0.1:10248/healthz")  # The kubelet's.
            node = self.get(f"/api/v1/nodes/{self.name}")
            conditions = {c["type"]: c["status"] for c in node["status"]["conditions"]}
            return conditions["Ready"] == "True" and not node["spec"].get("taints")

        wait_for(ready, "the node to be Ready", PATIENCE, 0.3)

    # Its API

    @property
    def kubeconfig(self):
        """The administrator's."""
        return self.directory / "kubeconfig"

    @functools.cached_property
    def _credentials(self):
        token = (self.directory / "tokens.csv").read_text().partition(",")[0]
        tls = ssl.create_default_context(cafile=self.directory / "certs/apiserver.crt")
        return {"headers": {"Authorization": f"Bearer {token}"}, "tls": tls}

    def get(self, path, **query):
        """An API object or list, much faster than by kubectl."""
        return self.get_json(f"https://{self.address}{path}", **self._credentials, **query)

    def kubectl(self, *arguments, **options):
        return self.exec("kubectl", f"--cache-dir={self.directory}/kubectl", *arguments, **options)

    def apply(self, *objects):
        """Applies dicts, namespaces first."""
        namespaces = [item for item in objects if item["kind"] == "Namespace"]
        self._apply(namespaces)
        for item in namespaces:
            self._wait_for_namespace(item["metadata"]["name"])
        self._apply([item for item in objects if item not in namespaces])

    def _apply(self, items):
        if items:
            listing = json.dumps({"apiVersion": "v1", "kind": "List", "items": items})
            self.kubectl("apply", "--validate=strict", "-f", "-", input=listing)

    def _wait_for_namespace(self, name):
        # Pods are refused until a controller has made this account.
        wait_for(lambda: self.get(f"/api/v1/namespaces/{name}/serviceaccounts/default"), name, PATIENCE, 0.1)

    def create_pod(self, pod):
        """Like `apply`, for a test that makes many: it costs a small part of kubectl's CPU."""
        url = f"https://{self.address}/api/v1/namespaces/{pod['metadata']['namespace']}/pods"
        return self.post_json(url, pod, **self._credentials)

    def pod(self, namespace, name):
        return self.get(f"/api/v1/namespaces/{namespace}/pods/{name}")

    def wait_for_pod(self, namespace, name, phase="Running"):
        """Returns the pod."""

        def reached():
            pod = self.pod(namespace, name)
            assert pod["status"]["phase"] == phase, pod["status"]
            return pod

        return wait_for(reached, f"pod {namespace}/{name} to be {phase}", PATIENCE, 0.2)

    def delete_pod(self, namespace, name):
        """Returns once it is gone."""
        self.kubectl("delete", "pod", "--namespace", namespace, name, "--grace-period=1")

    def claims_of(self, namespace, pod):
        """The ResourceClaims that are reserved for a pod."""
        claims = self.get(f"/apis/resource.k8s.io/v1/namespaces/{namespace}/resourceclaims")["items"]
        return [c for c in claims if any(r["name"] == pod for r in c["status"].get("reservedFor", ()))]

    def cgroup(self, namespace, pod, container="ctr", controller="cpuset"):
        """A running container's cgroup directory."""
        status = self.pod(namespace, pod)["status"]
        statuses = status.get("initContainerStatuses", []) + status["containerStatuses"]
        (container_id,) = (s["containerID"].partition("://")[2] for s in statuses if s["name"] == container)
        (directory,) = self.path(f"/sys/fs/cgroup/{controller}/kubepods").glob(f"**/{container_id}")
        return directory

    def pids_in(self, namespace, pod, container="ctr"):
        """A container's processes, by the pids that they have on the node."""
        pids = (self.cgroup(namespace, pod, container) / "cgroup.procs").read_text().split()
        depth = len(_namespace_pids(self._init))
        return [_namespace_pids(pid)[depth - 1] for pid in pids]

    def kubeconfig_for(self, account="otel-dra", rules=AGENT_RULES):
        """A kubeconfig file for a service account with those rights alone."""
        rbac = {"apiVersion": "rbac.authorization.k8s.io/v1", "metadata": {"name": f"test-{account}"}}
        subject = {"name": account, "namespace": "kube-system"}
        self.apply(
            {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": subject},
            {**rbac, "kind": "ClusterRole", "rules": list(rules)},
            {
                **rbac,
                "kind": "ClusterRoleBinding",
                "roleRef": {
                    "apiGroup": "rbac.authorization.k8s.io",
                    "kind": "ClusterRole",
                    **rbac["metadata"],
                },
                "subjects": [{"kind": "ServiceAccount", **subject}],
            },
        )
        config = yaml.safe_load(self.kubeconfig.read_text())
        token = self.kubectl("create", "token", account, "--namespace=kube-system")
        config["users"][0]["user"]["token"] = token.strip()
        file = self.directory / f"{account}.kubeconfig"
        file.write_text(yaml.safe_dump(config))
        return file

    def clean(self):
        """Deletes the namespaces that tests made, and returns once their devices are free."""
        names = {item["metadata"]["name"] for item in self.get("/api/v1/namespaces")["items"]}
        if made := names - SYSTEM_NAMESPACES:
            self.kubectl("delete", "namespace", *made, "--wait=false")
            self.kubectl("delete", "pods", "--all", "--all-namespaces", "--grace-period=1", "--wait=false")
            self.kubectl("wait", "--for=delete", "namespace", *made, f"--timeout={PATIENCE}s")


def _namespace_pids(pid):
    (line,) = (line for line in Path(f"/proc/{pid}/status").read_text().splitlines() if "NSpid" in line)
    return [int(word) for word in line.split()[1:]]
