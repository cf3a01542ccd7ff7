"""A real API server and its etcd on loopback, with no kubelet or controllers. It needs no root."""

import contextlib
import json
import secrets
import ssl

import urllib3

from tests.e2e.harness.host import LOCAL
from tests.e2e.harness.program import Program
from tests.e2e.harness.tools import CACHE, run

BINARIES = CACHE / "kubernetes/env/bin"
RBAC = "/apis/rbac.authorization.k8s.io/v1"
ACCOUNT = "/api/v1/namespaces/kube-system/serviceaccounts"


class Etcd(Program):
    def __init__(self, directory):
        super().__init__(LOCAL, directory)
        self.url = f"http://127.0.0.1:{LOCAL.free_port()}"

    def _command(self):
        return [
            BINARIES / "etcd",
            f"--data-dir={self.directory}/data",
            f"--listen-client-urls={self.url}",
            f"--advertise-client-urls={self.url}",
            f"--listen-peer-urls=http://127.0.0.1:{LOCAL.free_port()}",
        ]

    def _is_ready(self):
        return LOCAL.http_get(f"{self.url}/health")


class ApiServer(Program):
    def __init__(self, directory, etcd):
        super().__init__(LOCAL, directory)
        self.dra_versions = ["v1"]
        """Takes effect at the next start."""
        self.port = LOCAL.free_port()
        self.certificate = directory / "certs/apiserver.crt"
        self.etcd = etcd
        self._token = secrets.token_hex(16)
        (directory / "tokens.csv").write_text(f"{self._token},admin,1,system:masters\n")
        run("openssl", "genrsa", "-out", directory / "sa.key", "2048")

    def _command(self):
        versions = (f"resource.k8s.io/{v}={v in self.dra_versions}" for v in ("v1", "v1beta2", "v1beta1"))
        return [
            BINARIES / "kube-apiserver",
            f"--etcd-servers={self.etcd.url}",
            f"--cert-dir={self.directory}/certs",
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            f"--secure-port={self.port}",
            "--endpoint-reconciler-type=none",
            "--service-cluster-ip-range=10.96.0.0/24",
            f"--service-account-key-file={self.directory}/sa.key",
            f"--service-account-signing-key-file={self.directory}/sa.key",
            "--service-account-issuer=https://kubernetes.default.svc",
            f"--token-auth-file={self.directory}/tokens.csv",
            "--authorization-mode=RBAC",
            "--disable-admission-plugins=ServiceAccount",
            f"--runtime-config={','.join(versions).lower()}",
        ]

    def _is_ready(self):
        with contextlib.suppress(urllib3.exceptions.HTTPError, OSError):
            tls = ssl.create_default_context(cafile=self.certificate)
            self._connections = urllib3.HTTPSConnectionPool("127.0.0.1", self.port, ssl_context=tls)
            return self.request("GET", "/readyz")

    def request(self, method, path, body=None, *, may_fail=False):
        """The administrator's. Returns the reply's body."""
        kind = "application/merge-patch+json" if method == "PATCH" else "application/json"
        headers = {"Authorization": f"Bearer {self._token}", "Content-Type": kind}
        content = None if body is None else json.dumps(body)
        reply = self._connections.urlopen(method, path, content, headers, retries=False, timeout=60)
        assert may_fail or reply.status < 300, f"{method} {path}: {reply.status} {reply.data[:2000]}"
        return reply.data

    def create(self, path, name, *, status=None, metadata=(), **content):
        made = self.request("POST", path, {"metadata": {"name": name, **dict(metadata)}, **content})
        if status:
            made = self.request("PATCH", f"{path}/{name}/status", {"status": status})
        return json.loads(made)

    def grant(self, rules):
        """Makes these the agent's only rights."""
        metadata = {"name": "agent"}
        binding = {
            "metadata": metadata,
            "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", **metadata},
            "subjects": [{"kind": "ServiceAccount", "namespace": "kube-system", **metadata}],
        }
        self.request("PUT", f"{RBAC}/clusterroles/agent", {"metadata": metadata, "rules": list(rules)})
        self.request("PUT", f"{RBAC}/clusterrolebindings/agent", binding)

    def token(self):
        """A new one of the agent's."""
        self.request("POST", ACCOUNT, {"metadata": {"name": "agent"}}, may_fail=True)
        return json.loads(self.request("POST", f"{ACCOUNT}/agent/token", {"spec": {}}))["status"]["token"]

    def kubeconfig(self):
        cluster = {"server": f"https://127.0.0.1:{self.port}", "certificate-authority": str(self.certificate)}
        config = {
            "current-context": "test",
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "agent"}}],
            "clusters": [{"name": "test", "cluster": cluster}],
            "users": [{"name": "agent", "user": {"token": self.token()}}],
        }
        file = self.directory / "kubeconfig"
        file.write_text(json.dumps(config))
        return file

    def metric(self, name, **labels):
        """The sum of the server's own series that have these labels."""
        return sum(
            float(line.rpartition(" ")[2])
            for line in self.request("GET", "/metrics").decode().splitlines()
            if line.startswith((f"{name}{{", f"{name} "))
            and all(f'{k}="{v}"' in line for k, v in labels.items())
        )


@contextlib.contextmanager
def api_server(directory):
    with Etcd(directory / "etcd") as etcd, ApiServer(directory / "api", etcd) as server:
        yield server
