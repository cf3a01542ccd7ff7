import contextlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from otel_dra.model.cpulist import MAX_CPU_ID, MAX_LIST_LENGTH, format_cpu_list, parse_cpu_list

cpu_ids = st.integers(0, 40) | st.integers(0, MAX_CPU_ID)


@pytest.mark.parametrize(
    ("text", "cpus"),
    [("", []), ("\n", []), ("3", [3]), ("1-1", [1]), ("0-3,7\n", [0, 1, 2, 3, 7]), ("7, 0-1,1", [0, 1, 7])],
)
def test_lists_as_the_kernel_and_people_write_them_are_read(text, cpus):
    assert parse_cpu_list(text) == set(cpus)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("3-1", "backwards"),
        ("0-4294967295", "over the limit"),
        (str(MAX_CPU_ID + 1), "over the limit"),
        ("0," * MAX_LIST_LENGTH, "characters"),
        *((text, "not a CPU") for text in ("-1", "1-", "0-7:2", "0,,1", "all", "1 2", "\u0663", "9" * 5000)),
    ],
    ids=lambda text: ascii(text[:14]),
)
def test_a_bad_list_is_refused_with_its_cause(text, cause):
    with pytest.raises(ValueError, match=cause):
        parse_cpu_list(text)


@given(st.frozensets(cpu_ids))
def test_a_printed_set_reads_back(cpus):
    assert parse_cpu_list(format_cpu_list(cpus)) == cpus


@given(st.lists(st.tuples(cpu_ids, cpu_ids).map(sorted), max_size=8))
def test_ranges_in_any_order_give_their_union(ranges):
    text = ",".join(f"{first}-{last}" for first, last in ranges)
    assert parse_cpu_list(text) == {cpu for first, last in ranges for cpu in range(first, last + 1)}


@given(st.frozensets(cpu_ids, min_size=1))
def test_a_printed_list_ascends_and_has_a_part_for_each_run(cpus):
    firsts = [int(part.partition("-")[0]) for part in format_cpu_list(cpus).split(",")]
    assert firsts == sorted(cpu for cpu in cpus if cpu - 1 not in cpus)


@given(st.text("0123456789-, \n:N") | st.text())
def test_any_text_gives_cpus_in_range_or_a_value_error(text):
    with contextlib.suppress(ValueError):
        assert all(0 <= cpu <= MAX_CPU_ID for cpu in parse_cpu_list(text))
