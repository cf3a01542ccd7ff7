"""What is counted for a GPU account."""

from __future__ import annotations

from otel_dra.allocation.accounts import Account, Measure
from otel_dra.allocation.interval import Interval
from otel_dra.allocation.values import Allocation
from otel_dra.model.catalog import allocation as catalog

TIME = Measure("gpu.time", catalog.GPU_TIME, catalog.USAGE_GPU_TIME)
ENERGY = Measure("gpu.energy", catalog.GPU_ENERGY, catalog.USAGE_GPU_ENERGY)

_STATES = {"unheld": ("busy", "free", "unknown"), "use": ("busy",)}


def states_of(account: Account) -> tuple[str, ...]:
    return _STATES.get(account.key[0], ("busy", "idle", "unknown"))


def book_reserved(interval: Interval, account: Account, seconds: float, holding: list[Allocation]) -> None:
    """Books whole-GPU seconds held, multiplied by the share granted. With an unknown share, nothing.

    `holding` is what held the device beside it. An account that is not there keeps its last share.
    """
    shares = [_share(allocation, holding) for allocation in account.allocations if allocation in holding]
    if shares and None not in shares:
        account.notes["share"] = min(sum(share or 0 for share in shares), 1.0)
    if "share" in account.notes:
        reserved = seconds * account.notes["share"]
        account.totals["gpu.reserved_time"] = account.totals.get("gpu.reserved_time", 0.0) + reserved
        interval.counters.add(catalog.USAGE_GPU_RESERVED_TIME, account.billed, reserved)


def _share(allocation: Allocation, holding: list[Allocation]) -> float | None:
    if allocation.source != "dra":
        return allocation.fraction
    # Claims that state no capacity share the device evenly, as do the containers of one claim.
    claims = [(other.claim_namespace, other.claim_name) for other in holding]
    own = (allocation.claim_namespace, allocation.claim_name)
    return (allocation.fraction or 1 / len(set(claims))) / claims.count(own)
