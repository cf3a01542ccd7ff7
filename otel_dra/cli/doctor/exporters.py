"""Checks of the exporters. An OTLP one sends an empty request for each of its signals."""

from __future__ import annotations

import contextlib
import os
import re
import shlex
import socket
from collections.abc import Iterator

from otel_dra.cli.doctor import agent, greeting
from otel_dra.cli.doctor.causes import CAUSES
from otel_dra.cli.doctor.examination import Examination
from otel_dra.cli.doctor.findings import Finding, chart_key, found, passed, skipped
from otel_dra.exporters.otlp.exporter import OtlpExporter
from otel_dra.exporters.otlp.settings import OtlpSettings
from otel_dra.exporters.otlp.symptoms import NOT_HTTP2
from otel_dra.exporters.otlp.target import USUAL_PORTS, Protocol, Target, resolve
from otel_dra.exporters.otlp.transport import CredentialError
from otel_dra.model.batch import Signal
from otel_dra.model.errors import ConfigError, Problem

_SIGNALS: tuple[Signal, ...] = ("metrics", "logs")


def check(exam: Examination, name: str) -> Iterator[Finding]:
    exporter, settings = exam.components.exporters[name], exam.config.components["exporters"][name]
    kind = name.partition("/")[0]
    if isinstance(exporter, OtlpExporter) and isinstance(settings, OtlpSettings):
        findings = list(_check_otlp(exam, name, exporter, settings))
    elif kind == "prometheus":
        findings = list(_check_page(exam, name))
    else:
        findings = [passed("it writes to the agent's output")] if kind == "debug" else []
    yield from findings
    if any(finding.status == "failure" for finding in findings):
        return
    states = {part.name: part.problem for part in exam.evidence.overview.exporters} if exam.attached else {}
    if problem := states.get(name):
        cause = "delivery_failing" if findings else "exporter_failed"
        yield found(cause, f"the running agent says: {problem}", pod=exam.pod)
    elif not findings:
        yield (
            passed("it delivers") if name in states else skipped("only a running agent's deliveries can tell")
        )


def _check_page(exam: Examination, name: str) -> Iterator[Finding]:
    settings, key = exam.used("exporters", "prometheus")[name], chart_key("exporters", name)
    yield agent.check_port(exam, settings.endpoint, f"{key}.endpoint")
    if settings.web_config_file:
        from otel_dra.net.protection import Protection

        try:
            Protection(settings.web_config_file, lambda key, message: None)
        except ConfigError as error:
            yield found("bad_web_config", str(error), key=f"{key}.web_config_file")


def _check_otlp(
    exam: Examination, name: str, exporter: OtlpExporter, settings: OtlpSettings
) -> Iterator[Finding]:
    pipelines = exam.config.service.pipelines
    listed = {pipeline.partition("/")[0] for pipeline, parts in pipelines.items() if name in parts.exporters}
    targets = [
        resolve(settings, exporter.protocol, s, lambda key, message: None) for s in _SIGNALS if s in listed
    ]
    tried: list[tuple[Target, str | None, str]] = []
    failed: set[str] = set()
    for target in targets:
        if target.address not in failed:  # One failure says it all, and a second would take as long.
            cause, detail = _try(exporter, target, min(target.timeout, exam.timeout))
            tried.append((target, cause, detail))
            if cause and CAUSES[cause][0] == "failure" and cause not in ("wrong_path", "signal_not_served"):
                failed.add(target.address)
    served = {_base(target) for target, cause, _ in tried if cause is None}
    for target, cause, detail in tried:
        if cause is None:
            yield passed(
                f"{target.address} takes {target.signal}, {'over' if target.secure else 'without'} TLS"
            )
            continue
        if cause == "wrong_path" and _base(target) in served:
            cause = "signal_not_served"
        blanks = _blanks(name, exporter.protocol, settings, target)
        yield found(cause, f"{target.signal}: {detail}", pod=exam.pod, **blanks)


def _base(target: Target) -> str:
    """The URL before the signal's own path, with no scheme, and without the query, which may hold a key."""
    return target.address + target.path.partition("?")[0].removesuffix(f"/v1/{target.signal}")


def _try(exporter: OtlpExporter, target: Target, timeout: float) -> tuple[str | None, str]:
    """The cause of a failure, if there is one, and what was seen."""
    # Through a proxy, what this machine can resolve or reach says nothing.
    proxies = ("grpc_proxy", "https_proxy", "http_proxy")
    direct = not any(value and name.lower() in proxies for name, value in os.environ.items())
    try:
        if direct:
            socket.getaddrinfo(target.host, target.port, type=socket.SOCK_STREAM)
        with contextlib.closing(exporter.transport(target)) as transport:
            answer = transport.send(b"", timeout)
    except socket.gaierror as error:
        return "dns", f"the name {target.host} does not resolve ({error.strerror})"
    except CredentialError as error:
        return "credential_file", Problem.of(error).detail
    if answer.kind == "accepted":
        return None, ""
    problem = Problem.of(answer.problem)
    if problem.cause not in ("hung_up", NOT_HTTP2):
        # A plugin's transport may give no cause, or one of its own.
        return problem.cause if problem.cause in CAUSES else "backend_error", problem.detail
    heard = greeting.listen(target, timeout) if direct else greeting.Greeting()
    if heard.tls and not target.secure:
        return "tls_required", f"{target.address} speaks TLS, and the exporter does not"
    if heard.turned_away:
        lack = "does not take the client certificate" if target.cert_file else "wants a client certificate"
        return "client_certificate", f"{target.address} hangs up after the handshake, so it {lack}"
    if exporter.protocol == "http" and heard.http2:
        return "wrong_protocol", f"{target.address} speaks only HTTP/2, as a gRPC port does"
    if problem.cause == NOT_HTTP2:
        return "wrong_protocol", f"{target.address} does not speak HTTP/2, so it is no gRPC port"
    return "hung_up", problem.detail


def _blanks(name: str, protocol: Protocol, settings: OtlpSettings, target: Target) -> dict[str, object]:
    key, own = chart_key("exporters", name), f"{target.signal}_endpoint"
    has_own = bool(getattr(settings, own, None))
    headers = [*target.header_files, *target.headers]
    return {
        "id": key.removeprefix("config.exporters."),
        "key": key,
        "endpoint": f"{key}.{own if has_own else 'endpoint'}",
        "scheme": "https" if target.secure else "http",
        "host": target.address.rpartition(":")[0],
        "port": target.port,
        "address": shlex.quote(target.address),
        "url": target.address + target.path.partition("?")[0] if has_own else _base(target),
        "usual_port": USUAL_PORTS[protocol] if target.port != USUAL_PORTS[protocol] else "PORT",
        "other": "otlp_http" if protocol == "grpc" else "otlp_grpc",
        "signal": target.signal,
        "other_signal": "logs" if target.signal == "metrics" else "metrics",
        "header": next((h for h in headers if re.search("auth|key|token", h)), "authorization"),
    }
