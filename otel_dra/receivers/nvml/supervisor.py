"""Keeps one child reading the healthy boards, whatever the others, the library or the driver do."""

from __future__ import annotations

import time
from collections.abc import Callable
from dataclasses import dataclass, field

from otel_dra.model.errors import Problem, RestartNeeded, SourceError
from otel_dra.model.telemetry import Telemetry
from otel_dra.receivers.nvml import wire
from otel_dra.receivers.nvml.connection import Child
from otel_dra.receivers.nvml.driver import Driver, remedy
from otel_dra.receivers.nvml.suspects import LONGEST_PAUSE, Pause, Suspects

MAX_UNKILLABLE = 4
"""Killed children that the driver may hold before no more are started. Trials stop at half as many."""
PAUSE_WITHOUT_LIBRARY = 300.0
"""Seconds. A library that appears is noticed sooner, by its file."""
TOP_UP = 10.0
"""Seconds. The driver's sample buffer holds little more than this."""

STUCK = Problem(
    "the NVIDIA driver does not answer",
    "See the node's kernel log; it may need a GPU reset or a reboot",
    cause="nvml_broken",
    joint=". ",
)
RELEASED = Problem(
    "NVML is released on request",
    "Send SIGUSR2, or remove the release file, to resume",
    cause="nvml_released",
    joint=". ",
)


@dataclass
class Answer:
    identity: wire.Identity
    reading: wire.Reading
    continuous: bool
    """Whether its means are over the time since the last cycle."""


@dataclass
class Outcome:
    """One cycle's news. All is by NVML's index."""

    answers: dict[int, Answer] = field(default_factory=dict)
    identities: dict[int, wire.Identity] = field(default_factory=dict)
    states: dict[int, str] = field(default_factory=dict)
    count: int = 0
    simulated: bool = False
    starting: bool = False
    """A child is on its way up, so that a board's silence says nothing about it."""


class Supervisor:
    def __init__(
        self,
        driver: Driver,
        telemetry: Telemetry,
        on_xid: Callable[[wire.Xid, int], None],
        *,
        interval: float,
        stall_timeout: float,
        hold: bool,
    ) -> None:
        self._driver = driver
        self._telemetry = telemetry
        self._on_xid = on_xid
        self._interval = interval
        self._limit = stall_timeout
        self._hold = hold
        self._released = False
        self._let_go = False
        """Set from a release until the cycle has cleared away the children that it killed."""
        self._child: Child | None = None
        self._leaving: Child | None = None
        """The child before, which watches for XIDs until its successor does."""
        self._trial: Child | None = None
        self._killed: list[Child] = []
        self._suspects = Suspects()
        self._outdated = False
        self._boards: list[str] = []
        self._count = 0
        self._cycle = 0
        self._pause = Pause()
        self._problem = ""
        self._fingerprint: object = None
        self._mismatched_with: str | None = None
        self._mismatch_is_news = False

    def read(
        self, monotonic: float, until: float, *, processes: bool, release: bool, samples: bool = False
    ) -> Outcome:
        self._cycle += 1
        budget = min(max(until - time.monotonic(), 0.0), self._limit)
        request = wire.Request(self._cycle, monotonic, budget, processes, samples)
        self._killed = [child for child in self._killed if not child.gone()]
        for child in self._children():
            child.begin_cycle()
        if release or self._released or self._let_go:
            self._clear_away()
        if release or self._released:
            raise SourceError(RELEASED)
        self._judge_trial()
        self._review(request)
        outcome = Outcome()
        while reader := self._child or self._start(monotonic):
            reader.read(request, until, self._limit)
            self._refuse_if_released()
            self._gather(outcome)
            if not reader.ended:
                break
            self._end(reader, monotonic)
            if time.monotonic() >= until:
                break
        if self._child is None and self._problem not in ("", STUCK):
            self._leaving = self._dismiss(self._leaving)
            raise SourceError(self._problem)
        if self._child and self._child.answered:
            self._leaving = self._dismiss(self._leaving)
            self._begin_trial(request)
        outcome.states = dict(self._suspects.states)
        outcome.starting = self._problem != STUCK and not (
            self._child and (self._child.answered or self._child.silent(self._limit))
        )
        return outcome

    def release(self) -> None:
        """Safe from any thread. The end of a process is the one sure way to close all of its handles."""
        self._released = self._let_go = True
        for child in self._children():
            child.kill()

    def resume(self) -> None:
        self._released = False

    def close(self, deadline: float) -> None:
        self.release()
        for child in [*self._children(), *self._killed]:
            while not child.gone() and time.monotonic() < deadline - 0.05:
                time.sleep(0.005)

    def _children(self) -> list[Child]:
        return [child for child in (self._leaving, self._child, self._trial) if child]

    def _dismiss(self, child: Child | None) -> Child | None:
        """Returns None, to put in its place."""
        if child:
            child.close()
            self._killed.append(child)
        return None

    def _refuse_if_released(self) -> None:
        if self._released or self._let_go:
            self._clear_away()
            raise SourceError(RELEASED)

    def _clear_away(self) -> None:
        self._let_go = False
        self._child = self._dismiss(self._child)
        self._leaving = self._dismiss(self._leaving)
        self._trial = self._dismiss(self._trial)
        # What was wrong before a reset or a change of driver says nothing of what comes after.
        self._suspects, self._pause, self._problem = Suspects(), Pause(), ""

    def _review(self, request: wire.Request) -> None:
        """Retires the child if it is stuck, or sees the node as it no longer is."""
        child = self._child
        if child is None or child.ended:
            return
        if (boards := self._driver.boards()) != self._boards:
            self._boards, self._suspects, self._outdated = boards, Suspects(), True
        if (index := child.stalled(self._limit)) is not None:
            self._isolate(child, index, "does not answer")
            self._outdated = True
        elif child.stuck(self._limit):
            self._problem, self._outdated = STUCK, True
            if not child.answered:
                self._child = self._dismiss(child)
                self._wait(STUCK, request.monotonic)
                return
        if self._outdated and sum(not killed.gone() for killed in self._killed) < MAX_UNKILLABLE - 1:
            self._retire(child)
            child.ask(request)  # Only this one can say what has happened since the last cycle.

    def _retire(self, child: Child) -> None:
        self._dismiss(self._leaving)
        self._leaving, self._child = child, None

    def _start(self, now: float) -> Child | None:
        if now < self._pause.until and self._driver.fingerprint() == self._fingerprint:
            return None
        if sum(not killed.gone() for killed in self._killed) >= MAX_UNKILLABLE:
            self._problem = STUCK
            return None
        self._fingerprint, self._boards, self._outdated = (
            self._driver.fingerprint(),
            self._driver.boards(),
            False,
        )
        options = wire.Options(
            self._driver.libraries(),
            self._hold,
            unread=tuple(self._suspects.unread),
            untouched=tuple(self._suspects.untouched),
            top_up=TOP_UP if self._hold and self._interval > 1.2 * TOP_UP else None,
        )
        try:
            self._child = Child(options, self._on_xid)
        except OSError as error:
            self._wait(f"cannot start the process that reads NVML: {error}", now)
        self._refuse_if_released()  # A request that came just now did not see this child.
        return self._child

    def _gather(self, outcome: Outcome) -> None:
        for child in (self._leaving, self._child):
            if child is None or not child.count:
                continue
            child.drain()
            if child is self._child and child.count != self._count:
                self._outdated = bool(child.options.unread or child.options.untouched)
                self._count, self._suspects = child.count, Suspects()
                outcome.answers.clear()
                outcome.identities.clear()
            self._mismatch_is_news = True
            outcome.count, outcome.simulated = child.count, child.simulated
            outcome.identities.update(child.identities)
            for index, reading in child.readings.items():
                if child is self._child:
                    self._suspects.note(index, reading.state)
                    self._problem, self._pause = "", Pause()
                if reading.state == wire.OK and index not in outcome.answers:
                    outcome.answers[index] = Answer(
                        child.identities[index], reading, index in child.continuous
                    )
                for reason, amount in reading.discarded:
                    self._telemetry.discard("nvml", reason, amount)

    def _end(self, child: Child, now: float) -> None:
        """Deals with a child that has died or given up. Unless it pauses, another is started at once."""
        reason, detail = child.failure or (wire.BROKEN, f"its process ended: {child.cause_of_death()}")
        if reason == wire.BROKEN and child.working:
            self._isolate(child, [*child.working][-1], f"crashed the NVML reader ({detail})")
        elif not child.answered:
            self._child = self._dismiss(child)
            self._fail(reason, detail, child.library, now)
            return
        elif reason == wire.BROKEN:
            self._telemetry.warn("nvml replaced", f"nvml: starting NVML afresh, because {detail}")
        self._retire(child)

    def _fail(self, reason: str, detail: str, library: str, now: float) -> None:
        problem = remedy(reason, detail, library)
        if reason == wire.MISMATCH:
            # A mismatch that was there from the start has just survived a restart, so another is no cure.
            version = self._driver.version()
            changed = self._mismatched_with not in (None, version)
            self._mismatched_with = version
            if (self._mismatch_is_news or changed) and self._driver.is_injected(library):
                raise RestartNeeded(f"the NVIDIA driver has changed, and {library} no longer matches it")
        elif reason == wire.NO_DRIVER:
            self._mismatch_is_news = True
        self._suspects = Suspects()
        missing = reason == wire.NO_LIBRARY and not wire.plugin_of(library)
        self._wait(problem, now, PAUSE_WITHOUT_LIBRARY if missing else LONGEST_PAUSE)

    def _wait(self, problem: str, now: float, longest: float = LONGEST_PAUSE) -> None:
        self._problem = problem
        self._pause.extend(now, self._interval, longest)
        self._pause.until = max(self._pause.until, now + 1e-6)

    def _isolate(self, child: Child, index: int, what: str) -> None:
        identity = child.identities.get(index)
        self._suspects.isolate(index, identity is not None and index not in child.options.unread)
        self._telemetry.warn(
            f"nvml isolated {index}",
            f"nvml: GPU {index}{f' ({identity.uuid})' if identity else ''} {what}. It is left out until it "
            "answers again; see the node's kernel log, and reset the GPU if it does not",
        )

    def _begin_trial(self, request: wire.Request) -> None:
        """Reads a suspect in a child of its own, which no cycle waits for."""
        if self._trial or not self._suspects.states or len(self._killed) >= MAX_UNKILLABLE // 2:
            return
        index = self._suspects.next_for_trial(request.monotonic, self._interval)
        if index is not None:
            try:
                self._trial = Child(
                    wire.Options(self._driver.libraries(), self._hold, only=index), self._on_xid
                )
            except OSError:
                return
            self._trial.ask(request._replace(budget=self._limit))
            self._refuse_if_released()

    def _judge_trial(self) -> None:
        trial = self._trial
        if trial is None or trial.options.only is None:
            return
        index, verdict = trial.options.only, trial.last_state
        if verdict == wire.OK or trial.count not in (0, self._count):
            self._suspects.acquit(index)
            self._outdated = True  # A board that was lost is found again only by attaching afresh.
        elif verdict is not None and index in self._suspects.states:
            self._suspects.states[index] = verdict
        elif verdict is None and not trial.hopeless(self._limit):
            return
        self._trial = self._dismiss(trial)
