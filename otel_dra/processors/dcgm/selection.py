"""dcgm-exporter's `--devices`: which GPUs and MIG instances get rows."""

from __future__ import annotations

import re

from otel_dra.model.cpulist import parse_cpu_list


class Selection:
    """`f`, or `g` and `i` joined by `+`, each with an optional list, as in `g:0,2-4+i`."""

    def __init__(self, text: str) -> None:
        self._flexible = text.strip() == "f"
        self._ids: dict[str, frozenset[int] | None] = {}
        for part in () if self._flexible else text.split("+"):
            match = re.fullmatch(r"([gi])(?::(.+))?", part.strip())
            try:
                if not match or match[1] in self._ids:
                    raise ValueError
                self._ids[match[1]] = parse_cpu_list(match[2]) if match[2] else None
            except ValueError:
                raise ValueError(
                    f'"{text[:80]}" does not select devices; write f, g, i, g+i, or a list such as g:0,2-4'
                ) from None

    def has_board(self, index: int, has_instances: bool) -> bool:
        return not has_instances if self._flexible else self._has("g", index)

    def has_instance(self, entity_id: int) -> bool:
        return self._flexible or self._has("i", entity_id)

    def _has(self, kind: str, number: int) -> bool:
        ids = self._ids.get(kind, ())
        return ids is None or number in ids
