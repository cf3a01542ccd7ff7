import errno

import pytest

from otel_dra.node import watcher
from otel_dra.node.inotify import OVERFLOWED, Event, Inotify
from tests.support.agent import config_for
from tests.support.doctor import Outcome
from tests.support.edges import refusal


@pytest.mark.parametrize(
    ("owner", "name", "fault", "cause", "named"),
    [
        (watcher, "Inotify", refusal(errno.EMFILE), "instance_limit", "fs.inotify.max_user_instances"),
        (Inotify, "watch", refusal(errno.ENOSPC), "watch_limit", "fs.inotify.max_user_watches"),
        (Inotify, "watch", refusal(errno.EACCES), "watch_refused", "SELinux"),
        (
            Inotify,
            "events",
            lambda _: [Event(-1, OVERFLOWED, "")],
            "queue_overflow",
            "fs.inotify.max_queued_events",
        ),
    ],
)
def test_each_failure_of_inotify_is_a_warning_with_its_remedy(
    node, tmp_path, monkeypatch, owner, name, fault, cause, named
):
    monkeypatch.setattr(owner, name, fault)
    outcome = Outcome(config_for(node, {"debug": None}, ["agent"]), tmp_path)
    assert (outcome.status, outcome.causes, outcome.of("inotify")["status"]) == (0, {cause}, "warning")
    assert named in outcome.of("inotify")["remedy"]["advice"]
