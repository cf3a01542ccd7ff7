import pytest
from hypothesis import given
from hypothesis import strategies as st

from otel_dra.model.catalog.agent import DISCARDED_READINGS
from otel_dra.model.cpus import CpuTimes
from otel_dra.model.telemetry import Telemetry
from otel_dra.node.cpu_usage import UsageReader, parse_proc_stat

V1 = {"cpuset/c/cpuset.effective_cpus": "1\n", "cpuacct/c/cpuacct.usage": "2500000000\n"}
V2 = {"c/cpuset.cpus.effective": "1\n", "c/cpu.stat": "usage_usec 2500000\nuser_usec 7\n"}


def read(root, files):
    files = {"proc/stat": "cpu  0\n", **{f"sys/fs/cgroup/{name}": text for name, text in files.items()}}
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    telemetry = Telemetry()
    usage = UsageReader(root, telemetry).read({"id": "c", "vanished": "gone"}, frozenset({1}))
    return usage.effective, usage.usage, telemetry.value(DISCARDED_READINGS)


@pytest.mark.parametrize("files", [V1, V2])
def test_both_versions_read_alike_and_a_vanished_cgroup_is_normal(tmp_path, files, caplog):
    assert read(tmp_path, files) == ({"id": {1}}, {"id": pytest.approx(2.5)}, 0)
    assert not caplog.messages


@pytest.mark.parametrize(
    "files", [V1 | {"pids/c/pids.current": "0\n"}, V2 | {"c/cgroup.events": "populated 0\nfrozen 0\n"}]
)
def test_the_cgroup_of_an_ended_container_is_left_out(tmp_path, files):
    assert read(tmp_path, files) == ({}, {}, 0)


def test_usage_is_not_read_off_the_exclusive_cpus(tmp_path):
    assert read(tmp_path, V2 | {"c/cpuset.cpus.effective": "0,2\n"}) == ({"id": {0, 2}}, {}, 0)


@pytest.mark.parametrize(
    ("files", "effective", "named"),
    [
        (V2 | {"c/cpuset.cpus.effective": "0-4294967295\n"}, {}, "cpuset.cpus.effective"),
        (V2 | {"c/cpu.stat": "usage_usec many\n"}, {"id": {1}}, "cpu.stat"),
        ({"c/cpu.stat": "usage_usec 1\n"}, {}, "controllers"),
    ],
)
def test_a_bad_or_missing_file_is_counted_and_named(tmp_path, caplog, files, effective, named):
    assert read(tmp_path, files) == (effective, {}, 1)
    assert named in caplog.text


@given(st.dictionaries(st.integers(0, 500), st.lists(st.integers(0, 2**40), min_size=10, max_size=10)))
def test_every_tick_of_a_wanted_cpu_lands_in_one_state(rows):
    lines = [f"cpu{cpu} {' '.join(map(str, row))}" for cpu, row in rows.items()]
    text = "\n".join(["cpu  1 1 1 1 1 1 1 1 1 1", *lines, "intr 5 0"])
    assert parse_proc_stat(text.encode(), frozenset(range(0, 501, 2))) == {
        cpu: CpuTimes(sum(row[:3]) / 100, sum(row[5:8]) / 100, sum(row[3:5]) / 100)
        for cpu, row in rows.items()
        if cpu % 2 == 0
    }


@given(st.binary().filter(lambda junk: b"\n" not in junk))
def test_a_broken_line_costs_only_itself(junk):
    times = parse_proc_stat(b"cpu0 " + junk + b"\ncpu1 100 0 0 0 0 0 0 0\n", frozenset({0, 1}))
    assert times[1] == CpuTimes(1, 0, 0)
