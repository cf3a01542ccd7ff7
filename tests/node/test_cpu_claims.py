import errno
import os
import threading
import time

import pytest

from otel_dra.model.telemetry import Telemetry
from otel_dra.node import cpu_claims
from otel_dra.node.cpu_claims import ClaimWatch
from tests.support.cpus import cpu_spec, write_claim
from tests.support.waiting import wait_for


@pytest.fixture
def watch(tmp_path):
    watch = ClaimWatch(tmp_path, Telemetry())
    watch.start()
    yield watch
    watch.close(time.monotonic() + 30)


def counts(watch):
    observed = watch.read()
    return observed.prepared, observed.unprepared, len(observed.claims)


def test_claims_found_at_the_start_are_sized_but_were_not_seen_prepared(tmp_path, watch):
    paths = [write_claim(tmp_path, uid, cpus) for uid, cpus in (("a", "0"), ("b", "1-3"), ("c", "0-1999"))]
    sizes = watch.read().sizes
    assert sizes.bounds == (1, 2, 4, 8, 16, 32, 64, 128, 256, 512, 1024)
    assert (sizes.counts, sizes.sum) == ((1, 0, 1, 0, 0, 0, 0, 0, 0, 0, 0, 1), 2004)
    paths[0].unlink()
    assert counts(watch) == (0, 1, 2)


def test_claims_that_are_gone_before_they_can_be_read_are_counted_once_each(tmp_path, watch):
    watch.read()
    for number in range(200):
        write_claim(tmp_path, f"uid-{number}", "1").unlink()
        if number % 17 == 0:
            watch.read()
    assert counts(watch) == (200, 200, 0)


def test_a_short_claim_in_the_single_file_is_counted_between_cycles(tmp_path, watch):
    watch.read()
    (tmp_path / "dra.cpu.json").write_text(cpu_spec({"a": "2-3"}))
    wait_for(lambda: watch._prepared == 1, "the watcher to read it")
    (tmp_path / "dra.cpu.json").write_text(cpu_spec({}))
    assert counts(watch) == (1, 1, 0)
    assert watch.read().sizes.sum == 2


def test_claims_that_have_ended_keep_their_cpus_for_one_reading(tmp_path, watch):
    old = write_claim(tmp_path, "old", "1")
    watch.read()
    short = write_claim(tmp_path, "short", "2-3")
    wait_for(lambda: watch._prepared == 1, "the watcher to read it")
    old.unlink()
    short.unlink()
    assert watch.read().ended == {"old": {1}, "short": {2, 3}}
    assert watch.read().ended == {}


@pytest.mark.parametrize(("limit", "kept"), [("MAX_ENDED_CLAIMS", 4), ("MAX_ENDED_CPUS", 2)])
def test_only_so_many_ended_claims_are_kept(tmp_path, watch, monkeypatch, limit, kept):
    monkeypatch.setattr(cpu_claims, limit, 4)
    paths = [write_claim(tmp_path, f"uid-{number}", "1-2") for number in range(6)]
    watch.read()
    for path in paths:
        path.unlink()
    observed = watch.read()
    assert (len(observed.ended), observed.unprepared) == (kept, 6)


def test_a_spec_that_is_rewritten_or_spoilt_for_a_while_is_one_claim(tmp_path, watch):
    watch.read()
    path = write_claim(tmp_path, "a", "1")
    assert counts(watch) == (1, 0, 1)
    path.write_text("{")
    assert counts(watch) == (1, 0, 1)
    write_claim(tmp_path, "a", "1")
    assert counts(watch) == (1, 0, 1)
    path.write_text("{")
    watch.read()
    path.unlink()
    assert counts(watch) == (1, 1, 0)


def test_a_directory_that_comes_late_is_watched(tmp_path, watch):
    tmp_path.rmdir()
    assert not watch.read().directory_exists
    tmp_path.mkdir()
    watch.read()
    write_claim(tmp_path, "a", "1").unlink()
    assert counts(watch) == (1, 1, 0)


def test_without_inotify_each_cycle_still_counts_what_it_sees(tmp_path, monkeypatch, caplog):
    def exhausted():
        raise OSError(errno.EMFILE, os.strerror(errno.EMFILE))

    monkeypatch.setattr(cpu_claims, "Inotify", exhausted)
    watch = ClaimWatch(tmp_path, Telemetry())
    watch.start()
    watch.read()
    write_claim(tmp_path, "a", "1")
    assert counts(watch) == (1, 0, 1)
    assert "max_user_instances" in caplog.text


def test_closing_ends_the_thread(tmp_path):
    before, watch = set(threading.enumerate()), ClaimWatch(tmp_path, Telemetry())
    watch.start()
    (thread,) = (thread for thread in set(threading.enumerate()) - before if thread.name == "cdi")
    watch.close(time.monotonic() + 30)
    assert not thread.is_alive()
