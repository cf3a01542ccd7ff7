"""The failures of an agent of release 0.1.0, which sends only messages. Its words can no longer change."""

from __future__ import annotations

import re

from otel_dra.cli.doctor.findings import without_advice
from otel_dra.model.telemetry import State
from otel_dra.service.inspection.overview import Part

_CAUSES = (
    (r"^NVML is released on request", "nvml_released"),
    (r"^cannot load .*On a node with GPUs", "nvml_no_library"),
    (r"^the NVIDIA driver is not loaded", "nvml_no_driver"),
    (r"^the NVIDIA driver shows no GPU", "nvml_no_gpus"),
    (r"^NVML may not open the GPUs", "nvml_no_access"),
    (r"not of the same version as the loaded NVIDIA driver", "nvml_mismatch"),
    (r"^the NVIDIA driver does not answer|^NVML cannot be started", "nvml_broken"),
    (r"it answers 40[13];|bearer token is empty", "unauthorized"),
)


def state_of(part: Part) -> State:
    message = part.problem or ""
    cause = next((cause for words, cause in _CAUSES if re.search(words, message)), "")
    detail = message.partition(". ")[0] if cause.startswith("nvml_") else without_advice(message)
    return State(part.name, part.problem, None, cause, detail)
