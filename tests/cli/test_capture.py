import json
import stat

import pytest
from msgspec.structs import replace

from otel_dra.model.errors import ConfigError, StartError
from otel_dra.service.inspection import capture_file
from otel_dra.simulator.node import SimulatedNode
from otel_dra.simulator.stories import busy_node
from tests.support.agent import config_for, otel_dra
from tests.support.inspection import SAMPLE, capture_of, invoke


def test_it_records_the_node_with_no_secret_of_the_config_or_the_environment(tmp_path, monkeypatch):
    monkeypatch.setenv("SOME_TOKEN", "swordfish")
    exporters = {"otlp_http": {"endpoint": "http://127.0.0.1:1", "headers": {"authorization": "swordfish"}}}
    with SimulatedNode(busy_node(duration=60)) as node:
        (tmp_path / "config").write_text(json.dumps(config_for(node, exporters)))
        result = invoke("capture", "--config", tmp_path / "config", "--output", tmp_path / "out")
    assert result.exit_code == 0
    assert len(capture_file.read(tmp_path / "out")) == 3
    assert b"swordfish" not in (tmp_path / "out").read_bytes()
    assert stat.S_IMODE((tmp_path / "out").stat().st_mode) == 0o600
    assert "[holds]" in invoke("explain", "pod", "gpu-test1/pod1", "--replay", tmp_path / "out").stdout


def test_a_capture_can_be_anonymized_later_with_its_own_threshold_and_sent_to_stdout(tmp_path):
    (tmp_path / "in").write_bytes(
        capture_of(replace(r, idle_threshold=0.4) for r in capture_file.read(SAMPLE))
    )
    content = invoke("capture", "--replay", tmp_path / "in", "--anonymize", "--output", "-").stdout_bytes
    assert [recording.idle_threshold for recording in capture_file.decode(content)] == [0.4] * 4
    assert b"notebook" not in content


def test_a_full_capture_ends_early_and_keeps_what_it_has(tmp_path, monkeypatch):
    recordings = capture_file.read(SAMPLE)
    monkeypatch.setattr(capture_file, "read", lambda path: recordings)
    monkeypatch.setattr(capture_file, "MAX_BYTES", 300_000)
    result = invoke("capture", "--replay", SAMPLE, "--output", tmp_path / "out.gz")
    assert "the capture ends here" in result.stderr
    assert (tmp_path / "out.gz").read_bytes()[:2] == b"\x1f\x8b"
    assert len(capture_file.decode((tmp_path / "out.gz").read_bytes())) == 2


def test_a_failure_leaves_the_old_file_and_no_other(tmp_path):
    (tmp_path / "out").write_text("old")
    with pytest.raises(StartError, match="no agent can be reached"):
        invoke("capture", "--socket", "absent.sock", "--output", tmp_path / "out")
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("out", "old")]


def test_a_wrong_output_or_count_is_named(tmp_path):
    with pytest.raises(StartError, match=r"cannot write .*No such file"):
        invoke("capture", "--replay", SAMPLE, "--output", tmp_path / "absent/out")
    with pytest.raises(ConfigError, match="is a directory"):
        invoke("capture", "--replay", SAMPLE, "--output", tmp_path)
    assert "at most 100" in invoke("capture", "--cycles", 101, "--output", tmp_path / "out").stderr


def test_a_damaged_file_exits_2_with_no_traceback(tmp_path):
    (tmp_path / "cut").write_bytes(SAMPLE.read_bytes()[:5000])
    result = otel_dra("top", "--replay", tmp_path / "cut")
    assert (result.returncode, result.stderr.count("\n")) == (2, 1)
    assert "the capture is damaged" in result.stderr
