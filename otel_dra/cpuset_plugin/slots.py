"""A slot's files: the directory that its container mounts, its CDI spec, and the record of its user."""

from __future__ import annotations

import contextlib
import fcntl
import logging
import os
import shutil
import tempfile
from pathlib import Path
from typing import Annotated, Literal

import msgspec
from msgspec import Struct

from otel_dra.cpuset_plugin.assignment import User
from otel_dra.cpuset_plugin.settings import PluginSettings
from otel_dra.model.cpulist import format_cpu_list
from otel_dra.model.errors import StartError

log = logging.getLogger("otel_dra")

VARIABLE = "ASSIGNED_CPUSET"  # The CPU driver rejects any DRA_CPUSET_* variable that it did not set.
MOUNT_POINT = "/etc/otel-dra"
FILE_NAME = "assigned.cpuset"


class Record(Struct, frozen=True):
    version: Literal[1]
    user: User
    claims: tuple[str, ...]
    """Its CPU claims' UIDs, which are fixed for a container's life. The kubelet can fail to list them."""
    directory: Annotated[str, msgspec.Meta(pattern=r"^slot-[0-9]+\.\w+$")]


class SlotFiles:
    def __init__(self, settings: PluginSettings) -> None:
        self._settings = settings
        self._root = settings.state_dir / settings.stem
        self._host_root = (settings.host_state_dir or settings.state_dir) / settings.stem
        self._lock = -1
        self.records: dict[str, Record] = {}

    def open(self) -> None:
        """Takes over the files of an earlier run, which running containers still have mounted."""
        try:
            self._root.mkdir(parents=True, exist_ok=True)
            self._settings.cdi_dir.mkdir(parents=True, exist_ok=True)
            self._lock = os.open(self._root / "lock", os.O_CREAT | os.O_WRONLY, 0o600)
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            self.close()
            raise StartError(f"another plugin is using {self._root}; run only one on a node") from None
        except OSError as error:
            raise StartError(
                f"cannot write to {error.filename}: {error.strerror}; mount it writable"
            ) from None
        for path in self._root.glob("slot-*.json"):
            try:
                self.records[path.stem] = msgspec.json.decode(path.read_bytes(), type=Record)
            except (OSError, ValueError) as error:
                log.warning("skipped %s (%s), so that container's file will not follow changes", path, error)

    def close(self) -> None:
        if self._lock >= 0:
            os.close(self._lock)
        self._lock = -1

    def cdi_name(self, slot: str) -> str:
        return f"{self._settings.resource_name}={slot}"

    def assign(self, slot: str, user: User, claims: tuple[str, ...], cpus: frozenset[int]) -> None:
        """Makes the slot ready for a container that is about to be created."""
        last = self.records.get(slot)
        if last and last.user == user and (self._root / last.directory).is_dir():
            directory = last.directory
        else:
            # A directory of its own, because the last user may still be running with the old one mounted.
            self.clear(slot)
            directory = Path(tempfile.mkdtemp(prefix=f"{slot}.", dir=self._root)).name
            (self._root / directory).chmod(0o755)
        record = Record(1, user, claims, directory)
        _replace(self._root / f"{slot}.json", msgspec.json.encode(record), self._root)
        self.records[slot] = record
        self.update(slot, cpus)
        _replace(self._spec_path(slot), self._spec(slot, directory, cpus), self._settings.cdi_dir)

    def update(self, slot: str, cpus: frozenset[int]) -> bool:
        """Replaces the container's file if it says anything else."""
        path, content = self._root / self.records[slot].directory / FILE_NAME, format_cpu_list(cpus).encode()
        with contextlib.suppress(FileNotFoundError):
            if path.read_bytes() == content:
                return False
        _replace(path, content, self._root)
        return True

    def withdraw(self, slot: str) -> None:
        """Removes the spec, so that no container can be created with it. A running one is not affected."""
        self._spec_path(slot).unlink(missing_ok=True)

    def clear(self, slot: str) -> None:
        self.withdraw(slot)
        self.records.pop(slot, None)
        (self._root / f"{slot}.json").unlink(missing_ok=True)
        for directory in self._root.glob(f"{slot}.*"):
            shutil.rmtree(directory)

    def _spec_path(self, slot: str) -> Path:
        return self._settings.cdi_dir / f"{self._settings.stem}_{slot}.json"

    def _spec(self, slot: str, directory: str, cpus: frozenset[int]) -> bytes:
        # A mount of the file itself would keep showing the one that was replaced.
        mount = {
            "hostPath": str(self._host_root / directory),
            "containerPath": MOUNT_POINT,
            "options": ["bind", "ro", "nosuid", "nodev", "noexec"],
        }
        edits = {"env": [f"{VARIABLE}={format_cpu_list(cpus)}"], "mounts": [mount]}
        devices = [{"name": slot, "containerEdits": edits}]
        return msgspec.json.encode(
            {"cdiVersion": "0.6.0", "kind": self._settings.resource_name, "devices": devices}
        )


def _replace(path: Path, content: bytes, staging: Path) -> None:
    descriptor, temporary = tempfile.mkstemp(prefix=".otel-dra-", suffix=".tmp", dir=staging)
    try:
        with open(descriptor, "wb") as file:
            os.fchmod(descriptor, 0o644)
            file.write(content)
        os.replace(temporary, path)
    except OSError:
        os.unlink(temporary)
        raise
