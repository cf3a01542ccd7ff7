"""The components of one agent: made from their settings, started, and told of signals."""

from __future__ import annotations

import logging
from collections.abc import Callable
from dataclasses import dataclass, fields
from typing import Any, Literal, NamedTuple

from otel_dra.model.errors import ConfigError
from otel_dra.model.plugin import Context
from otel_dra.model.settings import Settings
from otel_dra.service import registry
from otel_dra.service.source import describe_failure

log = logging.getLogger("otel_dra")

SIGNALS = ("metrics", "logs")

Request = Literal["reload", "release", "resume"]


def _nothing(*_: object) -> None:
    pass


@dataclass(frozen=True)
class OptionalMembers:
    """What a component may have, and what stands in where it does not. docs/plugins.md describes each."""

    start: Callable[[], None] = _nothing
    close: Callable[[float], None] = _nothing
    reload: Callable[[], None] = _nothing
    release: Callable[[], None] = _nothing
    resume: Callable[[], None] = _nothing
    kinds: tuple[str, ...] = ()
    after_ledger: bool = False
    signals: tuple[str, ...] = SIGNALS
    queued: bool = False
    concurrent_signals: bool = False


def optional_members(component: object) -> OptionalMembers:
    names = [field.name for field in fields(OptionalMembers)]
    return OptionalMembers(**{name: getattr(component, name) for name in names if hasattr(component, name)})


class Built(NamedTuple):
    component: Any
    members: OptionalMembers


class Components:
    def __init__(self, context: Callable[[str], Context], origin: str) -> None:
        self._context, self._origin = context, origin
        self.built: dict[registry.Role, dict[str, Built]] = {role: {} for role in registry.ROLES}
        self._started: list[Built] = []

    def add(self, role: registry.Role, name: str, settings: Settings) -> None:
        try:
            component = registry.load(role, name)(settings, self._context(name))
        except ConfigError as error:
            problem = str(error).removeprefix(f"{role}.").removeprefix(f"{name}: ")
            raise ConfigError(f"{self._origin}: {role}.{name}: {problem}") from None
        self.built[role][name] = Built(component, optional_members(component))

    def of(self, role: registry.Role) -> dict[str, Any]:
        return {name: one.component for name, one in self.built[role].items()}

    def start(self) -> None:
        for by_name in self.built.values():
            for one in by_name.values():
                one.members.start()
                self._started.append(one)

    def tell(self, request: Request) -> None:
        for one in self._started:
            attempt(getattr(one.members, request))

    def take_started(self) -> list[Built]:
        """Those that need closing. They are told nothing more."""
        started, self._started = self._started, []
        return started


def attempt(call: Callable[[], None]) -> None:
    try:
        call()
    except Exception as error:
        log.warning("%s", describe_failure(error))
