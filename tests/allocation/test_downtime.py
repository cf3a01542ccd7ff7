"""Time that the agent did not watch is booked when it returns. Time when the node was down is not."""

import pytest

from otel_dra.model.batch import Event
from otel_dra.model.readings import GpuReading
from otel_dra.node.api.view import ClaimUse, ContainerSpec, Pod
from otel_dra.node.edges import Edges, Span
from tests.support.ledger import EPOCH, Books, api, board, claim, pod, running
from tests.support.timeline import BOOT, Life, Timeline

A, B = pod("a", claim("c", "gpu-0")), pod("b", claim("d", "gpu-0"))
USAGE, ENERGY = "dra.usage.gpu.time", "dra.allocation.gpu.energy"


def gpus(count=1, joules=None):
    return [GpuReading(board(minor), 0.0, joules) for minor in range(count)]


def at(seconds):
    return EPOCH + round(seconds * 1e9)


def ends(books):
    return [
        (
            end["k8s.pod.name"],
            end["dra.allocation.start_time"] - EPOCH / 1e9,
            end["dra.allocation.end_time"] - EPOCH / 1e9,
            end["dra.allocation.incomplete"],
        )
        for end in books.logged("end")
    ]


def test_every_gpus_series_add_up_over_a_downtime_and_so_does_its_energy():
    books = Books(gpus(5, 0), pods=[A]).step(9, gpus=gpus(5, 90)).restart().step(33, gpus=gpus(5, 420))
    assert books.booked() == {
        ("a", "idle"): 9,
        ("a", "unknown"): 33,
        (None, "free"): 36,
        (None, "unknown"): 132,
    }
    assert books.booked(ENERGY) == {key: 10 * seconds for key, seconds in books.booked().items()}


def test_a_pod_that_started_in_a_downtime_holds_from_its_log_link():
    books = Books(edges=Edges()).restart().step(40, pods=[A], containers=running("a", started=9))
    assert books.booked() == {("a", "unknown"): 31, (None, "unknown"): 9}
    assert ends(books.step(0, pods=[])) == [("a", 9, 40, True)]


def test_the_api_server_says_when_a_gpu_changed_hands_in_a_downtime():
    pods = {"a": Pod(uid="uid-a", finished=True, ended=at(13)), "b": Pod(uid="uid-b", started=at(12))}
    books = Books(pods=[A], containers=running("a"), edges=Edges()).restart()
    books.step(40, pods=[B], containers=running("b", started=15, ended=["a"]), api=api(pods=pods))
    assert books.booked() == {("a", "unknown"): 12, ("b", "unknown"): 28}
    assert ends(books) == [("a", 0, 12, True)]


def test_a_downtime_waits_for_the_api_servers_first_answer_and_its_series_stay():
    books = Books(pods=[A], containers=running("a")).step().step().restart()
    before = books.series("dra.allocation.gpu.time")
    books.step(30, pods=[], api=api(pods_live=False, pods_awaited=True))
    assert (books.series("dra.allocation.gpu.time"), books.logged("end")) == (before, [])
    books.restart().step(api=api(pods={"a": Pod(uid="uid-a", finished=True, ended=at(25))}))
    assert books.booked() == {("a", "idle"): 20, ("a", "unknown"): 5, (None, "unknown"): 35}


def test_while_a_downtime_waits_an_xid_names_only_a_holder_that_is_still_there():
    xids = [Event("nvidia.gpu.xid", at(35), "", subject=board(minor)) for minor in (0, 1)]
    staying = pod("s", claim("e", "gpu-1"))
    books = Books(gpus(2), pods=[A, staying]).restart()
    books.step(40, pods=[B, staying], events=xids, api=api(pods_live=False, pods_awaited=True))
    assert [[a.holder.pod for a in held] for held in books.cycle.held_then.values()] == [[], ["s"]]


def test_time_in_which_the_agent_stood_still_is_unknown_and_ends_a_pod_as_incomplete():
    books = Books([GpuReading(board(0), 0.5)], pods=[A], edges=Edges()).step()
    books.step(150, pods=[], edges=Edges(watched=False))
    assert books.booked() == {("a", "busy"): 5, ("a", "idle"): 5, (None, "unknown"): 150}
    assert ends(books) == [("a", 0, 10, True)]


def test_a_holder_from_before_until_after_a_downtime_is_complete():
    books = Timeline(Life("a", 1, (2, 94), 95)).step().restart().step(80).step()
    assert (books.allocations(), books.total("gpu.time.unknown")) == ([("a", 1, 95, False)], {"a": 80})


def finished(name, started, ended, **container):
    spec = ContainerSpec("ctr", id=f"id-{name}", **container)
    times = {"started": at(started), "ended": at(ended)}
    return Pod(uid=f"uid-{name}", finished=True, labels={"job": name}, containers=(spec,), **times)


@pytest.mark.parametrize(
    ("ids", "seconds"),
    [(("GPU-0", "GPU-1"), 60), (tuple(f"GPU-{gpu}::{n}" for gpu in (0, 1) for n in range(4)), 15)],
    ids=["whole", "replicas"],
)
def test_a_pod_that_came_and_went_in_a_downtime_is_billed_with_no_device(ids, seconds):
    pods = {
        "missed": finished("missed", 15, 45, resources={"nvidia.com/gpu": 2}),
        "earlier": finished("earlier", 2, 8, resources={"nvidia.com/gpu": 2}),
        "other": finished("other", 15, 45, resources={"example.com/nic": 1}),
    }
    books = Books(gpus(2), allocatable={"nvidia.com/gpu": ids}).step().restart().step(40, api=api(pods=pods))
    assert books.booked(USAGE, k8s_pod_label_job="missed", hw_model="H100") == {(None, "unknown"): seconds}
    assert sum(books.booked(USAGE).values()) == sum(books.booked().values()) == 100
    assert ends(books) == [("missed", 15, 45, True)]
    (end,) = books.logged("end")
    assert (end.get("hw.id"), end["dra.allocation.gpu.time.unknown"]) == (None, pytest.approx(seconds))
    assert ends(books.restart().step(5)) == [("missed", 15, 45, True)]


def test_a_missed_pod_is_billed_no_more_than_its_gpus_had_unheld():
    pods = {"missed": finished("missed", 0, 40, resources={"nvidia.com/gpu": 2})}
    books = Books(gpus(2), pods=[A], allocatable={"nvidia.com/gpu": ("GPU-0", "GPU-1")})
    books.restart().step(40, api=api(pods=pods))
    assert books.booked(USAGE, k8s_pod_label_job="missed")[None, "unknown"] == pytest.approx(40)


def test_a_missed_pods_claim_gets_its_events_and_no_seconds():
    pods = {"missed": finished("missed", 15, 25, claims=(ClaimUse("gone"),))}
    books = Books().restart().step(40, api=api(pods=pods))
    assert (ends(books), books.booked(USAGE)) == ([("missed", 15, 25, True)], {(None, "unknown"): 40})
    assert books.events[-1].body == "team/missed/ctr released claim gone"


def test_after_a_reboot_only_the_new_boots_time_and_energy_are_booked():
    books = Books(gpus(1, 5000), pods=[A], containers=running("a")).step(gpus=gpus(1, 5100)).restart()
    books.boot = 600 - 40
    books.step(590, boot_id="second", gpus=gpus(1, 400), containers=running("a", started=585))
    assert books.booked() == {("a", "idle"): 10, (None, "unknown"): 25, ("a", "unknown"): 15}
    assert sum(books.booked(ENERGY).values()) == 500
    assert ends(books) == [("a", 0, 10, True)]


def test_a_gpu_that_is_first_seen_after_a_downtime_has_none_of_it():
    books = Books(gpus(1)).restart().step(30, gpus=gpus(2)).step()
    assert books.booked(hw_id="GPU-1") == {(None, "free"): 10}


def test_a_gpu_that_was_not_listed_for_a_while_has_that_time_when_it_returns():
    books = Books(gpus(2, 0)).step(gpus=gpus(1, 0)).step().restart().step(25).step(gpus=gpus(2, 550))
    assert books.booked(hw_id="GPU-1")[None, "unknown"] == 35
    assert sum(books.booked(USAGE).values()) == 2 * 55
    assert sum(books.booked("dra.usage.gpu.energy").values()) == 2 * 550


def test_time_is_not_free_while_no_receiver_lists_the_gpus():
    assert Books(edges=Edges()).step(gpus=None).booked() == {(None, "unknown"): 10}


def test_a_gpu_that_is_listed_as_lost_or_known_only_from_a_relay_is_still_free():
    lost = [GpuReading(board(0), instances_listed=False)]
    assert Books(edges=Edges()).step(gpus=lost).booked() == {(None, "free"): 10}
    relayed = [GpuReading(board(0), 0.0)]
    assert Books(edges=Edges()).step(gpus=None, relayed=relayed).booked() == {(None, "free"): 10}


def test_a_gpu_that_is_unlisted_while_a_downtime_waits_keeps_that_downtime():
    books = Books(gpus(2)).restart().step(gpus=gpus(1), api=api(pods_awaited=True)).restart()
    assert books.step(gpus=gpus(2), api=api()).booked(USAGE) == {(None, "unknown"): 40}


def test_those_who_held_before_and_after_a_downtime_share_it_evenly():
    sharer = pod("b", claim("c", "gpu-0"))
    assert Books(pods=[A, sharer]).restart().step(30).booked() == {("a", "unknown"): 15, ("b", "unknown"): 15}


def test_a_held_gpu_that_is_no_longer_listed_is_still_booked_to_its_holder():
    books = Books(pods=[A]).step(gpus=[]).step().restart().step().step()
    assert books.booked() == {("a", "unknown"): 40}


def test_a_pod_that_started_in_a_downtime_and_ends_while_that_waits_is_booked():
    books = Timeline(Life("a", 15, (16, 314), 315)).step().restart()
    books.step(
        300, edges=Edges(), api=api(pods_live=False, pods_awaited=True, awaited=frozenset({("team", "a")}))
    )
    books.step(api=api(), edges=Edges(spans={"uid-a": Span(ended=BOOT + 315, gone=True)}))
    assert (books.allocations(), books.total("gpu.time.unknown")) == ([("a", 16, 315, True)], {"a": 299})


def test_a_downtime_waits_a_while_for_a_silent_kubelet():
    books = Books(edges=Edges()).restart().step(300, pods=None, containers=running("a", started=15))
    assert books.step(pods=[A]).booked() == {("a", "unknown"): 295, (None, "unknown"): 15}
    books = Books(edges=Edges()).restart().step(300, pods=None, containers=running("a"))
    assert books.step(30).booked() == {(None, "unknown"): 330}


@pytest.mark.parametrize(("ended", "end"), [(290, 290), (7, 8), (None, 8)])
def test_a_pod_that_was_empty_when_the_agent_stopped_ends_when_the_api_server_says(ended, end):
    books = Books(pods=[A], containers=running("a"), edges=Edges())
    books.step(edges=Edges(spans={"uid-a": Span(ended=BOOT + 8)})).restart()
    pods = {"a": Pod(uid="uid-a", finished=True, ended=at(ended))} if ended else {}
    books.step(300, pods=[], edges=Edges(), api=api(pods=pods))
    assert ends(books) == [("a", 0, end, True)]
    assert sum(books.booked(k8s_pod_name="a").values()) == end


def test_a_clock_that_was_set_back_in_a_downtime_bills_no_finished_pod_again():
    pods = {"done": finished("done", 2, 18, resources={"nvidia.com/gpu": 1})}
    books = Books(allocatable={"nvidia.com/gpu": ("GPU-0",)}).step(20).restart()
    books.now, books.boot = books.now - 40, books.boot - 40
    assert ends(books.step(60, api=api(pods=pods))) == []
