"""The CPU driver's CDI specs: the only place where a claim's CPU ids are written down."""

from __future__ import annotations

import logging
import os
import stat
from collections.abc import Iterable, Mapping
from pathlib import Path

import msgspec
from msgspec import Struct

from otel_dra.model.cpulist import MAX_CPU_ID, parse_cpu_list
from otel_dra.model.errors import SourceError
from otel_dra.model.telemetry import Telemetry

log = logging.getLogger("otel_dra")

DIRECTORY = "var/run/cdi"
KIND = "dra.k8s.io/cpu"
MAX_SPEC_BYTES = 4 * 2**20
MAX_SPEC_CPUS = 2 * (MAX_CPU_ID + 1)
"""Summed over a spec's claims. A CPU can be in two: one that is ending, and its successor."""
_MAX_KINDS_LOGGED = 32
_SUFFIXES = (".json", ".yaml")  # The runtime ignores other names too, such as the driver's temporary files.

Claims = Mapping[str, frozenset[int]]


class _Header(Struct):
    kind: str


class _Devices(Struct):
    devices: list[msgspec.Raw] | None = None


class _Edits(Struct):
    env: list[str] | None = None


class _Device(Struct, rename="camel"):
    name: str
    container_edits: _Edits


class Spec(Struct, frozen=True):
    kind: str = ""
    claims: Claims = {}
    problem: str = ""
    """Why all or some of it was skipped."""


def parse_spec(data: bytes) -> Spec:
    """A spec's sound claims. The driver's first release has all in one file, later ones a file each."""
    try:
        kind = msgspec.json.decode(data, type=_Header).kind
        devices = msgspec.json.decode(data, type=_Devices).devices if kind == KIND else None
    except (ValueError, RecursionError) as error:
        return Spec(problem=f"it is not a whole CDI spec ({error})")
    claims, problem, room = {}, "", MAX_SPEC_CPUS
    for raw in devices or ():
        try:
            uid, cpus = _parse_device(raw)
        except ValueError as error:
            problem, room = problem or str(error), room - 1
        else:
            claims[uid], room = cpus, room - len(cpus)
        if room < 0:
            return Spec(kind, problem=f"its claims have more than {MAX_SPEC_CPUS} CPUs in all")
    return Spec(kind, claims, problem)


def _parse_device(raw: msgspec.Raw) -> tuple[str, frozenset[int]]:
    device = msgspec.json.decode(raw, type=_Device)
    uid = device.name.removeprefix("claim-")
    # Only the claim's own variable: the driver may set others with the same prefix.
    prefix = f"DRA_CPUSET_{uid}="
    for variable in device.container_edits.env or ():
        if uid != device.name and variable.startswith(prefix):
            cpus = parse_cpu_list(variable.removeprefix(prefix))
            if cpus:
                return uid, cpus
    raise ValueError(f"the device {device.name[:80]!r} names no claim's CPUs")


class CpuSpecs:
    """The claims in a CDI directory. A file is read, and a bad one reported, only when it has changed."""

    def __init__(self, directory: Path, telemetry: Telemetry) -> None:
        self.directory = directory
        self.claims: Claims = {}
        """By claim UID. The same object for as long as they are the same."""
        self.in_doubt: frozenset[str] = frozenset()
        """Claims whose spec was sound and now is not. They are not known to have ended."""
        self.exists = False
        self._telemetry = telemetry
        self._files: dict[str, tuple[object, Spec, frozenset[str]]] = {}
        self._kinds_logged: set[str] = set()

    @property
    def unreadable(self) -> list[str]:
        return [name for name, (version, _, _) in self._files.items() if version is None]

    def scan(self) -> Claims:
        try:
            names, self.exists = os.listdir(self.directory), True
        except FileNotFoundError:  # No driver has made it yet.
            names, self.exists = [], False
        except OSError as error:
            raise SourceError(
                f"cannot list {self.directory} ({error.strerror}); mount it and run as UID 0"
            ) from error
        return self.update({*names, *self._files})

    def update(self, names: Iterable[str], *, written: bool = False) -> Claims:
        """Looks at these files only. `written` reads them even if their times are too coarse to show it."""
        changed = [name for name in names if name.endswith(_SUFFIXES) and self._look_at(name, written)]
        if changed:
            files = self._files.values()
            claims = {uid: cpus for _, spec, _ in files for uid, cpus in spec.claims.items()}
            self.in_doubt = frozenset().union(*(lost for _, _, lost in files))
            if claims != self.claims:
                self.claims = claims
        return self.claims

    def _look_at(self, name: str, written: bool) -> bool:
        path = f"{self.directory}/{name}"
        last_version, last, lost = self._files.get(name) or (None, Spec(), frozenset())
        version: object
        try:
            status = os.stat(path)
            version, reason = (status.st_ino, status.st_ctime_ns, status.st_size), "malformed"
            if version == last_version and not written:
                return False
            spec = _read(path, status)
        except FileNotFoundError:
            return self._files.pop(name, None) is not None
        except OSError as error:
            version, reason = None, "failed"
            spec = Spec(problem=f"it cannot be read ({error.strerror}); the agent must run as UID 0")
        lost = lost.union(last.claims).difference(spec.claims) if spec.problem else frozenset()
        if name not in self._files or (spec.kind, spec.problem) != (last.kind, last.problem):
            self._report(path, spec, reason)
        self._files[name] = version, spec, lost
        return True

    def _report(self, path: str, spec: Spec, reason: str) -> None:
        if spec.problem:
            self._telemetry.discard("cdi", reason)
            skipped = "part of " if spec.claims else ""
            self._telemetry.warn(f"cdi {path}", f"skipped {skipped}the CDI spec {path!r}: {spec.problem}")
        elif spec.kind != KIND:
            self._telemetry.discard("cdi", "unsupported")
            # Other drivers write a spec for each claim, so only the first of a kind is worth a line.
            if spec.kind not in self._kinds_logged and len(self._kinds_logged) < _MAX_KINDS_LOGGED:
                self._kinds_logged.add(spec.kind)
                log.info("skipped the CDI spec %r and any like it: it is not the CPU driver's", path)


def _read(path: str, status: os.stat_result) -> Spec:
    if not stat.S_ISREG(status.st_mode):
        return Spec(problem="it is not a regular file")
    if not path.endswith(".json"):  # The CPU driver writes no YAML.
        return Spec("(YAML)")
    if status.st_size > MAX_SPEC_BYTES:
        return Spec(problem=f"it is over the limit of {MAX_SPEC_BYTES >> 20} MiB")
    with open(path, "rb") as file:
        return parse_spec(file.read(status.st_size + 1))
