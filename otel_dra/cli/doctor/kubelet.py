"""Checks of the podresources socket, and of whether the kubelet tells of claims on it."""

from __future__ import annotations

import contextlib
import os
import shlex
from collections.abc import Iterator

from otel_dra.cli.doctor import api, neighbour
from otel_dra.cli.doctor.examination import Examination
from otel_dra.cli.doctor.findings import Finding, counted, found, passed, skipped, some
from otel_dra.model.errors import SourceError
from otel_dra.model.telemetry import Telemetry
from otel_dra.node import cdi
from otel_dra.node.podresources import PodResources

REPORTS_DRA_FROM = (1, 34)


def check_socket(exam: Examination) -> Iterator[Finding]:
    path = exam.config.node.podresources_socket
    try:
        os.stat(path)
        permitted = os.access(path, os.W_OK)
    except PermissionError:
        permitted = False
    except OSError:
        yield found("kubelet_no_socket", f"there is no socket at {path}", directory=_root_directory(exam))
        return
    if not permitted:
        yield found("kubelet_denied", f"UID {os.geteuid()} may not reach {path}")
    elif listed := exam.evidence.snapshot.kubelet:
        yield passed(f"it lists {counted(len(listed.pods), 'pod')}")
    else:
        failure = exam.failure("podresources")
        yield found("kubelet_silent", failure.detail if failure else "no answer")


def check_dra(exam: Examination) -> Iterator[Finding]:
    """A kubelet without the feature gate lists no claims, and gives no error."""
    snapshot = exam.evidence.snapshot
    listed = snapshot.kubelet
    if listed is None:
        yield skipped("the kubelet does not answer")
        return
    claims = {(k.namespace, k.name) for pod in listed.pods for c in pod.containers for k in c.claims}
    api_knows = snapshot.api is not None and snapshot.api.pods_live
    if claims:
        yield passed(f"the kubelet reports {counted(len(claims), 'claim')}")
    elif holders := _running_with_claims(exam, listed):
        yield found(
            "dra_not_reported", f"the kubelet reports no claims, but these run with one: {some(holders)}"
        )
    # A spec may also be an init container's, or left over. Only the API server can rule that out.
    elif not api_knows and (specs := _claim_specs(exam, snapshot.time)):
        yield found(
            "dra_not_reported",
            f"the kubelet reports no claims, but CDI has {counted(specs, 'prepared claim')}",
        )
    else:
        yield _by_version(exam) if api_knows else skipped("no claim is in sight to judge by")


def _running_with_claims(exam: Examination, listed: PodResources) -> list[str]:
    view = exam.evidence.snapshot.api
    known = {(pod.namespace, pod.name) for pod in listed.pods}
    return [
        "/".join(name)
        for name, pod in (view.pods if view and view.pods_live else ())
        if name in known and any(c.claims and c.running and c.role != "init" for c in pod.containers)
    ]


def _claim_specs(exam: Examination, listed_at: int) -> int:
    directory = exam.host_root / cdi.DIRECTORY
    with contextlib.suppress(OSError, SourceError):
        if directory.stat().st_mtime_ns < listed_at:  # Or a claim may be newer than the kubelet's answer.
            gpu_specs = list(directory.glob("k8s.gpu.nvidia.com-claim_*.yaml"))
            return len(gpu_specs) + len(cdi.CpuSpecs(directory, Telemetry()).scan())
    return 0


def _by_version(exam: Examination) -> Finding:
    release = api.release(exam)
    if release is None:
        return skipped("no claim is in sight to judge by")
    if not release.has_dra:
        return passed("the cluster has no DRA API, so there are no claims to report")
    said = f"{release.of} is {release.version[0]}.{release.version[1]}"
    if release.version >= REPORTS_DRA_FROM:
        return passed(f"no pod has a claim yet; {said}, where they are reported by default")
    return found(
        "dra_maybe_off",
        f"no pod has a claim yet; {said}, where they are not reported by default",
        node=shlex.quote(exam.config.node.node_name),
    )


def _root_directory(exam: Examination) -> str:
    for process in neighbour.processes(exam.host_root / "proc"):
        words = neighbour.arguments(process)
        if words and os.path.basename(words[0]) == "kubelet":
            return neighbour.option(words, "--root-dir") or "/var/lib/kubelet"
    return "DIRECTORY"
