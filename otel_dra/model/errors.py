"""Problems, and the errors that the service and the CLI treat in a way of their own."""

from __future__ import annotations

from collections.abc import Iterable


class Problem(str):
    """What is wrong, for a program to act on. It is also its own message, so it goes wherever one does.

    Raise it in an error, as `SourceError(Problem(...))`, or give it as `Readings.problem` or to telemetry.
    """

    detail: str
    """What was seen."""
    advice: str
    """What to do about it."""
    cause: str
    """A name that stays when the words change, as in docs/doctor.md. Empty where none is known."""

    def __new__(cls, detail: str, advice: str = "", *, cause: str = "", joint: str = "; ") -> Problem:
        problem = super().__new__(cls, f"{detail}{joint}{advice}" if advice else detail)
        problem.detail, problem.advice, problem.cause = detail, advice, cause
        return problem

    @classmethod
    def of(cls, told: str | BaseException) -> Problem:
        """The problem that a message or an error carries. Plain text is all detail."""
        carried = told.args[0] if isinstance(told, BaseException) and told.args else told
        return carried if isinstance(carried, Problem) else cls(str(told))


class ConfigError(Exception):
    """The call or the config is wrong. The message is shown with no traceback, and the exit status is 2."""


class StartError(Exception):
    """The config is sound but cannot be put to work, as when a port is taken. The exit status is 1."""


class SourceError(Exception):
    """A source cannot be read now. The message names the thing and the remedy; it is logged once."""


class RestartNeeded(Exception):
    """Only a new container can cure this, so the agent flushes and exits 1."""


def nearest(name: str, valid: Iterable[str]) -> str:
    """The end of a message about an unknown name: the nearest valid one, or else all of them."""
    names = sorted(valid)
    import difflib  # Only an error needs it.

    close = difflib.get_close_matches(name[:100], names, n=1, cutoff=0.5)
    if close:
        return f'did you mean "{close[0]}"?'
    return f"the valid ones are: {', '.join(names[:30])}" if names else "there are none here"
