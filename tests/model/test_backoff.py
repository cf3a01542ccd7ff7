from hypothesis import given
from hypothesis import strategies as st

from otel_dra.model.backoff import back_off


def test_the_pause_doubles_up_to_the_longest():
    assert [back_off(failures, 10, 60, jitter=False) for failures in range(1, 6)] == [10, 20, 40, 60, 60]


@given(st.integers(1, 10**9))
def test_jitter_takes_off_at_most_half(failures):
    whole = back_off(failures, 1, 30, jitter=False)
    assert whole / 2 <= back_off(failures, 1, 30) <= whole
