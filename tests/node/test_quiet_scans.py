"""A cycle lists the pods' cgroups only when they may have changed, and now and then to be sure."""

import errno

import pytest

from otel_dra.node.cgroups import CgroupTree
from otel_dra.node.containers import SCAN_EVERY
from otel_dra.node.inotify import Inotify
from tests.support.edges import job, refusal, watched


@pytest.fixture
def scans(monkeypatch):
    made, scan = [], CgroupTree.scan
    monkeypatch.setattr(CgroupTree, "scan", lambda tree: made.append(tree) or scan(tree))
    return made


def pods_with_cgroups(one):
    return len(one.reader.read(30).containers.pod_uids)


def test_a_quiet_node_is_listed_only_now_and_then(scans):
    with watched(job()) as one:
        scans.clear()
        assert {pods_with_cgroups(one) for _ in range(2 * SCAN_EVERY)} == {1}
    assert len(scans) == 2


def test_a_cgroup_that_goes_and_leaves_its_link_is_missing_from_the_next_cycle():
    with watched(job(end=1), job("stays", gpu=1)) as one:
        one.node.advance(2)
        assert pods_with_cgroups(one) == 1


def test_every_cycle_lists_while_a_watch_is_refused(scans, monkeypatch):
    monkeypatch.setattr(Inotify, "watch", refusal(errno.ENOSPC))
    with watched(job()) as one:
        scans.clear()
        assert [pods_with_cgroups(one) for _ in range(3)] == [1, 1, 1]
    assert len(scans) == 3


def test_the_poll_finds_what_a_silent_inotify_does_not_tell(monkeypatch):
    monkeypatch.setattr(Inotify, "events", lambda _: [])
    with watched(job(end=1), job("stays", gpu=1)) as one:
        one.node.advance(2)
        assert [pods_with_cgroups(one) for _ in range(SCAN_EVERY)][-1] == 1
