"""A kubelet and an API server that say exactly what they are given, with no simulator in between."""

import contextlib
import json
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

import grpc
from google.protobuf.json_format import ParseDict

from otel_dra.node import podresources_pb2 as pb

DRA = "/apis/resource.k8s.io"


@contextlib.contextmanager
def kubelet(listed, allocatable=None):
    """Yields its socket. `listed` is the List reply's bytes, and `allocatable` the other reply as JSON."""
    offered = ParseDict(allocatable or {}, pb.AllocatableReply()).SerializeToString()
    methods = {
        "List": grpc.unary_unary_rpc_method_handler(lambda *_: listed),
        "GetAllocatableResources": grpc.unary_unary_rpc_method_handler(lambda *_: offered),
    }
    # pytest's directories can be too long for a socket's address.
    with tempfile.TemporaryDirectory() as directory, ThreadPoolExecutor(2) as threads:
        server = grpc.server(
            threads, [grpc.method_handlers_generic_handler("v1.PodResourcesLister", methods)]
        )
        server.add_insecure_port(f"unix:{directory}/kubelet.sock")
        server.start()
        try:
            yield f"{directory}/kubelet.sock"
        finally:
            server.stop(0).wait()


@contextlib.contextmanager
def api_server(directory, pods, claims, slices):
    """Yields a kubeconfig. Watches stay open and silent."""
    on_node = [pod for pod in pods if pod["spec"].get("nodeName")]
    pages = {
        DRA: {"versions": [{"groupVersion": "resource.k8s.io/v1", "version": "v1"}]},
        "/api/v1/pods": {"metadata": {"resourceVersion": "1"}, "items": on_node},
        f"{DRA}/v1/resourceslices": {"metadata": {"resourceVersion": "1"}, "items": slices},
    }
    for claim in claims:
        pages["{}/v1/namespaces/{namespace}/resourceclaims/{name}".format(DRA, **claim["metadata"])] = claim
    ended = threading.Event()

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        disable_nagle_algorithm = True

        def do_GET(self):
            url = urlsplit(self.path)
            page = pages.get(url.path.rstrip("/"))
            self.send_response(200 if page else 404)
            self.send_header("Content-Type", "application/json")
            if "watch" in parse_qs(url.query):
                self.send_header("Transfer-Encoding", "chunked")
                self.end_headers()
                self.close_connection = ended.wait()
            else:
                body = json.dumps(page or {"kind": "Status", "code": 404}).encode()
                self.send_header("Content-Length", str(len(body)))
                self.end_headers()
                self.wfile.write(body)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.005,)).start()
        kubeconfig = {
            "current-context": "given",
            "contexts": [{"name": "given", "context": {"cluster": "given"}}],
            "clusters": [{"name": "given", "cluster": {"server": f"http://127.0.0.1:{server.server_port}"}}],
        }
        file = Path(directory, "kubeconfig")
        file.write_text(json.dumps(kubeconfig))
        try:
            yield str(file)
        finally:
            ended.set()
            server.shutdown()
