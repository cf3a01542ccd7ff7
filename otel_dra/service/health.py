"""`/healthz` and `/readyz`.

Neither looks at a source or an exporter: a restart cures no stuck driver or dead Collector, and a pod
that is not ready would not be scraped when its data matters most.
"""

from __future__ import annotations

import time

from otel_dra.net.server import HttpServer, Request, Response


class Health:
    def __init__(self, endpoint: str, patience: float) -> None:
        """`patience` is the time without a completed cycle after which the agent counts as stuck."""
        self._patience = patience
        self._progress = time.monotonic()
        self._ready = False
        self.server = HttpServer(endpoint, {"/healthz": self._live, "/readyz": self._readiness})

    def cycle_done(self) -> None:
        self._progress, self._ready = time.monotonic(), True

    def _live(self, request: Request) -> Response:
        silent = time.monotonic() - self._progress
        if silent > self._patience:
            return Response(503, f"no cycle has completed for {silent:.0f} s\n".encode())
        return Response(200, b"ok\n")

    def _readiness(self, request: Request) -> Response:
        return self._live(request) if self._ready else Response(503, b"the first cycle has not completed\n")
