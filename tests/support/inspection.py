"""Scenes, captures and terminals, for the tests of `top`, `explain`, `capture` and `demo`."""

import contextlib
import fcntl
import functools
import os
import pty
import select
import struct
import subprocess
import termios
from unittest import mock

import pyte
from click.testing import CliRunner

from otel_dra.cli.feed import Replayed
from otel_dra.cli.main import group
from otel_dra.service.config import load_config
from otel_dra.service.inspection import capture_file
from otel_dra.service.inspection.recent import Recent
from otel_dra.service.inspection.replay import ReplayAgent
from otel_dra.service.inspection.topics import OVERVIEW
from tests.support.agent import OTEL_DRA, ROOT
from tests.support.waiting import wait_for

# Four cycles of the demo's node, as the first release wrote them. It is never made again.
SAMPLE = ROOT / "tests/data/captures/version-1.capture.gz"


@functools.cache
def sample_overview():
    return Replayed(load_config(None), SAMPLE, paced=False).one(OVERVIEW)


def scenes(rig, steps):
    """Of the rig's last cycle and of that many more."""
    recent = Recent(rig.agent)
    return [recent.add(rig.cycle), *(recent.add(rig.step().cycle) for _ in range(steps))]


def capture_of(recordings, **options):
    writer = capture_file.Writer()
    assert all(map(writer.add, recordings))
    return writer.content(**options)


def replayed(recordings):
    """The last cycle's points and all events, as the default processors hand them to an exporter."""
    stages = "{receivers: [agent], processors: [podresources, usage], exporters: [debug]}"
    config = load_config(
        None, ["exporters={debug: }", f"service.pipelines={{metrics: {stages}, logs: {stages}}}"]
    )
    agent, batches = ReplayAgent(config, recordings), []
    agent.exporters["debug"].export = batches.append
    with agent:
        for _ in recordings:
            agent.cycle()
            agent.flush()
    points = [batch.points for batch in batches if batch.signal == "metrics"][-1]
    return points, [event for batch in batches for event in batch.events]


def invoke(*arguments, env=None):
    """A command in this process, which is quicker. ConfigError and StartError are raised."""
    with mock.patch.dict(os.environ, env or {}):  # The demo sets variables of its own.
        return CliRunner().invoke(group, list(map(str, arguments)), catch_exceptions=False)


class Terminal:
    """The installed command on a pseudo-terminal, with an emulator to read its screen from."""

    def __init__(self, *arguments, size=(80, 24), env=None):
        self._master, self._slave = pty.openpty()
        self.screen = pyte.Screen(*size)
        self._stream = pyte.ByteStream(self.screen)
        self.written = b""
        self.resize(*size)
        self.modes_before = self.modes
        inherited = {k: v for k, v in os.environ.items() if k not in ("NO_COLOR", "COLUMNS", "LINES")}
        self.process = subprocess.Popen(
            [OTEL_DRA, *map(str, arguments)],
            stdin=self._slave,
            stdout=self._slave,
            stderr=self._slave,
            env={**inherited, "TERM": "xterm-256color", "PYTHONIOENCODING": "utf-8", **(env or {})},
            start_new_session=True,
        )

    @property
    def modes(self):
        return termios.tcgetattr(self._slave)

    def resize(self, columns, rows):
        self.screen.resize(rows, columns)
        fcntl.ioctl(self._slave, termios.TIOCSWINSZ, struct.pack("HHHH", rows, columns, 0, 0))

    def text(self):
        while select.select([self._master], [], [], 0)[0]:
            data = os.read(self._master, 65536)
            self.written += data
            self._stream.feed(data)
        return "\n".join(self.screen.display)

    def shows(self, *words):
        def found():
            text = self.text()
            assert all(word in text for word in words), text
            return text

        return wait_for(found, f"{words} on the screen")

    def press(self, keys):
        os.write(self._master, keys.encode())

    def wait(self):
        wait_for(lambda: self.text() and self.process.poll() is not None, "the exit")
        self.text()
        return self.process.returncode

    def __enter__(self):
        return self

    def __exit__(self, *_):
        with contextlib.suppress(AssertionError):
            self.process.terminate()
            self.wait()
        self.process.kill()
        os.close(self._master)
        os.close(self._slave)
