"""The plugin's main loop: stay registered with the kubelet, and follow changes."""

from __future__ import annotations

import contextlib
import logging
import time

import grpc

from otel_dra.cpuset_plugin import deviceplugin_pb2 as pb
from otel_dra.cpuset_plugin.client import call_once
from otel_dra.cpuset_plugin.cpusets import Cpusets
from otel_dra.cpuset_plugin.server import OPTIONS, PluginServer
from otel_dra.cpuset_plugin.settings import PluginSettings
from otel_dra.cpuset_plugin.slots import SlotFiles
from otel_dra.model.errors import StartError
from otel_dra.model.telemetry import Telemetry
from otel_dra.net.files import Stamp, stamp
from otel_dra.node.inotify import CREATED, REMOVED, Inotify

log = logging.getLogger("otel_dra")

REGISTER = "/v1beta1.Registration/Register"
REGISTER_TIMEOUT = 10.0
"""Seconds for the kubelet to answer, and again to open ListAndWatch, before the plugin registers anew."""
RETRY_AFTER = 1.0


class CpusetPlugin:
    def __init__(self, settings: PluginSettings) -> None:
        self._settings = settings
        self._kubelet_socket = settings.socket.with_name("kubelet.sock")
        self._telemetry = Telemetry()
        self._files = SlotFiles(settings)
        self._cpusets = Cpusets(settings, self._files, self._telemetry)
        self._server = PluginServer(settings, self._cpusets)
        self._inotify: Inotify | None = None
        self._stopping = False
        self._registered_with: Stamp | None = None
        self._registered_at = 0.0

    def run(self) -> None:
        """Serves until `stop`. The containers' files stay, for the next run to take over."""
        with contextlib.ExitStack() as stack:
            inotify = stack.enter_context(contextlib.closing(self._watch_sockets()))
            stack.callback(setattr, self, "_inotify", None)
            self._inotify = inotify
            self._files.open()
            for close in (self._files.close, self._cpusets.close, self._server.stop):
                stack.callback(close)
            self._server.restart()
            follow_at = 0.0
            while not self._stopping:
                inotify.drain()
                registered = self._stay_registered()
                if time.monotonic() >= follow_at:
                    self._cpusets.follow()
                    follow_at = time.monotonic() + self._settings.interval
                inotify.wait(
                    min(follow_at - time.monotonic(), REGISTER_TIMEOUT if registered else RETRY_AFTER)
                )

    def stop(self) -> None:
        self._stopping = True
        if inotify := self._inotify:
            inotify.wake()

    def _watch_sockets(self) -> Inotify:
        directory = self._settings.device_plugin_dir
        try:
            inotify = Inotify()
        except OSError as error:
            raise StartError(f"inotify: {error.strerror}; raise fs.inotify.max_user_instances") from None
        try:
            inotify.watch(directory, CREATED | REMOVED)
        except OSError as error:
            inotify.close()
            raise StartError(
                f"cannot watch {directory}: {error.strerror}; mount it or set --device-plugin-dir"
            ) from None
        return inotify

    def _stay_registered(self) -> bool:
        # A kubelet that starts removes every plugin's socket and makes a new one of its own.
        if not self._settings.socket.exists():
            self._server.restart()
            self._registered_with = None
        kubelet = stamp([str(self._kubelet_socket)])
        dropped = not self._server.watched and time.monotonic() > self._registered_at + REGISTER_TIMEOUT
        if kubelet != self._registered_with or dropped:
            problem = self._register()
            self._telemetry.source("registration", problem)
            self._registered_with, self._registered_at = None if problem else kubelet, time.monotonic()
        return self._registered_with is not None

    def _register(self) -> str | None:
        name = self._settings.resource_name
        request = pb.RegisterRequest(
            version="v1beta1", endpoint=self._settings.socket.name, resource_name=name, options=OPTIONS
        )
        try:
            call_once(self._kubelet_socket, REGISTER, request.SerializeToString(), REGISTER_TIMEOUT)
        except grpc.RpcError as error:
            return f"cannot register at {self._kubelet_socket} ({error.details()}); check the kubelet"
        log.info("offering %d of %s to the kubelet", self._settings.slots, name)
        return None
