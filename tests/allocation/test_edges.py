"""An allocation lasts from when its pod's cgroup is made until the last cgroup inside that goes."""

import random

import pytest
from msgspec.structs import replace

from otel_dra.model.batch import Event
from otel_dra.model.readings import GpuReading
from otel_dra.node.api.view import ClaimUse, ContainerSpec, Pod
from otel_dra.node.containers import Containers
from otel_dra.node.edges import PATIENCE, Edges, Run, Sighting, Span
from otel_dra.node.podresources import PodResources
from tests.support.ledger import EPOCH, Books, api, board, claim, instance, pod, result, running
from tests.support.timeline import BOOT, Life, Timeline

ENERGY, RESERVED = "dra.allocation.gpu.energy", "dra.usage.gpu.reserved_time"


def steps(books, count):
    for _ in range(count):
        books.step()
    return books


def test_pods_that_take_turns_between_two_cycles_each_get_their_own_seconds():
    books = Timeline(Life("a", 1, (2, 3), 4, load=0.2), Life("b", 5, (6, 8), 8.5, load=1)).step()
    assert books.allocations() == [("a", 1, 4, False), ("b", 5, 8.5, False)]
    assert books.booked() == {
        ("a", "busy"): 0.2,
        ("a", "idle"): 2.8,
        ("b", "busy"): 2,
        ("b", "idle"): 1.5,
        (None, "free"): 3.5,
    }
    assert books.total("gpu.reserved_time") == {"a": 3, "b": 3.5}
    assert [start["dra.claim.name"] for start in books.logged("start")] == ["a", "b"]


def test_with_no_samples_busy_time_is_split_by_how_long_each_ran():
    lives = Life("a", 1, (2, 3), 4), Life("b", 5, (5, 8), 8)
    books = Timeline(*lives, boards=[GpuReading(board(0), 0.2)]).step()
    assert books.total("gpu.time.busy") == {"a": 0.5, "b": 1.5}


def test_busy_time_that_does_not_fit_into_a_stay_is_no_ones():
    books = Timeline(Life("a", 1, (1, 3), 3), boards=[GpuReading(board(0), 0.5)]).step()
    assert books.booked() == {("a", "busy"): 2, (None, "busy"): 3, (None, "free"): 5}


def test_unexplained_work_while_two_ran_at_once_is_no_ones():
    def sharing(name, *times, load):
        return Life(name, *times, load=load, grant=pod(name, claim("c", "gpu-0")))

    books = Timeline(sharing("a", 1, (1, 5), 5, load=0.5), sharing("b", 4, (4, 7), 7, load=0.25)).step()
    assert (books.total("gpu.time.busy"), books.booked()[None, "busy"]) == ({"a": 1.5, "b": 0.5}, 0.75)


@pytest.mark.parametrize("listed", [8, 12], ids=["listed with no UID", "not listed yet"])
@pytest.mark.parametrize("restart", [False, True])
def test_a_pod_whose_cgroup_was_made_before_the_last_cycle_gets_that_time_too(listed, restart):
    books = Timeline(Life("a", 8, (13, 15), 17, listed=listed)).step()
    assert (books.booked(), books.events) == ({(None, "free"): 8}, [])
    if restart:
        books.restart().step(0)
    books.step()
    assert books.allocations() == [("a", 8, 17, False)]
    assert books.booked() == {("a", "idle"): 9, (None, "free"): 11}
    assert books.booked(ENERGY) == {("a", "idle"): 900, (None, "free"): 1100}
    assert books.booked(RESERVED) == {(None, None): 9}


def test_a_pod_that_is_listed_before_its_cgroup_is_made_begins_when_that_is():
    books = steps(Timeline(Life("a", 11, (12, 25), 26, listed=9)), 3)
    assert (books.allocations(), books.total("gpu.time.idle")) == ([("a", 11, 26, False)], {"a": 15})


def test_time_held_back_for_a_pod_that_holds_nothing_is_free_after_all():
    books = Timeline(Life("a", 8, (13, 99), 99, grant=pod("a"))).step().step()
    assert books.booked() == {(None, "free"): 20}


def test_a_pod_that_never_starts_holds_time_back_only_for_a_while():
    books = steps(Timeline(Life("a", 5, (999, 999), 999, listed=999)), round(PATIENCE / 10) + 1)
    assert books.booked() == {(None, "free"): books.now}


def test_a_pod_whose_uid_is_unknown_for_too_long_starts_when_it_was_listed_and_is_incomplete():
    books = steps(Timeline(Life("a", 5, (95, 96), 97)), 10)
    assert books.allocations() == [("a", 10, 97, True)]
    assert (books.total("gpu.time.idle"), books.booked()[None, "free"]) == ({"a": 87}, 13)


def test_a_pod_that_is_still_listed_after_its_last_cgroup_has_gone_ends_at_that_edge():
    books = Timeline(Life("a", 1, (2, 8), 9.75), Life("b", 11, (12, 13), 14)).step()
    assert books.allocations() == []
    assert books.step().allocations() == [("a", 1, 9.75, False), ("b", 11, 14, False)]
    assert books.booked() == {("a", "idle"): 8.75, ("b", "idle"): 3, (None, "free"): 8.25}


def test_a_pod_that_was_empty_and_starts_another_container_has_held_all_along():
    def span(**edges):
        return Edges(spans={"uid-a": Span(**edges)})

    books = Books(pods=[pod("a", claim("c", "gpu-0"))], containers=running("a"), edges=Edges())
    books.step(edges=span(ended=BOOT + 7)).step()
    assert books.booked() == {("a", "idle"): 7}
    books.step(edges=span(runs={"id-a": Run(began=BOOT + 25)}))
    assert (books.booked(), books.booked(RESERVED)) == ({("a", "idle"): 30}, {(None, None): 30})
    assert (len(books.logged("start")), books.logged("end")) == (1, [])


@pytest.mark.parametrize("missed", ["start", "end"])
def test_an_edge_that_was_not_seen_is_estimated_and_marks_the_allocation_incomplete(missed):
    books = Timeline(Life("a", 1, (2, 17), 18))
    books.step(**({"edges": Edges()} if missed == "start" else {}))
    books.step(**({"edges": Edges()} if missed == "end" else {}))
    assert books.allocations() == [("a", 2, 18, True) if missed == "start" else ("a", 1, 15, True)]


@pytest.mark.parametrize(("at", "victims"), [(0.5, []), (2.5, ["a"]), (4.5, []), (7, ["b"]), (9.5, ["c"])])
def test_an_xid_is_put_to_the_short_pod_that_had_the_gpu_then(at, victims):
    lives = Life("a", 1, (2, 3), 4), Life("b", 5, (6, 8), 8.5), Life("c", 9, (9.2, 50), 50)
    xid = Event("nvidia.gpu.xid", EPOCH + round(at * 1e9), "", subject=board(0))
    held = Timeline(*lives).step(events=[xid]).cycle.held_then["GPU-0", xid.time]
    assert [allocation.holder.pod for allocation in held] == victims


@pytest.mark.parametrize(("at", "victims"), [(2.5, ["a"]), (4.5, ["a", "b"]), (7, ["a"])])
def test_an_xid_on_a_shared_gpu_is_not_put_to_a_pod_whose_container_was_not_running(at, victims):
    a, b = (pod(name, claim("c", "gpu-0")) for name in "ab")
    books = Timeline(Life("a", 1, (1, 50), 50, grant=a), Life("b", 2, (4, 5), 8, grant=b))
    xid = Event("nvidia.gpu.xid", EPOCH + round(at * 1e9), "", subject=board(0))
    assert (
        sorted(one.holder.pod for one in books.step(events=[xid]).cycle.held_then["GPU-0", xid.time])
        == victims
    )


def test_a_short_pod_on_a_lasting_mig_instance_weighs_its_slices():
    boards = [GpuReading(board(0, mig_mode=True, slices=7)), GpuReading(instance(0, 1, 2))]
    life = Life("a", 1, (2, 7), 8, grant=pod("a", resources={"x/y": ("MIG-0-1",)}))
    books = Timeline(life, boards=boards).step(14)
    assert books.booked(hw_id="MIG-0-1") == {("a", "unknown"): 2, (None, "free"): 2}


def test_a_mig_instance_that_came_and_went_unseen_is_billed_by_its_name():
    life = Life("a", 1, (2, 7), 8, device="gpu-0-mig-2g20gb-14-0")
    books = Timeline(life, boards=[GpuReading(board(0, mig_mode=True, slices=7))]).step(14).step(0)
    assert books.allocations() == [("a", 1, 8, False)]
    assert books.booked("dra.usage.gpu.time", nvidia_mig_profile="2g.20gb") == {(None, "unknown"): 2}
    assert books.booked("dra.usage.gpu.time", nvidia_mig_profile=None) == {(None, "free"): 12}


@pytest.mark.parametrize("seed", range(20))
def test_whenever_the_cycles_fall_each_pod_is_booked_its_own_time_once(seed):
    dice, lives, now = random.Random(seed), [], 0.5
    while now < 150:
        made = now + dice.uniform(0.6, 4)
        start = made + dice.uniform(0.3, 4)
        end = start + dice.choice([dice.uniform(0.1, 3), dice.uniform(3, 25)])
        now = end + dice.uniform(0.3, 3)
        listed = dice.uniform(made - 0.05, start)
        lives.append(Life(f"p{len(lives)}", made, (start, end), now, dice.random(), listed))
    books = Timeline(*lives)
    while books.now < now + 5:
        books.step(dice.choice([0.25, 2, 10]))
        if dice.random() < 0.1:
            books.restart().step(0)

    assert books.allocations() == [(p.name, round(p.made, 4), round(p.empty, 4), False) for p in lives]
    busy, idle = books.total("gpu.time.busy"), books.total("gpu.time.idle")
    assert busy == pytest.approx({p.name: p.load * (p.runs[1] - p.runs[0]) for p in lives}, abs=1e-5)
    assert [busy[p.name] + idle[p.name] for p in lives] == pytest.approx(
        [p.empty - p.made for p in lives], abs=1e-5
    )
    assert sum(books.booked("dra.usage.gpu.time").values()) == pytest.approx(books.now)
    assert sum(books.booked("dra.usage.gpu.energy").values()) == pytest.approx(100 * books.now)


def test_a_gpu_passes_from_an_init_container_to_its_pod_when_that_container_ends():
    def view(init_runs):
        warmup = ContainerSpec("warmup", "init", (ClaimUse("c"),), id="w", running=init_runs)
        main = ContainerSpec("ctr", id="" if init_runs else "m", running=not init_runs)
        return api({"c": [result("gpu-0")]}, {"a": Pod(uid="u", containers=(warmup, main))})

    runs = {"w": Run(ended=BOOT + 3), "m": Run(began=BOOT + 4)}
    books = Books(pods=[pod("a")], api=view(True), edges=Edges())
    books.step(api=view(False), edges=Edges(spans={"u": Span(runs=runs)}))
    assert books.booked(k8s_container_name="warmup") == {("a", "idle"): 3}
    assert books.booked(k8s_container_name=None) == {("a", "idle"): 7}


def test_an_allocation_that_drops_out_of_the_list_and_returns_does_not_begin_at_its_pods_edge_again():
    books = Timeline(Life("a", 1, (2, 38), 39)).step().step(pods=[]).step().step()
    (_, _, first_end, _), (_, second_start, _, incomplete) = books.allocations()
    assert (first_end, second_start, incomplete) == (15, 20, True)


@pytest.mark.parametrize("runs", [(45, 57), (3, 15)], ids=["pulling its image", "waiting to restart"])
@pytest.mark.parametrize(
    "answer", [{"pods": None}, {"pods": [], "restarted": True}], ids=["silent", "restarted"]
)
def test_a_pod_whose_container_is_not_running_outlasts_a_kubelet_that_does_not_list_it(runs, answer):
    books = steps(Timeline(Life("a", 2, runs, 58)), 2).step(**answer).step(restarted=False)
    assert steps(books, 2).allocations() == [("a", 2, 58, False)]
    assert books.total("gpu.time.idle") == {"a": 56}


@pytest.mark.parametrize(
    ("claims", "ends"),
    [({"a": [result("gpu-0")]}, 1), ({}, 1), ({"a": [result("gpu-0", admin_access=True)]}, 0)],
    ids=["holds", "never answered", "watches"],
)
def test_a_short_pods_claim_that_was_awaited_when_it_was_sighted_takes_the_later_answer(claims, ends):
    life = Life("a", 1, (2, 6), 7, grant=pod("a", claim("a", "gpu-0", uid="uid-a")))
    span = life.span(0, 10)
    span = replace(span, sighting=replace(span.sighting, api=api(awaited=frozenset({("team", "a")}))))
    books = Timeline(life).step(edges=Edges(spans={life.uid: span}), api=api(claims))
    assert books.allocations() == [("a", 1, 7, False)] * ends


def test_an_init_container_hands_on_at_its_own_end_though_its_pod_ends_in_the_same_interval():
    def view(init_runs):
        warmup = ContainerSpec("warmup", "init", (ClaimUse("c"),), id="w", running=init_runs)
        main = ContainerSpec("ctr", id="" if init_runs else "m", running=not init_runs)
        return api({"c": [result("gpu-0")]}, {"a": Pod(uid="u", containers=(warmup, main))})

    sighting = Sighting(kubelet=PodResources((pod("a"),)), containers=Containers(), api=view(False))
    runs = {"w": Run(ended=BOOT + 2), "m": Run(began=BOOT + 3, ended=BOOT + 7)}
    edges = Edges(spans={"u": Span(ended=BOOT + 8, gone=True, runs=runs, sighting=sighting)})
    books = Books(pods=[pod("a")], api=view(True), edges=Edges()).step(pods=[], api=api(), edges=edges)
    assert books.booked(k8s_container_name="warmup") == {("a", "idle"): 2}
    assert books.booked(k8s_container_name=None) == {("a", "idle"): 6, (None, "free"): 2}
