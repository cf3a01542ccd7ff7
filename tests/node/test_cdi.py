import json
import logging
import os

import pytest
from hypothesis import given
from hypothesis import strategies as st

from otel_dra.model.catalog.agent import DISCARDED_READINGS
from otel_dra.model.cpulist import format_cpu_list
from otel_dra.model.errors import SourceError
from otel_dra.model.telemetry import Telemetry
from otel_dra.node.cdi import KIND, MAX_SPEC_BYTES, CpuSpecs, parse_spec
from tests.support.cpus import cpu_spec, write_claim

claim_sets = st.dictionaries(st.uuids().map(str), st.frozensets(st.integers(0, 500), min_size=1), max_size=5)

BAD_FILES = {
    "half-written": cpu_spec({"b": "4"})[:60],
    "empty": "",
    "binary": "\0\xff" * 50,
    "no kind": "{}",
    "not an object": "[1]",
    "deep": '{"x":' + "[" * 200_000,
    "oversized": cpu_spec({"b": "4"}) + " " * MAX_SPEC_BYTES,
    "huge range": cpu_spec({"b": "0-4294967295"}),
    "no CPUs": cpu_spec({"b": ""}),
    "many wide claims": cpu_spec({f"b{n}": f"{n}-8191" for n in range(5000)}),
    "devices of the wrong type": json.dumps({"kind": KIND, "devices": 7}),
    "foreign": json.dumps(
        {"kind": "dra.cpu/metadata", "devices": json.loads(cpu_spec({"b": "4"}))["devices"]}
    ),
}


@pytest.fixture
def telemetry():
    return Telemetry()


@pytest.fixture
def specs(tmp_path, telemetry, caplog):
    caplog.set_level(logging.INFO)
    return CpuSpecs(tmp_path, telemetry)


def test_specs_are_chosen_by_kind_in_either_layout(tmp_path, specs):
    write_claim(tmp_path, "a", "0-1")
    (tmp_path / "dra.cpu.json").write_text(cpu_spec({"b": "2", "c": "3,5"}))
    (tmp_path / "any-name.json").write_text(cpu_spec({"d": "6"}))
    assert specs.scan() == {"a": {0, 1}, "b": {2}, "c": {3, 5}, "d": {6}}


def test_temporary_files_and_a_spec_with_no_devices_pass_in_silence(tmp_path, specs, caplog):
    for name in ("spec.123.tmp", "dra.cpu456"):
        (tmp_path / name).write_text(cpu_spec({"a": "1"}))
    (tmp_path / "dra.cpu.json").write_text(cpu_spec({}))
    assert specs.scan() == {}
    assert not caplog.messages


def test_only_the_claims_own_variable_counts():
    device = {"name": "claim-a", "containerEdits": {"env": ["DRA_CPUSET_ASSIGNED=0-9", "DRA_CPUSET_a=1"]}}
    assert parse_spec(json.dumps({"kind": KIND, "devices": [device]}).encode()).claims == {"a": {1}}


@pytest.mark.parametrize("case", BAD_FILES)
def test_a_bad_file_is_skipped_counted_and_logged_once(case, tmp_path, specs, telemetry, caplog):
    write_claim(tmp_path, "a", "0-1")
    (tmp_path / "bad.json").write_bytes(BAD_FILES[case].encode("latin-1"))
    for _ in range(3):
        assert specs.scan() == {"a": {0, 1}}
    assert telemetry.value(DISCARDED_READINGS, source="cdi") == 1
    (line,) = caplog.messages
    assert str(tmp_path / "bad.json") in line


@pytest.mark.parametrize("make", [os.mkfifo, os.mkdir, lambda path: os.symlink(path, path)])
def test_what_is_not_a_file_is_skipped_without_waiting(make, tmp_path, specs, telemetry):
    make(tmp_path / "odd.json")
    assert specs.scan() == specs.scan() == {}
    assert telemetry.value(DISCARDED_READINGS, source="cdi") == 1


def test_a_bad_claim_does_not_cost_the_others_in_its_file(tmp_path, specs, caplog):
    (tmp_path / "dra.cpu.json").write_text(cpu_spec({"a": "1", "b": "3-2", "c": "4"}))
    assert specs.scan() == {"a": {1}, "c": {4}}
    assert "backwards" in caplog.text


def test_another_drivers_churn_is_logged_once(tmp_path, specs, caplog):
    for number in range(5):
        (tmp_path / f"gpu-claim_{number}.yaml").write_text("kind: k8s.gpu.nvidia.com/claim")
        specs.scan()
    assert len(caplog.messages) == 1


def test_a_mended_file_is_read_again(tmp_path, specs):
    path = write_claim(tmp_path, "a", "1")
    specs.scan()
    path.write_text("{")
    assert (specs.scan(), specs.in_doubt) == ({}, {"a"})
    write_claim(tmp_path, "a", "2")
    assert (specs.scan(), specs.in_doubt) == ({"a": {2}}, set())


def test_unchanged_claims_are_the_same_object(tmp_path, specs):
    write_claim(tmp_path, "a", "1")
    first = specs.scan()
    write_claim(tmp_path, "a", "1")
    assert specs.scan() is first


def test_a_directory_that_cannot_be_listed_is_an_error_but_a_missing_one_is_not(tmp_path, telemetry):
    assert CpuSpecs(tmp_path / "cdi", telemetry).scan() == {}
    (tmp_path / "cdi").touch()
    with pytest.raises(SourceError, match="cannot list"):
        CpuSpecs(tmp_path / "cdi", telemetry).scan()


@given(claim_sets)
def test_any_claims_read_back(claims):
    spec = parse_spec(cpu_spec({uid: format_cpu_list(cpus) for uid, cpus in claims.items()}).encode())
    assert (spec.claims, spec.problem) == (claims, "")


@given(claim_sets, st.data())
def test_a_cut_spec_gives_nothing_and_a_spoilt_one_never_raises(claims, data):
    text = cpu_spec({uid: format_cpu_list(cpus) for uid, cpus in claims.items()}).encode()
    at = data.draw(st.integers(0, len(text) - 1))
    cut = parse_spec(text[:at])
    assert cut.problem and not cut.claims
    assert len(parse_spec(text[:at] + data.draw(st.binary(max_size=4)) + text[at + 1 :]).claims) <= len(
        claims
    )
