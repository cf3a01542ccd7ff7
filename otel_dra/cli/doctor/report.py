"""The findings, as text and as JSON."""

from __future__ import annotations

import os
import shlex
from collections import Counter
from collections.abc import Iterator

import click
import msgspec

from otel_dra.cli.doctor.findings import Finding, counted
from otel_dra.model.text import printable_text

_MARKS = {
    "ok": ("ok", "green"),
    "skipped": ("skip", "bright_black"),
    "warning": ("WARN", "yellow"),
    "failure": ("FAIL", "red"),
}


class Report(msgspec.Struct, frozen=True):
    node: str
    ok: bool
    findings: list[Finding]

    @staticmethod
    def of(node: str, findings: list[Finding]) -> Report:
        return Report(printable_text(node), all(one.status != "failure" for one in findings), findings)


def as_json(report: Report) -> str:
    return msgspec.json.format(msgspec.json.encode(report)).decode()


def as_text(report: Report) -> str:
    """The gravest come last, where the terminal leaves them in sight."""
    findings = sorted(report.findings, key=lambda one: list(_MARKS).index(one.status))
    counts = Counter(one.status for one in findings)
    summary = (
        f"{report.node}: {counted(counts['failure'], 'failure')}, {counted(counts['warning'], 'warning')}"
    )
    return "\n".join([*(line for one in findings for line in _lines(one)), "", summary])


def _lines(finding: Finding) -> Iterator[str]:
    word, colour = _MARKS[finding.status]
    mark = f"{word:<4}" if os.environ.get("NO_COLOR") else click.style(f"{word:<4}", fg=colour)
    if finding.remedy:
        yield ""
    yield f"{mark}  {finding.check}: {finding.detail}"
    if remedy := finding.remedy:
        yield f"      {remedy.advice}"
        yield from (f"      chart: --set {shlex.quote(value)}" for value in remedy.chart_values)
        yield from (f"      run:   {command}" for command in remedy.commands)
