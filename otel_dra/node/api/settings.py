"""The config section `node.api_server`."""

from __future__ import annotations

from typing import Literal

from otel_dra.model.settings import Duration, Settings


class ApiServerSettings(Settings, frozen=True):
    enabled: Literal["auto", "true", "false"] = "auto"
    kubeconfig: str | None = None
    cronjobs: bool = False
    start_jitter: Duration = Duration(5)
