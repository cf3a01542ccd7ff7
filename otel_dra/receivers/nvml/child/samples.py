"""The driver's buffers of utilisation samples, from which a mean over a whole interval is made."""

from __future__ import annotations

from typing import Any

import pynvml as nv

from otel_dra.receivers.nvml.child.calls import Calls

_LONGEST_GAP = 2_500_000
"""Microseconds. The driver samples at least once a second, so past this some samples are gone."""
_MAX_PERIODS = 4096
"""Over ten minutes, at the driver's fastest rate."""


class Samples:
    """What one board's buffers have held since its last reading. All times are the library's, in µs."""

    def __init__(self) -> None:
        self._newest = 0
        self._busy = self._covered = 0.0
        self._whole = False
        self._periods: list[tuple[int, int, int]] = []
        self._processes_since = 0
        self._shares: dict[int, float] = {}
        self._shares_covered = 0.0
        self._shares_whole = False

    def collect_device(self, calls: Calls, handle: Any, now: int) -> None:
        if self._newest > now > 0:  # The clock was set back.
            self._newest, self._whole = now, False
            return
        kind = nv.NVML_GPU_UTILIZATION_SAMPLES
        found = calls.get(nv.nvmlDeviceGetSamples, handle, kind, self._newest, nothing=(0, ()))
        if found is None:
            self._whole = False
            return
        # The buffer is a ring, and need not come out in order.
        for stamp, percent in sorted((sample.timeStamp, sample.sampleValue.uiVal) for sample in found[1]):
            span = stamp - self._newest
            if span <= 0:
                continue
            if span > _LONGEST_GAP or percent > 100:
                if self._whole:
                    calls.discard("impossible" if percent > 100 else "stale")
                self._whole = False
            self._busy += span * percent / 100
            self._covered += span
            if len(self._periods) < _MAX_PERIODS:
                self._periods.append((self._newest, stamp, percent))
            self._newest = stamp
        if now - self._newest > _LONGEST_GAP:
            self._whole = False

    def periods(self) -> tuple[tuple[int, int, int], ...]:
        """What `take_busy` will make its mean of. A part of them would favour whoever ran in that part."""
        return tuple(self._periods) if self._whole and len(self._periods) < _MAX_PERIODS else ()

    def take_busy(self) -> float | None:
        """The busy fraction since the last call, unless samples are missing."""
        busy = self._busy / self._covered if self._whole and self._covered else None
        self._busy = self._covered = 0.0
        self._periods.clear()
        self._whole = self._newest > 0
        return busy

    def skip_device(self, now: int) -> None:
        """Passes over the samples up to now, because GPM has covered that time."""
        self._newest = now
        self.take_busy()

    def collect_processes(self, calls: Calls, handle: Any, now: int) -> None:
        since = self._processes_since
        found = calls.get(nv.nvmlDeviceGetProcessUtilization, handle, since, nothing=())
        samples = [(s.pid, s.timeStamp, s.smUtil) for s in found or ()]
        self._processes_since = now or max((stamp for _, stamp, _ in samples), default=since)
        span = self._processes_since - since
        if found is None or span < 0 or any(percent > 100 for _, _, percent in samples):
            self._shares_whole = False
            return
        by_pid: dict[int, list[int]] = {}
        for pid, stamp, percent in samples:
            if pid and stamp > since:
                by_pid.setdefault(pid, []).append(percent)
        # A driver may give one mean for each process, or a sample for each period in which it was busy.
        periods = max(map(len, by_pid.values()), default=1)
        for pid, percents in by_pid.items():
            self._shares[pid] = self._shares.get(pid, 0.0) + span * sum(percents) / periods / 100
        self._shares_covered += span

    def take_shares(self, busy: float | None) -> dict[int, float] | None:
        """Each busy process's mean since the last call. Together they are no more than the device's."""
        shares, covered, whole = self._shares, self._shares_covered, self._shares_whole
        self._shares, self._shares_covered, self._shares_whole = {}, 0.0, self._processes_since > 0
        if not whole:
            return None
        total = sum(shares.values())
        if not total:
            return {}
        scale = min(1 / covered, (1.0 if busy is None else busy) / total)
        return {pid: share * scale for pid, share in shares.items()}
