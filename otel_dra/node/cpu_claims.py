"""Follows the CPU driver's claims as they come and go, between cycles too."""

from __future__ import annotations

import bisect
import os
import re
import threading
import time
from pathlib import Path

from msgspec import Struct

from otel_dra.model.batch import Histogram
from otel_dra.model.errors import SourceError
from otel_dra.model.telemetry import Telemetry
from otel_dra.node.cdi import Claims, CpuSpecs
from otel_dra.node.inotify import REMOVED, WRITTEN, Inotify

SIZE_BOUNDS = tuple(float(2**power) for power in range(11))
MAX_ENDED_CLAIMS = 1024
MAX_ENDED_CPUS = 32768
"""Summed over the claims that have ended since the last reading."""

_SINGLE_FILE = "dra.cpu.json"
_CLAIM_FILE = re.compile(r"dra\.k8s\.io-cpu_claim-(.+)\.json")


class Observed(Struct, frozen=True):
    claims: Claims
    """One whose spec has been spoilt keeps its last CPUs, as it is not known to have ended."""
    directory_exists: bool
    prepared: int
    """Claims seen to appear. Those that were there at the start are not among them."""
    unprepared: int
    sizes: Histogram
    """CPUs per claim, of every claim that was read."""
    ended: Claims = {}
    """Those that have ended since the last reading, whether or not that had them."""


class ClaimWatch:
    def __init__(self, directory: Path, telemetry: Telemetry) -> None:
        self._specs = CpuSpecs(directory, telemetry)
        self._telemetry = telemetry
        self._lock = threading.Lock()
        self._inotify: Inotify | None = None
        self._thread: threading.Thread | None = None
        self._closing = False
        self._known: Claims | None = None
        self._ended: dict[str, frozenset[int]] = {}
        self._ended_cpus = 0
        self._prepared = self._unprepared = self._cpus = 0
        self._buckets = [0] * (len(SIZE_BOUNDS) + 1)

    def start(self) -> None:
        try:
            self._inotify = Inotify()
        except OSError as error:
            self._cannot_watch(error)
            return
        self._thread = threading.Thread(target=self._follow, args=(self._inotify,), name="cdi", daemon=True)
        self._thread.start()

    def close(self, deadline: float) -> None:
        self._closing = True
        with self._lock:
            if self._inotify:
                self._inotify.wake()
        if self._thread:
            self._thread.join(max(deadline - time.monotonic(), 0))

    def read(self) -> Observed:
        with self._lock:
            if self._inotify:
                try:
                    self._inotify.watch(self._specs.directory, WRITTEN | REMOVED)
                except FileNotFoundError:
                    pass
                except OSError as error:
                    self._cannot_watch(error)
                self._catch_up(self._inotify)
            # The scan makes the present state right whatever inotify missed.
            self._specs.scan()
            claims = self._tally()
            if not claims and any(
                name == _SINGLE_FILE or _CLAIM_FILE.fullmatch(name) for name in self._specs.unreadable
            ):
                raise SourceError(
                    f"the CPU driver's specs in {self._specs.directory} cannot be read; run as UID 0"
                )
            sizes = Histogram(SIZE_BOUNDS, tuple(self._buckets), self._cpus)
            ended, self._ended, self._ended_cpus = self._ended, {}, 0
            return Observed(claims, self._specs.exists, self._prepared, self._unprepared, sizes, ended)

    def _follow(self, inotify: Inotify) -> None:
        while not self._closing:
            inotify.wait()
            with self._lock:
                self._catch_up(inotify)
        with self._lock:
            self._inotify = None
            inotify.close()

    def _catch_up(self, inotify: Inotify) -> None:
        changes = inotify.drain()
        if not changes or self._known is None:
            return
        self._specs.update({name for name, _ in changes}, written=True)
        # A spec can be gone before it is read. Its name then still tells of the claim, though not its size.
        missed = sum(
            match[1] not in self._known and not os.path.lexists(self._specs.directory / name)
            for name in {name for name, change in changes if change & WRITTEN}
            if (match := _CLAIM_FILE.fullmatch(name)) and match[1] not in self._specs.claims
        )
        self._prepared += missed
        self._unprepared += missed
        self._tally()

    def _tally(self) -> Claims:
        claims, known = self._specs.claims, self._known or {}
        new = claims.keys() - known.keys()
        for uid in new:
            self._buckets[bisect.bisect_left(SIZE_BOUNDS, len(claims[uid]))] += 1
            self._cpus += len(claims[uid])
        ended = known.keys() - claims.keys() - self._specs.in_doubt
        self._prepared += 0 if self._known is None else len(new)
        self._unprepared += len(ended)
        for uid in ended:
            self._keep_ended(uid, known[uid])
        present = {uid: cpus for uid, cpus in {**known, **claims}.items() if uid not in ended}
        self._known = known if present == known else present
        return self._known

    def _keep_ended(self, uid: str, cpus: frozenset[int]) -> None:
        if len(self._ended) >= MAX_ENDED_CLAIMS or self._ended_cpus + len(cpus) > MAX_ENDED_CPUS:
            self._telemetry.discard("cdi", "failed")
            return
        self._ended[uid] = cpus
        self._ended_cpus += len(cpus)

    def _cannot_watch(self, error: OSError) -> None:
        self._telemetry.warn(
            "cdi watch",
            f"cannot watch {self._specs.directory} ({error.strerror}), so claims shorter than an interval "
            "are not counted; check the sysctls fs.inotify.max_user_instances and max_user_watches",
        )
