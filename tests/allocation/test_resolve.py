import pytest
from hypothesis import given
from hypothesis import strategies as st

from otel_dra.allocation.device_names import parse_mig_name
from otel_dra.model.readings import GpuReading
from otel_dra.node.api.view import ClaimUse, ContainerSpec, Pod, SliceDevice
from otel_dra.node.podresources import ListedContainer, ListedPod
from tests.support.ledger import Books, api, board, claim, instance, pod, result, running

UUID = "GPU-00000009-1111-2222-3333-444444444444"
GPUS = [
    GpuReading(device)
    for device in (
        board(0),
        board(1),
        board(2, mig_mode=True, slices=7),
        instance(2, 7),
        instance(2, 8),
        instance(2, 1, 3),
    )
]


def attributes(books, device="GPU-0"):
    return dict(books.cycle.resolution.attributes[device].items)


def test_a_dra_name_is_the_minor_number_and_not_the_index():
    assert Books(GPUS, pods=[pod("a", claim("c", "gpu-1"))]).holders == {"GPU-1": ["a"]}


def test_the_slices_uuid_wins_over_the_name():
    slices = api(devices={"gpu-0": SliceDevice({"type": "gpu", "uuid": "GPU-1"})})
    assert Books(GPUS, pods=[pod("a", claim("c", "gpu-0"))], api=slices).holders == {"GPU-1": ["a"]}


def test_a_uuid_that_nvml_lacks_is_not_guessed_from_the_name():
    slices = api(devices={"gpu-0": SliceDevice({"uuid": UUID})})
    books = Books(GPUS, pods=[pod("a", claim("c", "gpu-0"))], api=slices)
    assert (books.holders, books.cycle.resolution.unresolved) == ({}, {"device_not_found": 1})


@pytest.mark.parametrize(
    ("resource", "device_id", "device"),
    [
        ("nvidia.com/gpu", "GPU-1", "GPU-1"),
        ("nvidia.com/gpu.shared", "GPU-1::3", "GPU-1"),
        ("example.com/renamed", "GPU-1", "GPU-1"),
        ("nvidia.com/mig-1g.10gb", "MIG-2-7", "MIG-2-7"),
        ("nvidia.com/mig-1g.10gb.shared", "MIG-2-7::0", "MIG-2-7"),
        ("nvidia.com/gpu", "MIG-GPU-2/8/0", "MIG-2-8"),
        ("nvidia.com/gpu", "MIG-GPU-2/8/0::1", "MIG-2-8"),
        ("nvidia.com/gpu", "nvidia1", "GPU-1"),
        ("nvidia.com/gpu", "nvidia1/vgpu4", "GPU-1"),
        ("nvidia.com/gpu", "nvidia2/gi7", "MIG-2-7"),
        ("nvidia.com/gpu", "nvidia2/gi1/vgpu0", "MIG-2-1"),
    ],
)
def test_each_device_plugin_id_form_finds_its_device(resource, device_id, device):
    books = Books(GPUS, pods=[pod("a", resources={resource: (device_id,)})])
    assert books.holders == {device: ["a"]}
    assert attributes(books, device)["dra.allocation.source"] == "device_plugin"


@pytest.mark.parametrize(
    ("device_id", "reason"),
    [
        (f"{UUID}-3", "unsupported_id"),
        ("what", "unsupported_id"),
        (UUID, "device_not_found"),
        ("nvidia2/gi9", "device_not_found"),
    ],
)
def test_an_id_that_proves_no_device_is_counted_by_reason(device_id, reason):
    books = Books(GPUS, pods=[pod("a", resources={"nvidia.com/gpu": (device_id,)})])
    assert (books.holders, books.cycle.resolution.unresolved) == ({}, {reason: 1})


def test_a_resource_counted_in_thousands_of_ids_gets_one_allocation():
    books = Books(GPUS, pods=[pod("a", resources={"example.com/memory": tuple(map(str, range(4000)))})])
    assert [(a.resource, a.name) for a in books.cycle.resolution.allocations] == [("example.com/memory", "")]


@pytest.mark.parametrize(
    ("driver", "name", "published"),
    [
        ("compute-domain.nvidia.com", "channel-0", {}),
        ("dra.net", "gpu-0", {}),
        ("gpu.nvidia.com", "gpu-vfio-0", {}),
        ("gpu.nvidia.com", "gpu-0", {"type": "vfio", "uuid": "GPU-0"}),
    ],
)
def test_another_kind_of_device_is_held_but_is_never_a_gpu(driver, name, published):
    books = Books(
        GPUS,
        pods=[pod("a", claim("c", name, driver=driver))],
        api=api(devices={name: SliceDevice(published)}),
    )
    (allocation,) = books.cycle.resolution.allocations
    assert (allocation.status, allocation.info.get("hw.id"), books.holders) == ("holds", None, {})
    assert (allocation.info.get("dra.driver.name"), allocation.info.get("dra.device.name")) == (driver, name)


@pytest.mark.parametrize("name", ["gpu-2-mig-19-3-1", "gpu-2-mig-1g10gb-19-3", "gpu-2-mig-1g10gb-me-19-3"])
def test_each_mig_name_is_found_by_placement_or_by_the_cdi_spec(name):
    placed = [instance(2, gi, profile_id=19, placement_start=start) for gi, start in ((7, 0), (8, 3))]
    pods = [pod("a", claim("c", name, uid="u"))]
    assert Books([GPUS[2], *map(GpuReading, placed)], pods=pods).holders == {"MIG-2-8": ["a"]}
    assert Books(GPUS, pods=pods, mig_instances={f"u/{name}": (2, 8, 0)}).holders == {"MIG-2-8": ["a"]}


def test_the_only_instance_of_a_profile_needs_no_further_proof():
    assert Books(GPUS, pods=[pod("a", claim("c", "gpu-2-mig-3g30gb-9-4"))]).holders == {"MIG-2-1": ["a"]}


def test_one_of_two_alike_instances_is_not_guessed_and_neither_is_called_free():
    books = Books(GPUS, pods=[pod("a", claim("c", "gpu-2-mig-1g10gb-19-3"))]).step(7)
    assert (books.holders, books.statuses) == ({}, {"a/ctr": "mig_not_found"})
    assert books.booked(hw_id="MIG-2-7") == {(None, "unknown"): 1}


def two_containers(uses, results):
    both = claim("c", "gpu-0", "gpu-1")
    listed = ListedPod("team", "a", (ListedContainer("left", (both,)), ListedContainer("right", (both,))))
    specs = tuple(
        ContainerSpec(name, claims=(ClaimUse("c", use),))
        for name, use in zip(("left", "right"), uses, strict=True)
    )
    return Books(GPUS, pods=[listed], api=api({"c": results}, {"a": Pod(uid="u", containers=specs)}))


@pytest.mark.parametrize("use", ["second", "second/small"])
def test_a_first_available_request_is_matched_with_or_without_its_subrequest(use):
    books = two_containers(("first", use), [result("gpu-0", "first/big"), result("gpu-1", "second/small")])
    assert [attributes(books, gpu)["k8s.container.name"] for gpu in ("GPU-0", "GPU-1")] == ["left", "right"]


def test_narrowing_outlasts_the_api_server_and_a_restart():
    books = two_containers(("first", "second"), [result("gpu-0", "first"), result("gpu-1", "second")])
    books.restart().step(api=api(pods_live=False))
    assert [attributes(books, gpu)["k8s.container.name"] for gpu in ("GPU-0", "GPU-1")] == ["left", "right"]


def test_a_gpu_stays_the_pods_after_its_init_container_has_ended():
    def view(init_runs):
        warmup = ContainerSpec("warmup", "init", (ClaimUse("c"),), id="w", running=init_runs)
        main = ContainerSpec("ctr", id="" if init_runs else "m", running=not init_runs)
        return api({"c": [result("gpu-0")]}, {"a": Pod(uid="u", containers=(warmup, main))})

    books = Books(GPUS, pods=[pod("a")], api=view(True))
    assert attributes(books)["k8s.container.name"] == "warmup"
    books.step(api=view(False))
    assert (attributes(books)["k8s.pod.name"], attributes(books).get("k8s.container.name")) == ("a", None)
    assert books.step(pods=[], api=api()).holders == {}


def test_a_kubelet_that_reports_no_dra_is_made_up_for_by_the_api_server():
    spec = Pod(
        uid="uid-a", containers=(ContainerSpec("ctr", claims=(ClaimUse("c"),), id="id-a", running=True),)
    )
    books = Books(
        GPUS, pods=[pod("a")], api=api({"c": [result("gpu-1")]}, {"a": spec}), containers=running("a")
    )
    assert books.holders == {"GPU-1": ["a"]}


def test_holders_of_one_claim_share_all_but_the_pod():
    books = Books(GPUS, pods=[pod("a", claim("c", "gpu-0")), pod("b", claim("c", "gpu-0"))])
    assert (attributes(books)["dra.claim.name"], attributes(books).get("k8s.pod.name")) == ("c", None)


def test_the_agents_own_pod_neither_holds_nor_casts_doubt():
    pods = [pod("agent", claim("all", "gpu-0", "gpu-1")), pod("a", claim("c", "gpu-0"))]
    assert Books(GPUS, pods=pods, own_pod=("team", "agent")).holders == {"GPU-0": ["a"]}


def test_no_claim_holds_while_the_api_servers_first_answer_is_awaited():
    books = Books(GPUS, pods=[pod("a", claim("c", "gpu-0"))], api=api(awaited=frozenset({("team", "c")})))
    assert books.statuses == {"a/ctr": "claim_unverified"}
    assert books.step(api=api(pods_live=False)).statuses == {"a/ctr": "holds"}


@pytest.mark.parametrize(
    "evidence",
    [{"containers": running("b", ended=["a"])}, {"api": api(pods={"a": Pod(uid="uid-a", finished=True)})}],
    ids=["cgroups", "api"],
)
def test_a_finished_pod_that_an_old_kubelet_lists_holds_nothing(evidence):
    pods = [pod(name, resources={"nvidia.com/gpu": ("GPU-0",)}) for name in "ab"]
    assert Books(GPUS, pods=pods, **evidence).holders == {"GPU-0": ["b"]}


def test_a_pod_made_again_under_its_name_is_another_holder():
    labelled = api(pods={"a": Pod(uid="uid-a@1", labels={"team": "old"})}, pods_live=False)
    books = Books(GPUS, pods=[pod("a", claim("c", "gpu-0"))], containers=running("a@1"), api=labelled)
    books.step(containers=running("a@2", started=5, ended=["a@1"]))
    assert (attributes(books)["k8s.pod.uid"], attributes(books).get("k8s.pod.label.team")) == (
        "uid-a@2",
        None,
    )
    assert [event["k8s.pod.uid"] for event in books.logged("start")] == ["uid-a@1", "uid-a@2"]
    assert [event["k8s.pod.uid"] for event in books.logged("end")] == ["uid-a@1"]


def test_attributes_are_added_to_and_never_changed_or_removed():
    def view(**labels):
        return api(pods={"a": Pod(uid="uid-a", labels=labels, workload=("Job", "j"), cronjob="nightly")})

    books = Books(GPUS, pods=[pod("a", claim("c", "gpu-0"))], containers=running("a"))
    books.step(api=view(team="red")).step(api=view(team="blue", tier="gold"))
    complete = attributes(books)
    assert (complete["k8s.pod.label.team"], complete["k8s.pod.label.tier"]) == ("red", "gold")
    assert (complete["dra.workload.kind"], complete["k8s.job.name"]) == ("CronJob", "j")
    assert attributes(books.step(api=None, containers=running(), gpus=None)) == complete


def test_a_silent_kubelets_answer_stands_for_containers_that_still_run():
    pods = [pod("a", claim("c", "gpu-0")), pod("b", claim("d", "gpu-1"))]
    books = Books(GPUS, pods=pods, containers=running("a", "b"))
    assert books.step(pods=None).holders == {"GPU-0": ["a"], "GPU-1": ["b"]}
    assert books.step(containers=running("a", "b@2", ended=["b"])).holders == {"GPU-0": ["a"]}


def test_a_kubelet_that_has_just_restarted_or_lost_a_claim_ends_nothing():
    books = Books(GPUS, pods=[pod("a", claim("c", "gpu-0"))], containers=running("a"))
    assert books.step(pods=[], restarted=True).holders == {"GPU-0": ["a"]}
    assert books.step(pods=[pod("a")], restarted=False).holders == {"GPU-0": ["a"]}
    assert books.step(pods=[]).holders == {}
    assert (len(books.logged("start")), len(books.logged("end"))) == (1, 1)


NUMBERS = st.integers(0, 999)


@given(NUMBERS, st.from_regex(r"[1-7]g[0-9]{1,2}gb(-[a-z]{2,3}){0,2}", fullmatch=True), NUMBERS, NUMBERS)
def test_a_mig_name_is_read_from_the_right_in_both_formats(minor, profile, profile_id, start):
    assert parse_mig_name(f"gpu-{minor}-mig-{profile}-{profile_id}-{start}") == (
        minor,
        profile,
        profile_id,
        start,
    )
    assert parse_mig_name(f"gpu-{minor}-mig-{profile_id}-{start}-2") == (minor, "", profile_id, start)


@given(
    st.lists(
        st.sampled_from(["GPU-", "MIG-", "gpu-", "-mig-", "nvidia", "/gi", "/", "::", "1", "9" * 30, "²"])
    )
)
def test_any_id_or_name_is_held_or_counted(parts):
    text = "".join(parts)
    books = Books(GPUS, pods=[pod("a", claim("c", text)), pod("b", resources={"nvidia.com/gpu": (text,)})])
    assert len(books.cycle.resolution.allocations) == 2
    assert all(a.device or a.status != "holds" for a in books.cycle.resolution.allocations)


def test_pods_that_use_different_requests_of_one_claim_hold_only_their_own():
    def spec(name):
        return Pod(
            uid=f"uid-{name}", containers=(ContainerSpec("ctr", claims=(ClaimUse("c", name),), id=name),)
        )

    view = api({"c": [result("gpu-0", "a"), result("gpu-1", "b")]}, {name: spec(name) for name in "ab"})
    books = Books(GPUS, pods=[pod(name, claim("c", "gpu-0", "gpu-1")) for name in "ab"], api=view)
    assert books.holders == {"GPU-0": ["a"], "GPU-1": ["b"]}


def test_a_new_claim_is_not_given_an_instance_that_is_only_remembered():
    books = Books(GPUS).step(gpus=None, pods=[pod("a", claim("c", "gpu-2-mig-3g30gb-9-4"))])
    assert books.statuses == {"a/ctr": "mig_not_found"}
    assert books.step(gpus=GPUS).holders == {"MIG-2-1": ["a"]}


def test_a_finished_pod_stays_finished_when_its_log_links_go():
    pods = [pod(name, resources={"nvidia.com/gpu": ("GPU-0",)}) for name in "ab"]
    books = Books(GPUS, pods=pods, containers=running("b", ended=["a"]))
    assert books.step(containers=running("b")).holders == {"GPU-0": ["b"]}
