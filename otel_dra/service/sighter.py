"""Looks at each pod just after it starts a container, as it may have gone by the next cycle."""

from __future__ import annotations

import threading
import time
from collections import Counter
from collections.abc import Callable

from otel_dra.model.errors import SourceError
from otel_dra.model.telemetry import Telemetry
from otel_dra.node.sightings import Listing, with_exclusive_cpus
from otel_dra.node.watcher import Started, Watcher
from otel_dra.service.source import describe_failure

PAUSE = 0.1
"""Seconds after each look. With the cycles' own, that keeps Lists under 20 a second."""
TRIES = 6
"""For one pod. The pause grows while nothing else starts, so they span about a second and a half."""


class Sighter:
    def __init__(self, watcher: Watcher, look: Callable[[], Listing], telemetry: Telemetry) -> None:
        """`look` raises `SourceError` if the kubelet does not answer."""
        self._watcher, self._look, self._telemetry = watcher, look, telemetry
        self._wanted: dict[str, Started] = {}
        self._tries: Counter[str] = Counter()

    def start(self) -> None:
        threading.Thread(target=self._follow, name="sightings", daemon=True).start()

    def look_now(self) -> None:
        """One List for all the pods that have started, and for those that the last did not tell all of."""
        started = self._watcher.take_started()
        again = {uid: pod for uid, pod in self._wanted.items() if not self._watcher.is_gone(uid)}
        self._tries = Counter({uid: self._tries[uid] for uid in again if uid not in started})
        wanted, self._wanted = again | started, {}
        if not wanted:
            return
        try:
            listing = self._look()
        except SourceError:  # If it lasts, the cycle tells of it.
            listing = None
        for uid, pod in wanted.items():
            if listing and (sighting := listing.sighting(*pod)):
                has_cpus = pod.name in with_exclusive_cpus(sighting.kubelet, sighting.api)
                self._watcher.sighted(uid, sighting, has_exclusive_cpus=has_cpus)
            self._tries[uid] += 1
            if self._tries[uid] < TRIES and not (listing and listing.is_complete(uid, pod.name)):
                self._wanted[uid] = pod

    def _follow(self) -> None:
        patience = None
        while self._watcher.wait_for_started(patience):
            try:
                self.look_now()
            except Exception as error:
                self._telemetry.warn("sighting", f"a new pod could not be read: {describe_failure(error)}")
            time.sleep(PAUSE)
            patience = PAUSE * (min(self._tries[uid] for uid in self._wanted) - 1) if self._wanted else None
