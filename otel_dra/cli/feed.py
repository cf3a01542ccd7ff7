"""How `top`, `explain` and `capture` get at cycles: from the agent, the node itself or a capture."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Protocol, TypeVar

from msgspec import structs

from otel_dra.cli.feed_options import FeedChoice
from otel_dra.cli.foreground import interrupted_by_sigterm, silence_logs
from otel_dra.model.errors import RestartNeeded, StartError
from otel_dra.model.settings import Duration
from otel_dra.service.agent import Agent
from otel_dra.service.config import MIN_INTERVAL, Config, StorageSettings, load_config
from otel_dra.service.inspection import address, capture_file, client
from otel_dra.service.inspection.recent import Recent, Scene
from otel_dra.service.inspection.recording import Recording
from otel_dra.service.inspection.replay import ReplayAgent
from otel_dra.service.inspection.topics import Topic
from otel_dra.service.running import ONCE_TIMEOUT, without_jitter

T = TypeVar("T")

LOCAL_INTERVAL = 2.0
"""Seconds between cycles, at most, where someone is watching."""
_FIRST_PAUSE = 1.0
_REPLAY_PAUSE = 1.0


class Feed(Protocol):
    origin: str

    def follow(self, topic: Topic[T]) -> Iterator[T]:
        """An answer for each cycle, as they come."""

    def one(self, topic: Topic[T]) -> T:
        """One answer, as soon as there is a full one."""


class Attached:
    def __init__(self, path: Path, interval: float) -> None:
        self.origin = "from the agent"
        self._path, self._patience = path, 3 * interval + 60

    def follow(self, topic: Topic[T]) -> Iterator[T]:
        return client.follow(self._path, topic, self._patience)

    def one(self, topic: Topic[T]) -> T:
        return next(self.follow(topic))


class Local:
    def __init__(self, config: Config) -> None:
        self.origin = "read directly"
        interval = Duration(min(config.service.interval, LOCAL_INTERVAL))
        self.agent = Agent(_only_reading(without_jitter(config.with_service(interval=interval))))
        self.stopping = threading.Event()

    def follow(self, topic: Topic[T]) -> Iterator[T]:
        return map(topic.tell, self._scenes())

    def one(self, topic: Topic[T]) -> T:
        scenes = self._scenes()
        next(scenes)  # Utilisation takes two readings.
        return topic.tell(next(scenes))

    def _scenes(self) -> Iterator[Scene]:
        recent, service = Recent(self.agent), self.agent.config.service
        pause = min(service.interval, _FIRST_PAUSE)
        while not self.stopping.is_set():
            try:
                yield recent.add(self.agent.cycle(service.source_timeout or ONCE_TIMEOUT))
            except RestartNeeded as error:
                raise StartError(str(error)) from None
            self.stopping.wait(pause)
            pause = service.interval


class Replayed:
    def __init__(self, config: Config, path: Path, *, paced: bool) -> None:
        self.origin = f"replay of {path.name}"
        self._paced = paced
        self._recordings = capture_file.read(path)
        self._config = _only_reading(at_recorded_interval(config, self._recordings))
        self.stopping = threading.Event()

    def follow(self, topic: Topic[T]) -> Iterator[T]:
        for scene in self._scenes():
            yield topic.tell(scene)
            self.stopping.wait(_REPLAY_PAUSE if self._paced else 0)

    def one(self, topic: Topic[T]) -> T:
        *_, last = self._scenes()
        return topic.tell(last)

    def _scenes(self) -> Iterator[Scene]:
        with ReplayAgent(self._config, self._recordings) as agent:
            recent = Recent(agent)
            for _ in self._recordings:
                yield recent.add(agent.cycle())


@contextlib.contextmanager
def open_feed(choice: FeedChoice, *, paced: bool = False) -> Iterator[Feed]:
    """With `paced`, a capture is played slowly enough to be watched."""
    config = load_config(choice.path, choice.overrides)
    with contextlib.ExitStack() as stack:
        stack.enter_context(interrupted_by_sigterm())
        silence_logs()
        if choice.replay:
            replayed = Replayed(config, choice.replay, paced=paced)
            stack.callback(replayed.stopping.set)
            yield replayed
        elif path := choice.socket or (None if choice.local else _find_agent(config, choice)):
            yield Attached(path, config.service.interval)
        else:
            local = Local(config)
            stack.enter_context(local.agent)
            stack.callback(local.stopping.set)
            yield local


def at_recorded_interval(config: Config, recordings: Sequence[Recording]) -> Config:
    return config.with_service(interval=Duration(max(recordings[0].interval, MIN_INTERVAL)))


def _find_agent(config: Config, choice: FeedChoice) -> Path | None:
    paths = [address.socket_path(config)]
    if choice.any_agent and not config.service.control.socket:
        paths += sorted(address.default_directory().glob("agent-*.sock"))
    return next(filter(client.answers, paths), None)


def _only_reading(config: Config) -> Config:
    """No exporter, port or storage, as the agent may be using them."""
    pipelines = {
        name: structs.replace(pipeline, processors=(), exporters=())
        for name, pipeline in config.service.pipelines.items()
    }
    return config.with_service(storage=StorageSettings(), pipelines=pipelines)
