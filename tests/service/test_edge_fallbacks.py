"""When inotify fails, times are left unknown, the failure is told, and the watcher recovers."""

import errno
import shutil
import signal
import time
from pathlib import Path

import pytest

from otel_dra.model.catalog.agent import EDGE_FALLBACKS
from otel_dra.node import fallbacks, pulse, watcher
from otel_dra.node.edges import Edges
from otel_dra.node.inotify import Inotify
from otel_dra.service.config import parse_config
from otel_dra.service.inspection import address, client
from otel_dra.service.inspection.topics import EVIDENCE
from otel_dra.simulator.node import SimulatedNode
from otel_dra.simulator.scenario import from_plain
from tests.support.agent import Running, config_for
from tests.support.edges import job, only, refusal, times, watched
from tests.support.waiting import wait_for


def cause(seen):
    return seen.telemetry.sources[fallbacks.SOURCE].cause


def test_a_full_queue_leaves_times_unknown_and_loses_no_pod_that_is_still_there(caplog):
    limit = int(Path("/proc/sys/fs/inotify/max_queued_events").read_text())
    with watched(job("old", end=2), job(gpu=1, start=3, end=15)) as seen:
        observer, links = seen.node.observers.pop(), seen.node.host_root / "var/log/containers"
        (links / "0").touch()
        for n in range(limit + 1):
            (links / str(n % 2)).rename(links / str(1 - n % 2))
        seen.node.advance(10)
        seen.node.observers.append(observer)
        observer()
        old, new = map(seen.after(0).get, (pod.uid for pod in seen.node.scenario.pods))
        assert (times(old), old.gone, times(new), bool(new.sighting)) == (
            (None, None),
            True,
            (None, None),
            True,
        )
        assert (cause(seen), seen.telemetry.value(EDGE_FALLBACKS, reason="queue_overflow")) == (
            "queue_overflow",
            1,
        )
        assert times(seen.after(10)[seen.node.scenario.pods[1].uid]) == (None, 15)
        seen.after(fallbacks.OVERFLOW_SHOWN)
        assert cause(seen) == ""
    assert caplog.text.count("fs.inotify.max_queued_events") == 1


@pytest.mark.parametrize(
    ("number", "reason"), [(errno.ENOSPC, "watch_limit"), (errno.EACCES, "watch_refused")]
)
def test_a_pod_that_cannot_be_watched_has_no_end_time(monkeypatch, caplog, number, reason):
    with watched(job(start=1, end=14, cleanup=3), job("next", start=32, end=33)) as seen:
        first, second = (pod.uid for pod in seen.node.scenario.pods)
        with monkeypatch.context() as patch:
            real = Inotify.watch
            patch.setattr(Inotify, "watch", lambda *a: (refusal(number) if "-pod" in str(a[1]) else real)(*a))
            assert seen.after(10)[first].sighting
            assert cause(seen) == reason
            span = seen.after(10)[first]
            assert (times(span), span.gone) == ((1, None), True)
        seen.after(10)
        assert (times(seen.after(10)[second]), cause(seen)) == ((32, 33), "")
        assert (
            seen.telemetry.value(EDGE_FALLBACKS) == seen.telemetry.value(EDGE_FALLBACKS, reason=reason) == 1
        )
    assert caplog.text.count("short pods can be missed") == 1


@pytest.mark.parametrize(
    ("owner", "name", "number", "reason"),
    [(watcher, "Inotify", errno.EMFILE, "instance_limit"), (Inotify, "watch", errno.ENOSPC, "watch_limit")],
)
def test_an_agent_that_starts_with_no_watch_gets_them_when_it_can(monkeypatch, owner, name, number, reason):
    monkeypatch.setattr(owner, name, refusal(number))
    with watched(job(start=12, end=25)) as seen:
        assert (seen.reader.read(30).edges, seen.after(10), cause(seen)) == (Edges(), {}, reason)
        monkeypatch.undo()
        assert times(only(seen.after(10))) == (None, None)
        assert (times(only(seen.after(10))), cause(seen)) == ((None, 25), "")
        assert seen.telemetry.value(EDGE_FALLBACKS, reason=reason) == 1


def test_a_directory_of_links_that_is_replaced_is_watched_from_the_next_cycle():
    with watched(job(start=21, end=22)) as seen:
        links = seen.node.host_root / "var/log/containers"
        shutil.rmtree(links)
        seen.after(10)
        links.mkdir()
        seen.after(10)
        assert only(seen.after(10)).sighting
        assert fallbacks.SOURCE not in seen.telemetry.sources


def test_the_running_agent_knows_that_it_was_stopped_between_two_cycles(tmp_path):
    with SimulatedNode(from_plain({"gpus": [{"minor": 0}], "pods": [job()]})) as node:
        uid = node.scenario.pods[0].uid
        config = config_for(node, {"prometheus": None}, ["agent"], service={"interval": "10s"})
        with Running(config, tmp_path) as agent:
            socket = address.socket_path(parse_config(config))
            wait_for(lambda: client.answers(socket), "the control socket")
            snapshots = (evidence.snapshot for evidence in client.follow(socket, EVIDENCE, 60))
            assert next(snapshots).edges.watched
            agent.process.send_signal(signal.SIGSTOP)
            wait_for(lambda: ") T " in Path(f"/proc/{agent.process.pid}/stat").read_text(), "the stop")
            node.update(from_plain({"gpus": [{"minor": 0}]}))
            time.sleep(pulse.STANDSTILL + 1.5)
            agent.process.send_signal(signal.SIGCONT)
            edges = next(snapshots).edges
    assert (edges.watched, edges.spans[uid].gone, edges.spans[uid].ended) == (False, True, None)
