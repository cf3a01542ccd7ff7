"""The gRPC service that the kubelet calls."""

from __future__ import annotations

import logging
import re
import threading
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import grpc

from otel_dra.cpuset_plugin import deviceplugin_pb2 as pb
from otel_dra.cpuset_plugin.assignment import NotEstablished
from otel_dra.cpuset_plugin.cpusets import Cpusets
from otel_dra.cpuset_plugin.settings import PluginSettings
from otel_dra.model.errors import StartError

log = logging.getLogger("otel_dra")

SERVICE = "v1beta1.DevicePlugin"
OPTIONS = pb.Options(pre_start_required=True)
_THREADS = 16


class PluginServer:
    def __init__(self, settings: PluginSettings, cpusets: Cpusets) -> None:
        self._settings = settings
        self._cpusets = cpusets
        self._streams: set[threading.Event] = set()
        self._pool = ThreadPoolExecutor(_THREADS, "grpc")
        self._server: grpc.Server | None = None

    @property
    def watched(self) -> bool:
        """Whether a kubelet has ListAndWatch open."""
        return bool(self._streams)

    def restart(self) -> None:
        self.stop()
        unary, stream = grpc.unary_unary_rpc_method_handler, grpc.unary_stream_rpc_method_handler
        methods: dict[str, grpc.RpcMethodHandler[Any, bytes]] = {
            "GetDevicePluginOptions": unary(lambda *_: OPTIONS.SerializeToString()),
            "ListAndWatch": stream(self._list_and_watch),
            "Allocate": unary(self._allocate, pb.AllocateRequest.FromString),
            "PreStartContainer": unary(self._pre_start, pb.DeviceIds.FromString),
        }
        server = grpc.server(self._pool, [grpc.method_handlers_generic_handler(SERVICE, methods)])
        try:
            self._settings.socket.unlink(missing_ok=True)
            server.add_insecure_port(f"unix:{self._settings.socket}")
        except (OSError, RuntimeError):
            raise StartError(
                f"cannot listen on {self._settings.socket}; mount its directory writable and run as UID 0"
            ) from None
        server.start()
        self._server = server

    def stop(self) -> None:
        for ended in list(self._streams):
            ended.set()
        if self._server:
            self._server.stop(grace=1).wait()
        self._server = None

    def _list_and_watch(self, _: bytes, context: grpc.ServicerContext) -> Iterator[bytes]:
        ended = threading.Event()
        if not context.add_callback(ended.set):
            return
        self._streams.add(ended)
        try:
            slots = [pb.Device(id=f"slot-{n}", health="Healthy") for n in range(self._settings.slots)]
            yield pb.DeviceList(devices=slots).SerializeToString()
            ended.wait()
        finally:
            self._streams.discard(ended)

    def _allocate(self, request: pb.AllocateRequest, context: grpc.ServicerContext) -> bytes:
        reply = pb.AllocateReply()
        for container in request.containers:
            edits = reply.containers.add()
            for slot in _checked(container.ids, context):
                try:
                    edits.cdi_devices.add(name=self._cpusets.allocate(slot))
                except OSError as error:
                    context.abort(grpc.StatusCode.INTERNAL, f"cannot clear {slot} of its last user: {error}")
        return reply.SerializeToString()

    def _pre_start(self, request: pb.DeviceIds, context: grpc.ServicerContext) -> bytes:
        try:
            self._cpusets.prepare(_checked(request.ids, context))
        except NotEstablished as error:
            log.warning("%s", error)
            context.abort(grpc.StatusCode.FAILED_PRECONDITION, str(error))
        return b""


def _checked(slots: Iterable[str], context: grpc.ServicerContext) -> list[str]:
    """They become file names. One above `--slots` is sound: it was given out before that was lowered."""
    for slot in slots:
        if not re.fullmatch(r"slot-[0-9]{1,5}", slot):
            context.abort(grpc.StatusCode.INVALID_ARGUMENT, f"{slot[:40]!r} is not a slot of this plugin")
    return list(slots)
