"""The MIG profiles of the simulated models."""

from typing import NamedTuple


class Profile(NamedTuple):
    id: int
    compute_slices: int
    memory_slices: int


_SHAPES = (Profile(19, 1, 1), Profile(14, 2, 2), Profile(9, 3, 4), Profile(5, 4, 4), Profile(0, 7, 8))

PROFILES = {
    model: {f"{shape.compute_slices}g.{shape.memory_slices * slice_gb}gb": shape for shape in _SHAPES}
    for model, slice_gb in (("H100", 10), ("A100", 5))
}
