import contextlib
import io
import os
import random
import shutil
import sqlite3
import threading
import time

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from otel_dra.model.catalog import delivery
from otel_dra.model.telemetry import Telemetry
from otel_dra.service import storage
from otel_dra.service.storage import Storage
from otel_dra.service.storage import file as storage_file
from otel_dra.service.storage import format as storage_format
from otel_dra.service.storage import log as storage_log
from otel_dra.service.storage.file import FILE_NAME, StorageFile
from tests.support.waiting import wait_for


@pytest.fixture(autouse=True)
def _patient(monkeypatch):
    monkeypatch.setattr(storage, "DISK_WAIT", 60)


class Opened:
    def __init__(self, directory, exporter="otlp", max_age=3600):
        self.telemetry = Telemetry()
        self.storage = Storage(directory and str(directory), self.telemetry)
        self.queue = self.storage.queue(exporter, "metrics", max_age, lambda: None)
        self.storage.open()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.storage.close()

    def cycle(self, *payloads):
        self.storage.save("ledger", payloads[-1])
        for payload in payloads:
            self.queue.put(payload, 1)
        self.storage.commit()

    def payloads(self):
        return [self.queue.read(entry) for entry in self.queue.entries]

    @property
    def problem(self):
        return self.telemetry.sources["storage"].problem


def test_the_constructor_touches_nothing(tmp_path):
    Storage(str(tmp_path / "new"), Telemetry()).queue("otlp", "logs", 1, print)
    assert not list(tmp_path.iterdir())


def test_with_no_directory_it_works_in_memory():
    with Opened(None) as opened:
        opened.cycle(b"a", b"b")
        assert (opened.storage.load("ledger"), opened.payloads()) == (b"b", [b"a", b"b"])


def test_a_senders_write_does_not_take_along_half_a_cycle(tmp_path):
    with Opened(tmp_path) as opened:
        opened.cycle(b"a", b"b")
        opened.storage.save("ledger", b"uncommitted")
        opened.queue.put(b"uncommitted", 1)
        opened.queue.remove(opened.queue.oldest(), {"at": b"a"})
    with Opened(tmp_path) as opened:
        assert (opened.storage.load("ledger"), opened.payloads()) == (b"b", [b"b"])
        assert opened.queue.position() == {"at": b"a"}


def test_a_backlog_is_not_kept_in_memory_and_gives_its_room_back(tmp_path):
    with Opened(tmp_path) as opened:
        for _ in range(10):
            opened.cycle(os.urandom(2**20))
        assert sum(entry.payload is not None for entry in opened.queue.entries) == 1
        while entry := opened.queue.oldest():
            opened.queue.remove(entry)
    assert (tmp_path / FILE_NAME).stat().st_size < 5 * 2**20


def test_an_unchanged_record_is_not_written_again(tmp_path):
    with Opened(tmp_path) as opened:
        sizes = set()
        for _ in range(3):
            opened.storage.save("ledger", bytes(100_000))
            opened.storage.commit()
            sizes.add((tmp_path / f"{FILE_NAME}-wal").stat().st_size)
    assert len(sizes) == 1


def test_a_second_agent_runs_in_memory_and_takes_over_when_the_first_ends(tmp_path):
    first = Opened(tmp_path)
    first.cycle(b"first")
    with Opened(tmp_path) as second:
        assert second.storage.load("ledger") == b"first"
        second.cycle(b"second")
        assert "another agent is using it" in second.problem
        assert second.payloads() == [b"second"]
        first.storage.close()
        second.cycle(b"third")
        assert second.problem is None
    with Opened(tmp_path) as later:
        assert (later.storage.load("ledger"), later.payloads()) == (b"third", [b"first", b"second", b"third"])


def killed_copy(tmp_path, cycles):
    """A directory as `kill -9` leaves it after so many cycles."""
    with Opened(tmp_path / "live") as opened:
        for number in range(1, cycles + 1):
            opened.cycle(b"%d" % number)
        return shutil.copytree(tmp_path / "live", tmp_path / "killed")


@pytest.mark.parametrize("left", ["live", "killed"])
def test_a_read_only_disk_gives_its_ledger_and_is_left_as_it_is(tmp_path, monkeypatch, left):
    killed_copy(tmp_path, 3)
    directory = tmp_path / left
    before = {path: path.read_bytes() for path in directory.iterdir()}
    with monkeypatch.context() as mounted:
        mounted.setattr(os, "statvfs", lambda path: os.statvfs_result([*[0] * 8, os.ST_RDONLY, 0]))
        opened = Opened(directory)
        assert opened.storage.load("ledger") == b"3"
        opened.cycle(b"4")
        assert "the disk is read-only" in opened.problem
        assert {path: path.read_bytes() for path in directory.iterdir()} == before
    with opened:
        opened.cycle(b"5")
        assert (opened.problem, opened.payloads()) == (None, [b"1", b"2", b"3", b"4", b"5"])
        assert opened.storage.load("unread/ledger") is None


def test_a_ledger_that_is_found_only_after_the_start_is_taken_over(tmp_path, monkeypatch):
    with Opened(tmp_path) as opened:
        opened.cycle(b"stored")
    answering, contents = threading.Event(), StorageFile.contents
    with monkeypatch.context() as hung:
        hung.setattr(StorageFile, "contents", lambda file: answering.wait() and contents(file))
        hung.setattr(storage, "OPEN_WAIT", 0.01)
        with Opened(tmp_path) as opened:
            answering.set()
            wait_for(lambda: opened.problem is None)
            opened.storage.save("ledger", b"afresh")
            assert not opened.storage.commit()
            assert (opened.storage.take_over(), opened.storage.take_over()) == (True, False)
            assert opened.storage.load("ledger") == b"stored"
            assert opened.storage.commit()


def test_a_ledger_that_turns_up_where_there_was_none_is_set_aside(tmp_path, caplog):
    with Opened(tmp_path / "volume" / "storage") as opened:
        opened.cycle(b"stored")
    (tmp_path / "mount").touch()
    with Opened(tmp_path / "mount" / "storage") as opened:
        assert opened.storage.commit()
        (tmp_path / "mount").unlink()
        (tmp_path / "volume").rename(tmp_path / "mount")
        opened.cycle(b"afresh")
        assert not opened.storage.take_over()
    with Opened(tmp_path / "mount" / "storage") as opened:
        assert [opened.storage.load(key) for key in ("ledger", "unread/ledger")] == [b"afresh", b"stored"]
    assert caplog.text.count("kept there under unread/") == 1


def test_a_file_that_was_emptied_after_a_clean_stop_is_told_of(tmp_path, caplog):
    with Opened(tmp_path) as opened:
        opened.cycle(b"a")
    assert not caplog.text
    (tmp_path / FILE_NAME).write_bytes(b"")
    with Opened(tmp_path) as opened:
        assert opened.problem is None
    assert caplog.text.count("is empty") == 1


@pytest.mark.parametrize("cycles", [1, 5, 6, 12])
def test_a_kill_alone_is_not_taken_for_a_loss(tmp_path, caplog, cycles):
    with Opened(killed_copy(tmp_path, cycles)) as opened:
        assert (opened.storage.went_back, caplog.text) == (False, "")


@pytest.mark.parametrize("at", [16, 40, 1000])
def test_damage_in_the_log_is_told_and_costs_only_the_last_few_cycles(tmp_path, caplog, at):
    directory = killed_copy(tmp_path, 23)
    log = directory / f"{FILE_NAME}-wal"
    log.write_bytes(damaged := overwritten(log.read_bytes(), at, b"\xff" * 4))
    with Opened(directory) as opened:
        kept = len(opened.payloads())
        assert 23 - storage.CHECKPOINT_CYCLES <= kept == int(opened.storage.load("ledger"))
        opened.cycle(b"next")
        again = shutil.copytree(directory, tmp_path / "again")
    with Opened(again) as opened:
        assert opened.storage.load("ledger") == b"next"
    assert caplog.text.count("was damaged") == caplog.text.count(f"go back by {23 - kept} commits") == 1
    assert (directory / "otel-dra.damaged-wal").read_bytes() == damaged


@pytest.fixture(scope="module")
def sound_log(tmp_path_factory):
    return (killed_copy(tmp_path_factory.mktemp("log"), 7) / f"{FILE_NAME}-wal").read_bytes()


@given(st.integers(0, 40_000), st.binary(max_size=24))
def test_a_log_that_a_kill_cut_short_is_not_called_damaged(sound_log, length, junk):
    assert storage_log.lost_commits(io.BytesIO(sound_log[:length] + junk), 4096) == 0


def test_a_log_that_is_removed_under_the_agent_loses_nothing(tmp_path):
    with Opened(tmp_path / "live") as opened:
        opened.cycle(b"a")
        (tmp_path / "live" / f"{FILE_NAME}-wal").unlink()
        opened.cycle(b"b")
        shutil.copytree(tmp_path / "live", tmp_path / "killed")
    with Opened(tmp_path / "killed") as opened:
        assert opened.payloads() == [b"a", b"b"]


def test_a_directory_that_cannot_be_made_is_used_once_it_can(tmp_path, caplog):
    (tmp_path / "blocked").touch()
    with Opened(tmp_path / "blocked" / "storage") as opened:
        opened.cycle(b"a")
        opened.cycle(b"b")
        assert caplog.text.count("Not a directory") == 1
        (tmp_path / "blocked").unlink()
        opened.storage.commit()
    with Opened(tmp_path / "blocked" / "storage") as opened:
        assert opened.payloads() == [b"a", b"b"]


def test_a_full_disk_keeps_the_backlog_readable_and_catches_up(tmp_path, monkeypatch):
    # SQLite fails at this limit exactly as it does when the disk is full.
    monkeypatch.setattr(storage_file, "_SETTINGS", storage_file._SETTINGS + "PRAGMA max_page_count = 20;")
    with Opened(tmp_path) as opened:
        opened.cycle(bytes(40_000), b"on disk")
        opened.cycle(b"x" * 40_000, b"last")
        assert "the disk is full" in opened.problem
        assert opened.payloads() == [bytes(40_000), b"on disk", b"x" * 40_000, b"last"]
        opened.queue.remove(opened.queue.oldest())
        wait_for(lambda: opened.problem is None)
    with Opened(tmp_path) as opened:
        assert opened.payloads() == [b"on disk", b"x" * 40_000, b"last"]


def test_memory_is_bounded_while_the_disk_takes_nothing(tmp_path, monkeypatch):
    monkeypatch.setattr(storage, "MAX_UNWRITTEN_BYTES", 6)
    with Opened(tmp_path), Opened(tmp_path) as locked_out:
        events = locked_out.storage.queue("otlp", "logs", 60, lambda: None)
        events.put(b"ev", 1)
        locked_out.cycle(b"aa", b"bb", b"cc")
        assert (locked_out.payloads(), events.read(events.oldest())) == ([None, b"bb", b"cc"], b"ev")


def test_a_removed_directory_is_made_again(tmp_path, caplog):
    with Opened(tmp_path / "storage") as opened:
        opened.storage.save("old", b"kept")
        opened.cycle(b"a")
        shutil.rmtree(tmp_path / "storage")
        opened.cycle(b"b")
    with Opened(tmp_path / "storage") as opened:
        assert (opened.storage.load("old"), opened.payloads()) == (b"kept", [b"b"])
    assert "was removed or replaced" in caplog.text


def test_a_hung_disk_stalls_no_cycle_and_is_caught_up_with(tmp_path, monkeypatch):
    answering, write = threading.Event(), StorageFile.write
    with Opened(tmp_path) as opened:
        opened.cycle(b"head")
        opened.cycle(b"on disk")
        with monkeypatch.context() as hung:
            hung.setattr(StorageFile, "write", lambda *arguments: answering.wait() and write(*arguments))
            hung.setattr(storage, "DISK_WAIT", 0.01)
            opened.cycle(b"a")
            hung.setattr(storage, "DISK_WAIT", 600)  # Having waited once, it does not wait again.
            opened.cycle(b"b")
            assert "the disk has not answered" in opened.problem
            with pytest.raises(OSError, match="cannot be read now"):
                opened.payloads()
            hung.setattr(storage, "UNREADABLE_AFTER", 0)
            assert opened.payloads() == [b"head", None, b"a", b"b"]
            answering.set()
        wait_for(lambda: opened.problem is None and not opened.storage._is_stalled())
    with Opened(tmp_path) as opened:
        assert opened.payloads() == [b"head", b"on disk", b"a", b"b"]


def test_a_file_that_never_opens_does_not_stop_the_start(tmp_path, monkeypatch):
    monkeypatch.setattr(storage, "OPEN_WAIT", 0.01)
    os.mkfifo(tmp_path / FILE_NAME)
    with Opened(tmp_path) as opened:
        opened.cycle(b"a")
        assert "the disk has not answered" in opened.problem
        assert opened.payloads() == [b"a"]


def test_a_newer_format_is_left_untouched(tmp_path):
    with Opened(tmp_path) as opened:
        opened.cycle(b"a")
    with contextlib.closing(sqlite3.connect(tmp_path / FILE_NAME)) as db:
        db.executescript("DROP TABLE entries; PRAGMA user_version = 2")
    before = (tmp_path / FILE_NAME).read_bytes()
    with Opened(tmp_path) as opened:
        opened.cycle(b"b")
        assert "has format 2, from a newer release" in opened.problem
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [before]


@pytest.mark.parametrize(("max_age", "left"), [(3600, [b"a"]), (1e-6, [])])
def test_the_queue_of_a_removed_exporter_lasts_until_its_age_limit(tmp_path, max_age, left):
    with Opened(tmp_path, "old", max_age) as opened:
        opened.cycle(b"sent", b"a")
        opened.queue.remove(opened.queue.oldest(), {"at": b"1"})
    with Opened(tmp_path, "new") as opened:
        opened.storage.commit()
        assert opened.telemetry.value(delivery.DROPPED, exporter="old", reason="expired") == 1 - len(left)
    with Opened(tmp_path, "old") as opened:
        assert (opened.payloads(), bool(opened.queue.position())) == (left, bool(left))


def test_a_clock_stepped_forward_expires_nothing(tmp_path, monkeypatch):
    with Opened(tmp_path) as opened:
        opened.cycle(b"a")
        monkeypatch.setattr(time, "time", lambda: 4e9)
        opened.cycle(b"b")
        assert opened.queue.oldest().expires > time.monotonic()


PAYLOADS = [random.Random(n).randbytes(3000) for n in range(40)]


@pytest.fixture(scope="module")
def sound_file(tmp_path_factory):
    directory = tmp_path_factory.mktemp("sound")
    file = StorageFile(str(directory), print)
    rows = [
        (storage_format.Row(n, "otlp", "metrics", time.time(), 3600, 1, 3000), p)
        for n, p in enumerate(PAYLOADS, 1)
    ]
    file.write({"ledger": b"totals"}, rows, ())
    file.close()
    return (directory / FILE_NAME).read_bytes()


def overwritten(data, at, junk):
    return data[:at] + junk + data[at + len(junk) :]


@pytest.mark.parametrize(
    ("damage", "at_least"),
    [
        (lambda data: overwritten(data, 0, b"\xff" * 4096), 40),
        (lambda data: overwritten(data, 20 * 4096, b"\xff" * 4096), 39),
        (lambda data: data[: 30 * 4096], 24),
    ],
    ids=["first page", "a page in the middle", "truncated"],
)
def test_what_is_readable_in_a_damaged_file_is_kept(tmp_path, sound_file, damage, at_least, caplog):
    (tmp_path / FILE_NAME).write_bytes(damage(sound_file))
    with Opened(tmp_path) as opened:
        assert (opened.problem, opened.storage.load("ledger")) == (None, b"totals")
        assert len(set(opened.payloads()) & set(PAYLOADS)) >= at_least
    assert "was damaged" in caplog.text
    assert (tmp_path / "otel-dra.damaged").exists()


def test_a_file_of_garbage_is_set_aside(tmp_path):
    (tmp_path / FILE_NAME).write_bytes(b"garbage" * 2000)
    with Opened(tmp_path) as opened:
        opened.cycle(b"a")
        assert opened.problem is None
    assert (tmp_path / "otel-dra.damaged").read_bytes().endswith(b"garbage" * 1000)


@settings(max_examples=25)
@given(st.integers(0, 44), st.integers(0, 200) | st.integers(0, 4095), st.binary(min_size=1, max_size=200))
def test_no_damage_yields_wrong_data_or_stops_the_writing(tmp_path_factory, sound_file, page, offset, junk):
    directory = tmp_path_factory.mktemp("damaged")
    damaged = overwritten(sound_file, page * 4096 + offset, junk)
    (directory / FILE_NAME).write_bytes(overwritten(damaged, 60, sound_file[60:64]))  # Not a newer format.
    with Opened(directory) as opened:
        assert set(opened.payloads()) <= {*PAYLOADS, None}
        opened.cycle(b"new")
        assert opened.problem is None
    with Opened(directory) as opened:
        assert opened.storage.load("ledger") == b"new"
        assert b"new" in opened.payloads()
