import contextlib
import time

import pytest

from otel_dra.model.telemetry import Telemetry
from otel_dra.node.containers import Containers
from otel_dra.node.edges import Sighting
from otel_dra.node.podresources import PodResources
from otel_dra.node.watcher import Watcher
from otel_dra.node.watches import Watches
from tests.support.ledger import claim, pod
from tests.support.waiting import wait_for

UIDS = [f"{n:08d}-1111-2222-3333-444444444444" for n in range(2)]


@pytest.fixture
def pods(tmp_path):
    (tmp_path / "var/log/containers").mkdir(parents=True)
    (directory := tmp_path / "sys/fs/cgroup/kubepods").mkdir(parents=True)
    return directory


@pytest.fixture
def watcher(tmp_path, pods):
    with contextlib.closing(Watcher(tmp_path, Telemetry(), time.monotonic, lambda: 0, threaded=True)) as made:
        made.start()
        yield made


def test_a_look_that_finds_a_pods_devices_gone_does_not_replace_the_one_that_saw_them(watcher, pods):
    (pods / f"pod{UIDS[0]}").mkdir()
    watcher.drain()
    looks = [pod("a", claim("c")), pod("a", claim("c", "gpu-0")), pod("a", claim("c")), pod("a")]
    for listed in looks:
        sighting = Sighting(kubelet=PodResources((listed,)), containers=Containers())
        watcher.sighted(UIDS[0], sighting, has_exclusive_cpus=False)
    assert watcher.take(None, None)[1].spans[UIDS[0]].sighting.kubelet.pods == (looks[1],)


def test_the_thread_outlives_a_change_that_it_cannot_read_and_that_edge_has_no_time(watcher, pods, caplog):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Watches, "apply", lambda *_: 1 / 0)
        (pods / f"pod{UIDS[0]}").mkdir()
        wait_for(lambda: "could not be read" in caplog.text and watcher._needs_survey, "the failure")
    (pods / f"pod{UIDS[1]}").mkdir()
    wait_for(lambda: not watcher.is_gone(UIDS[1]), "the thread to see the next pod")
    spans = watcher.take(None, None)[1].spans
    assert [spans[uid].began is None for uid in UIDS] == [True, False]
