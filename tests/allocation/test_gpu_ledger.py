import pytest

from otel_dra.model.batch import Event
from otel_dra.model.readings import GpuReading, Process
from otel_dra.model.subjects import Device
from otel_dra.node.api.view import Pod, SliceDevice
from otel_dra.node.containers import Container, Containers
from tests.support.ledger import EPOCH, Books, api, board, claim, instance, pod, process, result, running

A, B = pod("a", claim("c", "gpu-0")), pod("b", claim("c", "gpu-0"))
ENERGY = "dra.allocation.gpu.energy"
RESERVED = "dra.usage.gpu.reserved_time"


def gpu(busy, *processes, energy=None, listed=True):
    return [GpuReading(board(0), busy, energy, 500, processes if listed else None)]


def test_a_sole_holder_gets_the_busy_time_and_memory_without_process_data():
    books = Books(gpu(0.3, listed=False), pods=[A]).step()
    assert books.booked() == {("a", "busy"): 3, ("a", "idle"): 7}
    assert (books.gauge("utilization", "a"), books.gauge("memory.usage", "a")) == (0.3, 500)


def test_busy_time_follows_the_processes_and_idle_time_is_split_evenly():
    reading = gpu(0.6, process("a", 0.1, 100), process("a", 0.1, 50), process("b", 0.1, 7))
    books = Books(reading, pods=[A, B], containers=running("a", "b")).step()
    assert books.booked() == {("a", "busy"): 4, ("b", "busy"): 2, ("a", "idle"): 2, ("b", "idle"): 2}
    assert [books.gauge("memory.usage", name) for name in "ab"] == [150, 7]


def test_without_the_hosts_pids_nothing_is_guessed_for_a_shared_gpu():
    books = Books(gpu(0.6, listed=False), pods=[A, B]).step()
    assert books.booked() == {(None, "busy"): 6, ("a", "idle"): 2, ("b", "idle"): 2}
    assert [books.gauge(name, "a") for name in ("utilization", "memory.usage", "idle_duration")] == [None] * 3


def test_users_without_a_grant_get_busy_time_and_memory_and_hold_nothing():
    reading = gpu(0.5, process("thief", 0.3), Process(on_host=True, memory=9, utilization=0.2))
    books = Books(reading, pods=[A, pod("thief")], containers=running("a", "thief")).step()
    assert books.booked(dra_allocation_source="none") == {("thief", "busy"): 3, (None, "busy"): 2}
    assert books.booked(dra_allocation_source="dra") == {("a", "idle"): 5}
    assert sorted(
        v for _, v in books.series("dra.allocation.gpu.memory.usage", dra_allocation_source="none")
    ) == [9, 100]
    assert (books.holders, books.gauge("idle_duration", "thief")) == ({"GPU-0": ["a"]}, None)


def test_no_one_is_accused_of_use_without_a_grant_while_the_kubelet_is_silent():
    books = Books(gpu(0.0)).step(pods=None, containers=running("new"), gpus=gpu(0.5, process("new", 0.5)))
    assert books.booked(k8s_pod_name="new", dra_allocation_source=None) == {("new", "busy"): 5}
    assert books.booked(dra_allocation_source="none") == {}


def test_time_without_a_reading_is_unknown_if_held_and_free_if_not():
    books = Books([GpuReading(board(0), 0.0), GpuReading(board(1), 0.0)], pods=[A]).step(gpus=None)
    assert books.booked() == {("a", "unknown"): 10, (None, "free"): 10}


def test_nothing_is_called_free_before_the_kubelet_has_answered():
    assert Books(gpu(0.2), pods=None).step().booked() == {(None, "busy"): 2, (None, "unknown"): 8}


def test_mig_instances_weigh_their_slices_and_the_rest_of_the_board_is_free():
    def readings(joules):
        parent = GpuReading(board(0, mig_mode=True, slices=7), energy=joules)
        return [parent, GpuReading(instance(0, 1, 3), 0.5), GpuReading(instance(0, 7, 1))]

    pods = [
        pod(name, resources={"nvidia.com/gpu": (device,)})
        for name, device in (("a", "MIG-0-1"), ("b", "MIG-0-7"))
    ]
    books = Books(readings(50), pods=pods).step(14, gpus=readings(1450))
    assert books.booked() == {("a", "busy"): 3, ("a", "idle"): 3, ("b", "unknown"): 2, (None, "free"): 6}
    assert books.booked(ENERGY) == {key: 100 * seconds for key, seconds in books.booked().items()}
    assert books.booked(RESERVED) == {(None, None): 8}


def test_relayed_activity_stands_in_where_nvml_has_none():
    relayed = Device(id="GPU-0/gi1", model="A100", index=0, parent="GPU-0", gpu_instance=1)
    readings = [GpuReading(board(0, mig_mode=True, slices=7)), GpuReading(instance(0, 1, 7))]
    books = Books(
        readings, pods=[pod("a", resources={"x/y": ("MIG-0-1",)})], relayed=[GpuReading(relayed, 0.4)]
    )
    assert books.step().booked() == {("a", "busy"): 4, ("a", "idle"): 6}


def test_energy_missed_in_one_cycle_is_booked_in_the_next_and_a_reset_is_no_spike():
    books = Books(gpu(1.0, energy=1000), pods=[A]).step(gpus=gpu(None)).step(gpus=gpu(1.0, energy=3000))
    assert books.booked(ENERGY) == {("a", "unknown"): 1000, ("a", "busy"): 1000}
    books.step(gpus=gpu(1.0, energy=5)).step(gpus=gpu(1.0, energy=1e15)).step(
        gpus=gpu(1.0, energy=1e15 + 100)
    )
    assert books.booked(ENERGY)["a", "busy"] == 1100


def test_a_keep_alive_kernel_does_not_end_idleness_and_unknown_time_is_not_idle():
    books = Books(gpu(0.02), pods=[A]).step().step()
    assert books.gauge("idle_duration", "a") == 20
    assert books.step(gpus=gpu(None)).gauge("idle_duration", "a") is None
    assert books.step(gpus=gpu(0.0)).gauge("idle_duration", "a") == 30
    assert books.step(gpus=gpu(0.3)).gauge("idle_duration", "a") == 0


def test_reserved_time_is_the_share_of_the_replicas():
    offered = {"nvidia.com/gpu": tuple(f"GPU-0::{n}" for n in range(4))}
    pods = [pod("a", resources={"nvidia.com/gpu": ("GPU-0::2",)})]
    assert Books(pods=pods, allocatable=offered).step().booked(RESERVED) == {(None, None): 2.5}
    assert Books(pods=pods).step().booked(RESERVED) == {}


def test_several_claims_on_one_device_reserve_what_each_consumes():
    claims = {
        "c": [result("gpu-0", consumed={"memory": 20})],
        "d": [result("gpu-0", consumed={"memory": 40})],
    }
    view = api(claims, devices={"gpu-0": SliceDevice({}, {"memory": 80})})
    books = Books(pods=[A, pod("b", claim("d", "gpu-0"))], api=view).step()
    assert (books.holders, books.booked(RESERVED)) == ({"GPU-0": ["a", "b"]}, {(None, None): 7.5})


def test_a_new_series_is_first_reported_as_zero_and_an_ended_one_with_its_last_value():
    def busy():
        return [
            value
            for _, value in books.series("dra.allocation.gpu.time", k8s_pod_name="a", dra_usage_state="busy")
        ]

    books = Books(gpu(0.0))
    books.step(pods=[A], gpus=gpu(0.4), containers=running("a", started=6))
    assert busy() == [0]
    books.step(pods=[], gpus=gpu(0.7), containers=running(ended=["a"]))
    assert busy() == [pytest.approx(11)]
    books.step(gpus=gpu(0.0))
    assert busy() == []
    assert books.booked("dra.usage.gpu.time") == {(None, "busy"): 11, (None, "free"): 19}


def test_start_and_end_events_share_an_id_and_the_end_has_the_totals():
    books = (
        Books(gpu(0.0)).step(pods=[A], gpus=gpu(0.2), containers=running("a", started=6)).step(gpus=gpu(0.5))
    )
    books.step(pods=[], gpus=gpu(0.1))
    (start,), (end,) = books.logged("start"), books.logged("end")
    assert start["dra.allocation.id"] == end["dra.allocation.id"]
    assert (end["hw.id"], end["dra.claim.name"], end["dra.allocation.incomplete"]) == ("GPU-0", "c", False)
    assert end["dra.allocation.start_time"] - EPOCH / 1e9 == pytest.approx(6)
    assert end["dra.allocation.end_time"] - EPOCH / 1e9 == pytest.approx(22)
    assert (end["dra.allocation.gpu.time.busy"], end["dra.allocation.gpu.time.idle"]) == pytest.approx((8, 8))


def test_late_detail_starts_a_new_series_and_loses_no_seconds():
    books = Books(gpu(1.0), pods=[A], containers=running("a")).step()
    books.step(api=api(pods={"a": Pod(uid="uid-a", labels={"team": "red"})})).step()
    assert books.booked("dra.usage.gpu.time", k8s_pod_label_team=None) == {(None, "busy"): 10}
    assert books.booked("dra.usage.gpu.time", k8s_pod_label_team="red") == {(None, "busy"): 20}
    assert len(books.logged("start")) == 1


WATCHER = pod("watcher", claim("all", "gpu-0"))
VERDICT = api({"c": [result("gpu-0")], "all": [result("gpu-0", admin_access=True)]})


def test_seconds_wait_until_the_api_server_tells_the_watcher_from_the_holder():
    books = Books(gpu(0.3, energy=0), pods=[A, WATCHER]).step(gpus=gpu(0.3, energy=100))
    assert (books.booked(), books.cycle.resolution.unresolved) == ({}, {"claim_unverified": 2})
    books.restart().step(0).step(api=VERDICT, gpus=gpu(0.3, energy=200))
    assert books.statuses == {"a/ctr": "holds", "watcher/ctr": "admin_access"}
    assert books.booked() == {("a", "busy"): 6, ("a", "idle"): 14}
    assert books.booked(ENERGY) == {("a", "busy"): 60, ("a", "idle"): 140}
    assert books.booked(RESERVED) == {(None, None): 20}


def test_seconds_that_were_never_verified_end_up_with_no_holder():
    books = Books(gpu(0.3), pods=[A, WATCHER]).step().step(0, pods=[])
    assert books.booked() == {(None, "busy"): 3, (None, "unknown"): 7}


def test_a_holder_that_falls_into_doubt_does_not_start_twice():
    books = Books(gpu(0.5), pods=[A]).step().step(pods=[A, WATCHER]).step(api=VERDICT)
    assert books.booked() == {("a", "busy"): 15, ("a", "idle"): 15}
    assert (len(books.logged("start")), books.logged("end")) == (1, [])


def held_at(books, seconds, **changes):
    moment = EPOCH + int(seconds * 1e9)
    books.step(events=[Event("nvidia.gpu.xid", moment, "", subject=board(0))], **changes)
    return [allocation.holder.pod for allocation in books.cycle.held_then["GPU-0", moment]]


@pytest.mark.parametrize(("seconds", "victims"), [(3, ["a"]), (8, ["b"])])
def test_an_xid_is_put_to_whoever_held_the_device_then(seconds, victims):
    books = Books(pods=[A], containers=running("a"))
    successor = {"pods": [pod("b", claim("d", "gpu-0"))], "containers": running("b", started=6)}
    assert held_at(books, seconds, **successor) == victims


def test_an_xid_read_late_still_names_the_pod_that_has_gone_and_none_after_it():
    books = Books(pods=[A], containers=running("a")).step(pods=[]).step()
    assert (held_at(books, 4), held_at(books, 35)) == (["a"], [])


def test_an_xid_on_a_board_in_mig_mode_hits_the_holders_of_its_instances():
    readings = [GpuReading(d) for d in (board(0, mig_mode=True, slices=7), instance(0, 1), instance(0, 2))]
    books = Books(readings, pods=[pod(f"p{n}", resources={"x/y": (f"MIG-0-{n}",)}) for n in (1, 2)])
    assert held_at(books, 5) == ["p1", "p2"]


def test_an_xid_is_not_put_to_a_successor_that_has_not_started():
    books = Books(pods=[A], containers=running("a"))
    assert held_at(books, 3, pods=[pod("b", claim("d", "gpu-0"))], containers=running(ended=["a"])) == ["a"]


def test_a_verified_holder_is_billed_at_once_beside_a_claim_in_doubt_and_in_full_after_it_has_left():
    known = api({"c": [result("gpu-0")]}, pods_live=False)
    books = Books(
        gpu(0.8, process("a", 0.8)), pods=[A, WATCHER], containers=running("a", "watcher"), api=known
    )
    assert books.step(100).booked() == {("a", "busy"): 80, ("a", "idle"): 10}
    books.step(0, pods=[WATCHER], containers=running("watcher")).restart().step(0).step(0, api=VERDICT)
    assert books.booked("dra.usage.gpu.time", k8s_namespace_name="team") == {
        (None, "busy"): 80,
        (None, "idle"): 20,
    }
    assert books.booked(RESERVED) == {(None, None): 100}


def test_a_pod_made_again_does_not_inherit_the_waiting_seconds_of_its_namesake():
    books = Books(gpu(1.0, listed=False), pods=[A, WATCHER], containers=running("a@1", "watcher")).step(300)
    books.step(0, containers=running("a@2", "watcher", started=300)).step().step(0, api=VERDICT)
    assert books.booked() == {("a", "busy"): 10, (None, "busy"): 300}


def test_a_gpu_that_was_only_watched_was_free():
    books = Books(pods=[WATCHER], api=api(awaited=frozenset({("team", "all")}))).step().step(api=VERDICT)
    assert (books.booked(), books.events) == ({(None, "free"): 20}, [])


def test_a_handover_holds_and_reserves_no_more_than_the_interval():
    books = Books(pods=[A], containers=running("a"))
    books.step(pods=[pod("b", claim("d", "gpu-0"))], containers=running("b", started=1, ended=["a"]))
    assert (books.booked(), books.booked(RESERVED)) == (
        {("a", "idle"): 1, ("b", "idle"): 9},
        {(None, None): 10},
    )


def test_no_gpu_is_called_free_while_an_id_may_mean_any_of_them():
    hami = pod("a", resources={"nvidia.com/gpu": ("GPU-aaaaaaaa-1111-2222-3333-444444444444-3",)})
    assert Books(gpu(0.1), pods=[hami]).step().booked() == {(None, "busy"): 1, (None, "unknown"): 9}


def test_a_container_outside_kubernetes_counts_as_the_host():
    books = Books(gpu(0.9, Process("f" * 64, memory=9, utilization=0.9)), containers=running("x")).step()
    assert books.booked(dra_allocation_source="none") == {(None, "busy"): 9}


def test_a_restarted_user_without_a_grant_keeps_one_series():
    first = running("t")
    books = Books(gpu(0.5, process("t", 0.5)), pods=[pod("t")], containers=first).step()
    links = {**first.by_id, "id-again": Container("team", "t", "ctr", "uid-t", EPOCH)}
    books.step(
        containers=Containers(links, {"id-again": ""}, first.pod_uids),
        gpus=gpu(0.5, process("again", 0.2), process("t", 0.3)),
    )
    assert [value for _, value in books.series("dra.allocation.gpu.utilization")] == [0.5]


def test_a_series_that_returns_while_it_is_still_on_the_page_goes_on_from_its_value():
    host = gpu(0.5, Process(on_host=True, utilization=0.5))
    books = Books(host).step().step(gpus=gpu(0.0)).step().step(gpus=host)
    assert [value for _, value in books.series("dra.allocation.gpu.time", dra_allocation_source="none")] == [
        10
    ]


def test_stored_mig_instances_stand_while_their_board_does_not_answer():
    readings = [GpuReading(board(0, mig_mode=True, slices=7)), GpuReading(instance(0, 1, 7))]
    books = Books(readings, pods=[pod("a", resources={"x/y": ("MIG-0-1",)})]).restart()
    books.step(gpus=[GpuReading(board(0), instances_listed=False)]).step()
    assert books.booked() == {("a", "unknown"): 20}


def test_a_silent_board_keeps_the_instance_that_only_a_relay_had_shown():
    relayed = Device(id="GPU-0/gi1", model="A100", index=0, parent="GPU-0", gpu_instance=1)
    books = Books([]).step(gpus=None, relayed=[GpuReading(relayed, 0.4)])
    books.step(gpus=[GpuReading(board(0), instances_listed=False)])
    assert list(books.cycle.inventory.by_id) == ["GPU-0", "GPU-0/gi1"]


def test_energy_follows_the_time_of_a_gpu_that_was_not_listed_for_a_cycle():
    books = Books(gpu(0.0, energy=0)).step(gpus=[]).step(gpus=gpu(0.0, energy=200))
    assert (books.booked(), books.booked(ENERGY)) == ({(None, "free"): 20}, {(None, "free"): 200})
