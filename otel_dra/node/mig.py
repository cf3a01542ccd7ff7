"""Which MIG instance a claim got, from files that need no privilege.

NVML tells an instance's placement only to a privileged caller. But the claim's CDI spec grants two
capability devices, and the driver lists the minor number of each instance's capabilities in /proc.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from pathlib import Path

import msgspec
import yaml
from msgspec import Struct

from otel_dra import yaml_tree
from otel_dra.model.telemetry import Telemetry

MAX_SPEC_BYTES = 2**20

_CAPABILITY = re.compile(r"/nvidia-caps/nvidia-cap([0-9]{1,9})$")
_MINOR = re.compile(r"DeviceFileMinor:\s*([0-9]{1,9})")
_BOARD = re.compile(r"gpu-([0-9]{1,9})-mig-[\w-]+")

Instance = tuple[int, int, int]


class _Node(Struct):
    path: str = ""


class _Edits(Struct, rename="camel"):
    device_nodes: list[_Node] = []


class _Device(Struct, rename="camel"):
    name: str = ""
    container_edits: _Edits = msgspec.field(default_factory=_Edits)


class _Spec(Struct):
    devices: list[_Device] = []


class MigReader:
    def __init__(self, host_root: Path, telemetry: Telemetry) -> None:
        self._host_root = host_root
        self._telemetry = telemetry
        self._found: dict[str, Instance] = {}
        self._refused: dict[Path, int] = {}

    def read(self, devices: Iterable[tuple[str, str]]) -> Mapping[str, Instance]:
        """Takes claim UIDs and device names. An answer holds for the claim's life, so it is read once."""
        found = {}
        refused, self._refused = self._refused, {}
        for uid, name in devices:
            if board := _BOARD.fullmatch(name):
                key = instance_key(uid, name)
                if instance := self._found.get(key) or self._look_up(uid, name, int(board[1]), refused):
                    found[key] = instance
        if found != self._found:
            self._found = found
        return self._found

    def _look_up(self, uid: str, name: str, minor: int, refused: Mapping[Path, int]) -> Instance | None:
        directory = self._host_root / "var/run/cdi"
        # Older drivers keep all devices in one base spec.
        for stem, device in ((f"claim_{uid}", f"{uid}-{name}"), ("device_base", name)):
            granted = self._capabilities(directory / f"k8s.gpu.nvidia.com-{stem}.yaml", device, refused)
            mig = self._host_root / f"proc/driver/nvidia/capabilities/gpu{minor}/mig"
            for access in mig.glob("gi[0-9]*/ci[0-9]*/access") if granted else ():
                try:
                    match = _MINOR.search(access.read_text())
                    if match and int(match[1]) in granted:
                        return minor, int(access.parts[-3][2:]), int(access.parts[-2][2:])
                except (OSError, ValueError):
                    continue
        return None

    def _capabilities(self, path: Path, device: str, refused: Mapping[Path, int]) -> set[int]:
        try:
            status = path.stat()
        except OSError:
            return set()
        if refused.get(path) != status.st_mtime_ns:
            try:
                if status.st_size > MAX_SPEC_BYTES or not path.is_file():
                    raise ValueError(f"it is not a file of at most {MAX_SPEC_BYTES >> 20} MiB")
                spec = msgspec.convert(yaml_tree.Loader(path.read_bytes(), aliases=False).document(), _Spec)
            except (OSError, ValueError, yaml.YAMLError) as error:
                self._telemetry.discard("cdi", "malformed")
                self._telemetry.warn(str(path), f"skipping the CDI spec {path}: {error}")
            else:
                nodes = [
                    node for d in spec.devices if d.name == device for node in d.container_edits.device_nodes
                ]
                return {int(match[1]) for node in nodes if (match := _CAPABILITY.search(node.path))}
        self._refused[path] = status.st_mtime_ns
        return set()


def instance_key(claim_uid: str, device: str) -> str:
    return f"{claim_uid}/{device}"
