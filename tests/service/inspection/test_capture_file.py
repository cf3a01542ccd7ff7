import contextlib
import gzip
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from otel_dra.model.errors import ConfigError
from otel_dra.service.inspection import capture_file
from tests.support.inspection import SAMPLE, capture_of, replayed

RECORDINGS = capture_file.read(SAMPLE)
WHOLE = capture_of(RECORDINGS[:1])


def with_header(content=WHOLE, **changes):
    first, _, body = content.partition(b"\n")
    return json.dumps({**json.loads(first), **changes}).encode() + b"\n" + body


def test_a_capture_of_version_1_still_replays():
    points, events = replayed(RECORDINGS)

    def values(name, pod):
        return [p for p in points if p.metric.name == name and p.attributes.get("k8s.pod.name") == pod]

    (power,) = values("hw.power", "pod1")
    assert power.attributes.get("dra.claim.name") == "pod1-gpu"
    assert power.attributes.get("k8s.pod.label.team") == "platform"
    assert power.attributes.get("k8s.node.name") == "node-a"
    assert [p.value for p in values("dra.allocation.gpu.idle_duration", "notebook-0")] == [30]
    assert [p.value for p in values("dra.allocation.cpu.assigned", "preprocess-0")] == [16]
    hit = [e.attributes.get("k8s.pod.name") for e in events if e.name == "nvidia.gpu.xid"]
    assert hit == ["detector-0"] * 3
    assert sum(e.name == "dra.cpuset.violation" for e in events) == 1


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"", "not a capture"),
        (b'{"kind": "Pod"}\n', "not a capture"),
        (b"[" * 100_000, "not a capture"),
        (with_header(version=2), "version 2.*upgrade"),
        (with_header(cycles=3), "promises 3 cycles, and it has 1"),
        (with_header(cycles=0), "1 to 100"),
        (with_header(cycles="many"), "in its header"),
        (WHOLE[:-500], "checksum"),
        (WHOLE.replace(b"pod1", b"pod2"), "checksum"),
        (with_header(WHOLE[:-500], crc32=None), "in cycle 1"),
        (with_header(WHOLE.replace(b'"subject":0', b'"subject":99'), crc32=None), "refers to a device"),
        (with_header(WHOLE.replace(b'threshold":0.05', b'threshold":5'), crc32=None), "idle_threshold"),
        (with_header(WHOLE.replace(b'"time":', b'"time":9999'), crc32=None), "time is out of range"),
        (gzip.compress(WHOLE)[:-100], "cannot be decompressed"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_damaged_file_gets_an_error_with_its_name_and_the_cause(tmp_path, content, words):
    (tmp_path / "bad").write_bytes(content)
    with pytest.raises(ConfigError, match=f"bad: .*{words}"):
        capture_file.read(tmp_path / "bad")


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(ConfigError, match="absent: it cannot be read: No such file"):
        capture_file.read(tmp_path / "absent")


def test_a_capture_may_be_edited_once_its_checksum_is_out():
    (edited,) = capture_file.decode(with_header(WHOLE.replace(b'"pod1"', b'"mine"'), crc32=None))
    assert "mine" in {pod.name for pod in edited.snapshot.kubelet.pods}


def test_the_size_limit_holds_for_writing_and_after_decompression(monkeypatch):
    two = capture_of(RECORDINGS[:2], compress=True)
    monkeypatch.setattr(capture_file, "MAX_BYTES", len(WHOLE) + 1000)
    with pytest.raises(ValueError, match="over the limit"):
        capture_file.decode(two)
    writer = capture_file.Writer()
    assert [writer.add(recording) for recording in RECORDINGS[:2]] == [True, False]
    assert len(capture_file.decode(writer.content())) == 1


@given(st.integers(WHOLE.index(b"\n"), len(WHOLE) - 1), st.integers(1, 255))
def test_no_changed_byte_of_a_cycle_goes_unnoticed(place, bits):
    with pytest.raises(ValueError, match="damaged"):
        capture_file.decode(WHOLE[:place] + bytes([WHOLE[place] ^ bits]) + WHOLE[place + 1 :])


@given(st.integers(0, len(WHOLE)), st.integers(0, 50), st.binary(max_size=8))
def test_without_a_checksum_an_edit_gives_a_capture_or_a_value_error(place, length, patch):
    content = with_header(crc32=None)
    with contextlib.suppress(ValueError):
        assert len(capture_file.decode(content[:place] + patch + content[place + length :])) == 1
