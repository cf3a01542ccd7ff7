"""The plugin's settings."""

from __future__ import annotations

import re
from dataclasses import dataclass
from pathlib import Path

from otel_dra.model.errors import ConfigError

MAX_SLOTS = 10_000
MIN_INTERVAL = 0.1

# It doubles as the CDI kind, so it must be valid as both.
_RESOURCE_NAME = re.compile(r"[a-z][a-z0-9.-]{0,61}[a-z0-9]/[A-Za-z][A-Za-z0-9_.-]{0,61}[A-Za-z0-9]")
_MAX_SOCKET_PATH = 107


@dataclass(frozen=True)
class PluginSettings:
    resource_name: str = "otel-dra/cpuset"
    slots: int = 512
    device_plugin_dir: Path = Path("/var/lib/kubelet/device-plugins")
    podresources_socket: Path = Path("/var/lib/kubelet/pod-resources/kubelet.sock")
    cdi_dir: Path = Path("/var/run/cdi")
    state_dir: Path = Path("/var/run/otel-dra/cpuset")
    host_state_dir: Path | None = None
    interval: float = 5.0

    def __post_init__(self) -> None:
        if not _RESOURCE_NAME.fullmatch(self.resource_name) or "kubernetes.io/" in self.resource_name:
            raise ConfigError(
                f"--resource-name: {self.resource_name[:80]!r} is not a resource name; "
                "write it as in example.com/cpuset, outside kubernetes.io"
            )
        if not 1 <= self.slots <= MAX_SLOTS:
            raise ConfigError(f"--slots: {self.slots} is not from 1 to {MAX_SLOTS}")
        if self.interval < MIN_INTERVAL:
            raise ConfigError("--interval: it must be 100ms or more")
        if not (self.host_state_dir or self.state_dir).is_absolute():
            raise ConfigError("--state-dir, or --host-state-dir where it is given, must be an absolute path")
        if len(bytes(self.socket)) > _MAX_SOCKET_PATH:
            raise ConfigError(f"{self.socket} is too long for a socket; shorten --resource-name")

    @property
    def stem(self) -> str:
        """The resource name as part of a file name."""
        return self.resource_name.replace("/", "_")

    @property
    def socket(self) -> Path:
        return self.device_plugin_dir.absolute() / f"{self.stem}.sock"
