import contextlib
import os
import socket
import stat
import tempfile
import threading
from pathlib import Path

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from otel_dra.model.errors import StartError
from otel_dra.service.config import load_config
from otel_dra.service.inspection import address, capture_file, client, recent, server
from otel_dra.service.inspection.replay import ReplayAgent
from otel_dra.service.inspection.server import ControlServer
from otel_dra.service.inspection.topics import INPUT, OVERVIEW
from tests.support.inspection import SAMPLE
from tests.support.waiting import wait_for

RECORDINGS = capture_file.read(SAMPLE)


@pytest.fixture(autouse=True)
def directory(monkeypatch):
    """Not `tmp_path`, which can be too long for a socket's name."""
    with tempfile.TemporaryDirectory() as name:
        monkeypatch.setenv("TMPDIR", name)
        monkeypatch.setattr(address, "RUN_DIRECTORY", Path(name, "run"))
        yield Path(name)


@contextlib.contextmanager
def serving(*overrides):
    pipelines = "service.pipelines={logs: {receivers: [agent], exporters: [debug]}}"
    config = load_config(None, ["exporters={debug: }", pipelines, *overrides])
    with ReplayAgent(config, RECORDINGS) as agent, contextlib.closing(ControlServer(agent)) as control:
        control.started, control.agent = control.start(), agent
        control.cycle_done(agent.cycle())
        yield control


def ask(control):
    return next(client.follow(control.path, OVERVIEW, 60))


def connect(control, request=b""):
    connection = socket.socket(socket.AF_UNIX)
    connection.settimeout(60)
    connection.connect(str(control.path))
    if request:
        connection.sendall(request)
    return connection


def test_a_client_gets_the_last_cycle_and_then_each_new_one():
    with serving() as control:
        inputs = client.follow(control.path, INPUT, 60)
        times = [next(inputs).snapshot.time]
        for _ in range(3):
            control.cycle_done(control.agent.cycle())
        times += [next(inputs).snapshot.time for _ in range(3)]
    assert times == [recording.snapshot.time for recording in RECORDINGS]
    with pytest.raises(client.AgentGone, match="has stopped"):
        next(inputs)
    assert not control.path.exists()


def test_the_socket_and_its_directory_are_private(directory):
    with serving() as control:
        assert control.path.parent == directory / f"otel-dra-{os.geteuid()}"
        assert [stat.S_IMODE(p.stat().st_mode) for p in (control.path, control.path.parent)] == [0o600, 0o700]


def test_the_run_directory_is_used_where_it_exists():
    address.RUN_DIRECTORY.mkdir(mode=0o777)
    with serving() as control:
        assert control.path.parent == address.RUN_DIRECTORY
        assert ask(control).node == "node-a"


def test_a_directory_that_others_can_enter_is_not_used(directory, caplog):
    (directory / f"otel-dra-{os.geteuid()}").mkdir()
    (directory / f"otel-dra-{os.geteuid()}").chmod(0o777)
    with serving() as control:
        assert not control.started
    assert "not this user's own private directory" in caplog.text


def test_neither_end_talks_to_another_user(monkeypatch):
    with serving() as control:
        monkeypatch.setattr(os, "geteuid", lambda: os.getuid() + 1)
        with connect(control) as connection:
            assert connection.recv(4096).startswith(b"!it serves only its own user")
        with pytest.raises(StartError, match="another user's"):
            ask(control)


def test_a_second_agent_leaves_the_first_one_its_socket():
    with serving() as first:
        with serving() as second:
            assert (second.path, second.started) == (first.path, False)
        assert ask(first).node == "node-a"


def test_an_agent_that_reads_something_else_has_a_socket_of_its_own():
    with serving() as first, serving("receivers.nvml.library=/other/libnvidia-ml.so") as second:
        assert second.started and second.path != first.path
        assert ask(first) == ask(second)


def test_a_dead_agents_socket_is_replaced_and_any_other_file_is_left(directory, caplog):
    with socket.socket(socket.AF_UNIX) as dead:
        dead.bind(str(directory / "dead"))
    with serving(f"service.control.socket={directory}/dead") as control:
        assert ask(control).node == "node-a"
    (directory / "notes").write_text("mine")
    with serving(f"service.control.socket={directory}/notes") as control:
        assert not control.started
    assert (directory / "notes").read_text() == "mine"
    assert "a file is in the way" in caplog.text


def test_a_client_that_never_reads_delays_no_cycle_and_holds_a_bounded_backlog():
    with serving() as control, connect(control, b'{"topic": "input"}\n') as stuck:
        stuck.recv(1)
        for _ in range(200):
            control.cycle_done(control.agent.last)
        assert [len(waiting) <= INPUT.backlog for waiting in control._waiting.values()] == [True]
        assert len(ask(control).gpus[0].history) == recent.HISTORY


def test_clients_are_limited_and_one_that_has_left_frees_its_place():
    with serving() as control, contextlib.ExitStack() as stack:
        for _ in range(2 * server.MAX_CLIENTS):
            ask(control)
        for _ in range(server.MAX_CLIENTS):
            stack.enter_context(connect(control))
        with pytest.raises(StartError, match="8 clients at a time"):
            ask(control)
    wait_for(lambda: not any(thread.name == "client" for thread in threading.enumerate()), "threads to end")


def test_a_wrong_request_is_refused_and_harms_nothing():
    with serving() as control:

        @given(
            st.binary(max_size=600)
            | st.text(max_size=9).map(lambda t: msgspec.json.encode({"topic": f"x{t}"}))
        )
        def refused(request):
            with connect(control, request + b"\n") as connection:
                assert connection.recv(1) == b"!"

        refused()
        assert ask(control).node == "node-a"


def test_churn_does_not_push_an_xid_out_of_the_recent_events():
    with serving() as control:
        starts = control.agent.last
        control.cycle_done(control.agent.cycle())
        for _ in range(20):
            control.cycle_done(starts)
        events = ask(control).events
    assert sum(event.severity == "INFO" for event in events) == recent.MAX_EVENTS
    assert [event.holders for event in events if event.xid == 31] == [("vision/detector-0/ctr",)] * 3
