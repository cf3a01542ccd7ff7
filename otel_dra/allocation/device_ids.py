"""From a device plugin's id to a GPU or MIG instance."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import NamedTuple

from otel_dra.allocation.inventory import Inventory
from otel_dra.model.subjects import Device

_Find = Callable[[re.Match[str], Inventory], Device | None]


def _by_uuid(match: re.Match[str], inventory: Inventory) -> Device | None:
    return inventory.by_id.get(match["name"])


def _by_parent(match: re.Match[str], inventory: Inventory) -> Device | None:
    return inventory.instance(match["board"], int(match["gi"]), int(match["ci"]))


def _by_minor(match: re.Match[str], inventory: Inventory) -> Device | None:
    board = inventory.by_minor.get(int(match["minor"]))
    return inventory.instance(board.id, int(match["gi"])) if board and match["gi"] else board


class Form(NamedTuple):
    meaning: str
    pattern: str
    find: _Find | None
    """None where the id does not say which GPU the container got."""


_N = "[0-9]{1,9}"
_REPLICA = f"(?:::(?P<replica>{_N}))?"

FORMS = (
    Form(
        "one of HAMi's, whose scheduler may have chosen another GPU",
        rf"(?P<name>GPU-\w{{8}}(?:-\w{{4}}){{3}}-\w{{12}})-(?P<replica>{_N})",
        None,
    ),
    Form(
        "a board's UUID with GPU and compute instance ids",
        rf"(?P<name>MIG-(?P<board>GPU-[\w-]+)/(?P<gi>{_N})/(?P<ci>{_N})){_REPLICA}",
        _by_parent,
    ),
    Form("a UUID", rf"(?P<name>(?:GPU|MIG)-[\w-]+){_REPLICA}", _by_uuid),
    Form(
        "GKE's name for a minor number",
        rf"(?P<name>nvidia(?P<minor>{_N})(?:/gi(?P<gi>{_N}))?)(?:/vgpu(?P<replica>{_N}))?",
        _by_minor,
    ),
)


class GpuId(NamedTuple):
    form: Form
    match: re.Match[str]

    @property
    def name(self) -> str:
        return self.match["name"]

    @property
    def replica(self) -> str | None:
        return self.match["replica"]


def parse_gpu_id(text: str) -> GpuId | None:
    """The id decides, not the resource's name, because a resource can be renamed at will."""
    for form in FORMS:
        if match := re.fullmatch(form.pattern, text):
            return GpuId(form, match)
    return None
