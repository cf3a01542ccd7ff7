import contextlib
from pathlib import Path

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from otel_dra.allocation import ledger_format
from otel_dra.allocation.ledger import Ledger
from otel_dra.model.readings import GpuReading
from tests.support.ledger import Books, api, board, claim, pod, result, running

SAMPLE = Path(__file__).parents[1] / "data/ledger-1"
A, B = pod("a", claim("c", "gpu-0")), pod("b", claim("d", "gpu-1"))


def gpus(joules=0):
    return [GpuReading(board(minor), 0.0, joules) for minor in range(3)]


def story():
    """What the committed sample was written from: two holders, and a device whose claims are in doubt."""
    doubtful = [pod("x", claim("e", "gpu-2")), pod("y", claim("f", "gpu-2"))]
    return Books(gpus(), pods=[A, B, *doubtful], containers=running("a", "b", "x", "y")).step(gpus=gpus(100))


def test_downtime_is_unknown_time_for_survivors_and_ends_the_others_as_incomplete():
    books = story().restart().step(60, pods=[A], gpus=gpus(700)).step(gpus=gpus(800))
    assert books.booked(hw_id="GPU-0") == {("a", "idle"): 20, ("a", "unknown"): 60}
    assert books.booked("dra.allocation.gpu.energy", hw_id="GPU-0") == {
        ("a", "idle"): 200,
        ("a", "unknown"): 600,
    }
    assert books.gauge("idle_duration", "a") == 20
    assert len(books.logged("start")) == 2
    (end,) = books.logged("end")
    assert (end["k8s.pod.name"], end["dra.allocation.incomplete"]) == ("b", True)
    assert (
        end["dra.allocation.end_time"] - end["dra.allocation.start_time"]
        == end["dra.allocation.gpu.time.idle"]
        == 10
    )


def test_a_reboot_ends_every_allocation_and_keeps_the_bills():
    books = story().restart().step(300, boot_id="second", pods=[A], gpus=gpus(5))
    assert [event["dra.allocation.incomplete"] for event in books.logged("end")] == [True, True]
    assert len({event["dra.allocation.id"] for event in books.logged("start")}) == 3
    assert books.booked("dra.usage.gpu.time", k8s_namespace_name="team") == {(None, "idle"): 20}


def test_holders_outlive_a_restart_that_finds_the_kubelet_and_nvml_down():
    assert story().restart().step(pods=None, gpus=None).holders == {"GPU-0": ["a"], "GPU-1": ["b"]}


def test_the_layout_is_written_again_only_when_it_changes():
    books, writer = story(), ledger_format.LedgerWriter()
    writer.records(books.ledger)
    assert writer.records(books.step().ledger).keys() == {ledger_format.FIGURES}
    assert ledger_format.LAYOUT in writer.records(books.step(pods=[A]).ledger)


def test_a_ledger_of_format_1_opens_whole():
    books = story()
    books.ledger = Ledger({"gpu"})
    ledger_format.restore(books.ledger, (SAMPLE / "layout").read_bytes(), (SAMPLE / "figures").read_bytes())
    books.step(5, api=api({"e": [result("gpu-2")], "f": [result("gpu-2", admin_access=True)]}))
    assert books.booked() == {
        **{(name, "idle"): 10 for name in "abx"},
        **{(name, "unknown"): 5 for name in "abx"},
    }
    assert [event["k8s.pod.name"] for event in books.logged("start")] == ["a", "b", "x"]


@pytest.mark.parametrize(
    ("layout", "message"),
    [(b"", "damaged"), (b"\x81", "damaged"), (msgspec.msgpack.encode({"version": 99}), "format 99")],
)
def test_a_record_that_cannot_be_read_says_why(layout, message):
    with pytest.raises(ledger_format.UnreadableLedger, match=message):
        ledger_format.restore(Ledger({"gpu"}), layout, b"")


@given(st.data())
def test_any_damage_is_refused_or_leaves_a_ledger(data):
    records = [bytearray((SAMPLE / name).read_bytes()) for name in ("layout", "figures")]
    record = data.draw(st.sampled_from(records))
    record[data.draw(st.integers(0, len(record) - 1))] = data.draw(st.integers(0, 255))
    ledger, opened = Ledger({"gpu"}), False
    with contextlib.suppress(ledger_format.UnreadableLedger):
        ledger_format.restore(ledger, *map(bytes, records))
        opened = True
    assert bool(ledger.accounts) == opened
