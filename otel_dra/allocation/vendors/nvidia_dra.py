"""From the NVIDIA DRA driver's name for a device to a GPU or MIG instance."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from msgspec.structs import replace

from otel_dra.allocation.inventory import Inventory
from otel_dra.allocation.values import Allocation
from otel_dra.allocation.vendors.row import NUMBER, Claimed, Found
from otel_dra.model.subjects import Device
from otel_dra.node.api.view import SliceDevice

GPU_DRIVER = "gpu.nvidia.com"

_BOARD = re.compile(rf"gpu-({NUMBER})")
_PROFILE = re.compile(r"(?P<slices>[1-9])g(?P<memory>[0-9]{1,4}gb)(?P<media>-?me)?")
_MIG_FORMS = (
    # The older form ends in the placement's size, and has no profile.
    re.compile(rf"gpu-(?P<minor>{NUMBER})-mig-(?P<profile>)(?P<id>{NUMBER})-(?P<start>{NUMBER})-{NUMBER}"),
    re.compile(rf"gpu-(?P<minor>{NUMBER})-mig-(?P<profile>.+)-(?P<id>{NUMBER})-(?P<start>{NUMBER})"),
)


class MigName(NamedTuple):
    minor: int
    profile: str
    profile_id: int
    start: int


def parse_mig_name(name: str) -> MigName | None:
    for form in _MIG_FORMS:
        if match := form.fullmatch(name):
            return MigName(int(match["minor"]), match["profile"], int(match["id"]), int(match["start"]))
    return None


def is_gpu(driver: str, name: str, published: SliceDevice | None) -> bool:
    """A VFIO device has a `uuid` too, but NVML cannot see it."""
    kind = published.attributes.get("type") if published else None
    return driver == GPU_DRIVER and kind in (None, "gpu", "mig") and not name.startswith("gpu-vfio-")


def find_claimed(claimed: Claimed, inventory: Inventory) -> Found:
    names = filter(None, map(parse_mig_name, claimed.all_claimed))
    found = find_device(claimed.name, claimed.published, claimed.from_cdi, names, inventory)
    mig = parse_mig_name(claimed.name)
    return found._replace(reason="mig_not_found") if mig and mig.minor in inventory.by_minor else found


def find_device(
    name: str,
    published: SliceDevice | None,
    from_cdi: tuple[int, int, int] | None,
    claimed: Iterable[MigName],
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

    if found := _proven_instance(mig, board, from_cdi, inventory):
        return found
    if not from_cdi and (
        only := _only_instance(mig, attributes, inventory.instances.get(board.id, []), claimed)
    ):
        return Found(only, f"{board.id} has only one instance that can be {name}", sure=False)
    return Found(None, f"neither NVML nor a CDI spec says which instance of {board.id} is {name}")


def _proven_instance(
    mig: MigName, board: Device, from_cdi: tuple[int, int, int] | None, inventory: Inventory
) -> Found | None:
    instances = inventory.instances.get(board.id, [])
    placed = [d for d in instances if (d.profile_id, d.placement_start) == (mig.profile_id, mig.start)]
    if len(placed) == 1:
        return Found(placed[0], f"NVML has profile {mig.profile_id} at placement {mig.start} of {board.id}")
    if from_cdi:
        _, gpu_instance, compute_instance = from_cdi
        if device := inventory.instance(board.id, gpu_instance, compute_instance):
            return Found(device, f"the claim's CDI spec grants GPU instance {gpu_instance} of {board.id}")
    return None


def _only_instance(
    mig: MigName, attributes: Mapping[str, object], instances: Iterable[Device], claimed: Iterable[MigName]
) -> Device | None:
    """The one instance of the name's profile, unless another claimed name may mean it too."""
    profile = _squeezed(str(attributes.get("profile", mig.profile)))
    alike = [d for d in instances if d.placement_start is None and profile in ("", _squeezed(d.profile))]
    on_board = {other for other in claimed if other.minor == mig.minor}
    rivals = [other for other in on_board if not profile or other.profile_id == mig.profile_id]
    return alike[0] if len(alike) == 1 and len(rivals) <= 1 else None


def stand_in(allocation: Allocation, inventory: Inventory) -> Device | None:
    """Its UUID was never read, so it goes by its board's and its claim's."""
    mig = parse_mig_name(allocation.name)
    board = inventory.by_minor.get(mig.minor) if mig else None
    profile = _PROFILE.fullmatch(mig.profile) if mig else None
    if board is None or profile is None:
        return None
    return replace(
        board,
        id=f"{board.id}/{allocation.claim_uid or allocation.holder.pod_uid}/{allocation.name}",
        parent=board.id,
        mig_mode=False,
        slices=int(profile["slices"]),
        profile=f"{profile['slices']}g.{profile['memory']}" + ("+me" if profile["media"] else ""),
    )


def _unless(device: Device | None) -> str:
    return "" if device else ", which NVML does not list"


def _squeezed(profile: str) -> str:
    return re.sub(r"[^a-z0-9]", "", profile.lower())
