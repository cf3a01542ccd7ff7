"""Single calls to the kubelet's sockets."""

from __future__ import annotations

from pathlib import Path

import grpc

# A shared subchannel would go on backing off from a kubelet that has since come back.
_OPTIONS = [("grpc.default_authority", "localhost"), ("grpc.use_local_subchannel_pool", 1)]


def call_once(socket: Path, method: str, request: bytes, timeout: float) -> bytes:
    """Raises `grpc.RpcError`."""
    with grpc.insecure_channel(f"unix:{socket}", _OPTIONS) as channel:
        call: grpc.UnaryUnaryMultiCallable[bytes, bytes] = channel.unary_unary(method)
        return call(request, timeout=timeout)
