"""The files in which a batch scheduler names the jobs on each GPU."""

from __future__ import annotations

import os

from otel_dra.model.telemetry import Telemetry
from otel_dra.net.files import read_bounded
from otel_dra.processors.dcgm.counters import decode
from otel_dra.processors.dcgm.settings import HpcJobSettings


def read_jobs(settings: HpcJobSettings, name: str, telemetry: Telemetry) -> list[str]:
    """The jobs in the file `<gpu>` or `<gpu>.<GPU instance id>`, each once. A free device has no file."""
    if not settings.directory:
        return []
    path = os.path.join(settings.directory, name)
    try:
        if not os.path.isdir(settings.directory):
            raise ValueError(f"{settings.directory} is not a directory")
        if not os.path.exists(path):
            return []
        lines = decode(read_bounded(path, settings.max_file_bytes)).removeprefix("\ufeff").splitlines()
        jobs = list(dict.fromkeys(filter(None, map(str.strip, lines))))
        if len(jobs) > settings.max_jobs_per_file:
            raise ValueError(f"{path} is over the limit of {settings.max_jobs_per_file} jobs")
        if any(len(job.encode()) > settings.max_job_id_bytes for job in jobs):
            raise ValueError(f"{path} has a job id over the limit of {settings.max_job_id_bytes} bytes")
    except ValueError as error:
        telemetry.discard("hpc_jobs", "malformed")
        telemetry.warn(str(error), f"{error}, so its series have no hpc_job; mend it, or change `hpc_jobs`")
        return []
    return jobs
