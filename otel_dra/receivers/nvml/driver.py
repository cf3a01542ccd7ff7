"""What can be known of the driver without calling it: where its library is, and whether that has changed."""

from __future__ import annotations

import os
import platform
from pathlib import Path

from otel_dra.model.errors import Problem
from otel_dra.receivers.nvml import wire

# A host install, the GPU Operator, GKE (on the host, and as pods mount it) and Talos.
DRIVER_ROOTS = (
    "",
    "run/nvidia/driver",
    "home/kubernetes/bin/nvidia",
    "usr/local/nvidia",
    "usr/local/glibc",
)
_TRIPLET = f"{platform.machine()}-linux-gnu"
LIBRARY_DIRECTORIES = ("usr/lib64", f"usr/lib/{_TRIPLET}", "lib64", f"lib/{_TRIPLET}", "usr/lib", "lib")

# The cause, what was seen, and the advice, for each reason that the child gives.
_PROBLEMS = {
    wire.NO_LIBRARY: (
        "nvml_no_library",
        "cannot load {library} ({detail})",
        "On a node with GPUs, give the pod the driver's library (by the `nvidia` RuntimeClass, or a mount of "
        "the driver root), or set receivers.nvml.library",
    ),
    wire.NO_DRIVER: (
        "nvml_no_driver",
        "the NVIDIA driver is not loaded ({detail})",
        "It is picked up when it loads; if `nvidia-smi` works on the node, give this container the "
        "/dev/nvidia* devices",
    ),
    wire.NO_GPUS: (
        "nvml_no_gpus",
        "the NVIDIA driver shows no GPU",
        "If the node has some, set NVIDIA_VISIBLE_DEVICES=all, or give this container the "
        "/dev/nvidia* devices",
    ),
    wire.NO_ACCESS: (
        "nvml_no_access",
        "NVML may not open the GPUs ({detail})",
        "Give this container the /dev/nvidia* devices",
    ),
    wire.MISMATCH: (
        "nvml_mismatch",
        "{library} is not of the same version as the loaded NVIDIA driver",
        "Finish the driver's upgrade by reloading it or rebooting, or set receivers.nvml.library to the "
        "matching library",
    ),
    wire.BROKEN: (
        "nvml_broken",
        "NVML cannot be started ({detail})",
        "See whether `nvidia-smi` works on the node",
    ),
}


class Driver:
    def __init__(self, library: str, host_root: Path) -> None:
        self._library = library
        self._host_root = host_root
        self._gpus = str(host_root / "proc/driver/nvidia/gpus")

    def libraries(self) -> tuple[str, ...]:
        """What to try, in order: a soname goes to the loader, then is sought in the driver roots."""
        if "/" in self._library or wire.plugin_of(self._library):
            return (self._library,)
        found: dict[str, str] = {}
        for base in dict.fromkeys(("/", str(self._host_root))):
            for root in DRIVER_ROOTS:
                for directory in LIBRARY_DIRECTORIES:
                    path = os.path.join(base, root, directory, self._library)
                    if os.path.isfile(path):
                        found.setdefault(os.path.realpath(path), path)
        return (self._library, *found.values())

    def is_injected(self, library: str) -> bool:
        """False for a library found in a driver root: that is the host's own, and no restart renews it."""
        return library == self._library

    def boards(self) -> list[str]:
        """The PCI addresses bound to the driver. NVML sees a change in them only when it attaches again."""
        try:
            return sorted(os.listdir(self._gpus))
        except OSError:
            return []

    def version(self) -> str:
        try:
            return (self._host_root / "sys/module/nvidia/version").read_text()
        except OSError:
            return ""

    def fingerprint(self) -> object:
        """Changes when another attempt to attach might go differently."""
        plugin = wire.plugin_of(self._library)
        paths = [
            *([plugin[1]] if plugin else self.libraries()),
            *(f"{path}/{self._library}" for path in os.environ.get("LD_LIBRARY_PATH", "").split(":") if path),
            "/etc/ld.so.cache",
            "/dev/nvidiactl",
        ]
        return [_stamp(path) for path in paths], self.boards(), self.version()

    def is_passed_through(self, pci_address: str) -> bool:
        """Whether the board is bound to VFIO, and so is out of NVML's sight on purpose."""
        try:
            return "vfio" in os.readlink(self._host_root / "sys/bus/pci/devices" / pci_address / "driver")
        except OSError:
            return False

    def numa_node(self, pci_address: str) -> int | None:
        try:
            node = int((self._host_root / "sys/bus/pci/devices" / pci_address / "numa_node").read_text())
        except (OSError, ValueError):
            return None
        return node if node >= 0 else None


def remedy(reason: str, detail: str, library: str) -> Problem:
    cause, seen, advice = _PROBLEMS[reason]
    return Problem(seen.format(library=library, detail=detail), advice, cause=cause, joint=". ")


def _stamp(path: str) -> tuple[int, int] | None:
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return None
    return status.st_ino, status.st_mtime_ns
