"""From the NVIDIA DRA driver's name for a device to a GPU or MIG instance."""

from __future__ import annotations

import re
from collections.abc import Collection
from typing import NamedTuple

from otel_dra.allocation.inventory import Inventory
from otel_dra.model.subjects import Device
from otel_dra.node.api.view import SliceDevice

GPU_DRIVER = "gpu.nvidia.com"

_N = "[0-9]{1,9}"
_BOARD = re.compile(rf"gpu-({_N})")
_MIG_FORMS = (
    # The older form ends in the placement's size, and has no profile.
    re.compile(rf"gpu-(?P<minor>{_N})-mig-(?P<profile>)(?P<id>{_N})-(?P<start>{_N})-{_N}"),
    re.compile(rf"gpu-(?P<minor>{_N})-mig-(?P<profile>.+)-(?P<id>{_N})-(?P<start>{_N})"),
)


class MigName(NamedTuple):
    minor: int
    profile: str
    profile_id: int
    start: int


class Found(NamedTuple):
    device: Device | None
    step: str
    sure: bool = True
    """False where it follows only from there being no other candidate."""


def parse_mig_name(name: str) -> MigName | None:
    for form in _MIG_FORMS:
        if match := form.fullmatch(name):
            return MigName(int(match["minor"]), match["profile"], int(match["id"]), int(match["start"]))
    return None


def is_gpu(driver: str, name: str, published: SliceDevice | None) -> bool:
    """A VFIO device has a `uuid` too, but NVML cannot see it."""
    kind = published.attributes.get("type") if published else None
    return driver == GPU_DRIVER and kind in (None, "gpu", "mig") and not name.startswith("gpu-vfio-")


def find_device(
    name: str,
    published: SliceDevice | None,
    from_cdi: tuple[int, int, int] | None,
    claimed: Collection[MigName],
    inventory: Inventory,
) -> Found:
    """`claimed` has every MIG name that a claim on this node holds."""
    attributes = published.attributes if published else {}
    if uuid := attributes.get("uuid"):
        device = inventory.by_id.get(str(uuid))
        return Found(device, f"the ResourceSlice gives {name} the UUID {uuid}{_unless(device)}")
    if match := _BOARD.fullmatch(name):
        device = inventory.by_minor.get(int(match[1]))
        return Found(device, f"{name} means minor number {match[1]}{_unless(device)}", sure=False)
    mig = parse_mig_name(name)
    if mig is None:
        return Found(None, f"{name} is in no known format, and no ResourceSlice gives its UUID")
    parent = attributes.get("parentUUID")
    board = inventory.by_id.get(str(parent)) if parent else inventory.by_minor.get(mig.minor)
    if board is None:
        return Found(None, f"{name} is on the GPU with minor number {mig.minor}{_unless(board)}")

    instances = inventory.instances.get(board.id, [])
    placed = [d for d in instances if (d.profile_id, d.placement_start) == (mig.profile_id, mig.start)]
    if len(placed) == 1:
        return Found(placed[0], f"NVML has profile {mig.profile_id} at placement {mig.start} of {board.id}")
    if from_cdi and (device := inventory.instance(board.id, from_cdi[1], from_cdi[2])):
        return Found(device, f"the claim's CDI spec grants GPU instance {from_cdi[1]} of {board.id}")

    profile = _squeezed(str(attributes.get("profile", mig.profile)))
    alike = [d for d in instances if d.placement_start is None and profile in ("", _squeezed(d.profile))]
    rivals = [m for m in claimed if m.minor == mig.minor and (not profile or m.profile_id == mig.profile_id)]
    if len(alike) == 1 and len(rivals) <= 1 and not from_cdi:
        return Found(alike[0], f"{board.id} has only one instance that can be {name}", sure=False)
    return Found(None, f"neither NVML nor a CDI spec says which instance of {board.id} is {name}")


def _unless(device: Device | None) -> str:
    return "" if device else ", which NVML does not list"


def _squeezed(profile: str) -> str:
    return re.sub(r"[^a-z0-9]", "", profile.lower())
