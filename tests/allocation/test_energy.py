"""A board's energy adds up to its counter's rise."""

import pytest

from otel_dra.model.readings import GpuReading
from tests.support.ledger import Books, board, claim, pod

A = pod("a", claim("c", "gpu-0"))
ENERGY = "dra.allocation.gpu.energy"


def counter_at(joules):
    return [GpuReading(board(0), 0.0, joules)]


@pytest.mark.parametrize(("rise", "booked"), [(0.5, 0.5), (110_000, 110_000), (110_001, 0)])
def test_any_rise_counts_that_ten_kilowatts_can_give_with_a_second_to_spare(rise, booked):
    books = Books(counter_at(7), pods=[A]).step(gpus=counter_at(7 + rise))
    assert sum(books.booked(ENERGY).values()) == booked


@pytest.mark.parametrize(
    ("afterwards", "expected"),
    [
        ([], {(None, "unknown"): 1500, (None, "free"): 1500}),
        ([pod("b", resources={"nvidia.com/gpu": ("odd",)})], {(None, "unknown"): 3000}),
    ],
    ids=["free", "perhaps held"],
)
def test_the_energy_of_a_holder_that_left_before_the_counter_was_read_is_no_ones(afterwards, expected):
    books = Books(counter_at(0), pods=[A]).step(gpus=counter_at(None)).step(pods=afterwards)
    assert books.step(gpus=counter_at(3000)).booked(ENERGY) == expected
