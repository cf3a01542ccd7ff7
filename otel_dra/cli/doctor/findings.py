"""What a check can say. These are also the JSON, so fields may only be added."""

from __future__ import annotations

from typing import Literal

from msgspec import Struct

from otel_dra.cli.doctor.causes import CAUSES, Remedy
from otel_dra.model.text import printable_text

MAX_DETAIL = 600
MAX_NAMED = 3

Status = Literal["ok", "skipped", "warning", "failure"]


class Finding(Struct, frozen=True, kw_only=True):
    check: str = ""
    status: Status
    cause: str | None = None
    detail: str
    remedy: Remedy | None = None


def passed(detail: str) -> Finding:
    return Finding(status="ok", detail=_safe(detail))


def skipped(why: str) -> Finding:
    return Finding(status="skipped", detail=_safe(why))


def found(cause: str, detail: str, **blanks: object) -> Finding:
    """`blanks` complete the cause's remedy."""
    status, remedy = CAUSES[cause]

    def fill(text: str) -> str:
        return printable_text(text.format(**blanks))

    filled = Remedy(
        fill(remedy.advice), tuple(map(fill, remedy.chart_values)), tuple(map(fill, remedy.commands))
    )
    return Finding(status=status, cause=cause, detail=_safe(detail), remedy=filled)


def chart_key(role: str, component: str) -> str:
    """Where a component's settings are among the chart's values, as Helm's `--set` takes it."""
    return f"config.{role}." + component.replace(".", r"\.")


def without_advice(problem: str) -> str:
    """For a message of release 0.1.0, which has no `Problem.detail` and ends in general advice."""
    return problem.rpartition("; ")[0] or problem


def some(names: list[str]) -> str:
    more = f" and {len(names) - MAX_NAMED} more" if len(names) > MAX_NAMED else ""
    return ", ".join(names[:MAX_NAMED]) + more


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def _safe(text: str) -> str:
    return printable_text(text[:MAX_DETAIL])
