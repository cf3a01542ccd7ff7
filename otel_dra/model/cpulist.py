"""Linux CPU lists, such as `0-3,7`."""

from __future__ import annotations

import functools
import re
from collections.abc import Iterable

MAX_CPU_ID = 8191  # The kernel's own limit is 8,192 CPUs.
MAX_LIST_LENGTH = 64 * 1024

_RANGE = re.compile(r"([0-9]{1,10})(?:-([0-9]{1,10}))?")


@functools.lru_cache(maxsize=64)
def parse_cpu_list(text: str) -> frozenset[int]:
    """The CPUs of a list in the plain form, which is all that the kernel and Kubernetes print."""
    if len(text) > MAX_LIST_LENGTH:
        raise ValueError(f"a CPU list of {len(text)} characters is over the limit of {MAX_LIST_LENGTH}")
    mask = 0  # Not a set, so that thousands of wide ranges stay quick.
    for part in text.split(",") if text.strip() else ():
        match = _RANGE.fullmatch(part.strip())
        if not match:
            raise ValueError(f'{part.strip()[:40]!r} is not a CPU or a range of CPUs, as in "0-3,7"')
        first, last = int(match[1]), int(match[2] or match[1])
        if first > last:
            raise ValueError(f"the CPU range {match[0]} runs backwards")
        if last > MAX_CPU_ID:
            raise ValueError(f"CPU {last} is over the limit of {MAX_CPU_ID}")
        mask |= (1 << last + 1) - (1 << first)
    return frozenset(cpu for cpu, bit in enumerate(reversed(f"{mask:b}")) if bit == "1")


def format_cpu_list(cpus: Iterable[int]) -> str:
    """The list as the kernel prints it: ascending and merged."""
    runs: list[list[int]] = []
    for cpu in sorted(set(cpus)):
        if runs and runs[-1][1] == cpu - 1:
            runs[-1][1] = cpu
        else:
            runs.append([cpu, cpu])
    return ",".join(str(first) if first == last else f"{first}-{last}" for first, last in runs)
