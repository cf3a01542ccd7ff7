"""Where the seconds that waited for the API server go, in each state."""

from otel_dra.model.readings import GpuReading
from otel_dra.node.api.view import ClaimUse, ContainerSpec, Pod
from otel_dra.node.podresources import ListedContainer, ListedPod
from tests.support.ledger import Books, api, board, claim, pod, process, result, running

A, B = (pod(name, claim(name, "gpu-0")) for name in "ab")
HOLDS, WATCHES = [result("gpu-0")], [result("gpu-0", admin_access=True)]


def waited(busy, *processes, **node):
    """Ten seconds in which both claims named the GPU."""
    books = Books(pods=[A, B], containers=running("a", "b"), **node)
    return books.step(gpus=[GpuReading(board(0), busy, processes=processes)])


def test_a_holder_gets_its_own_busy_time_and_a_watchers_goes_to_no_one():
    books = waited(0.5, process("a", 0.3), process("b", 0.2)).step(0, api=api({"a": HOLDS, "b": WATCHES}))
    assert books.booked() == {("a", "busy"): 3, (None, "busy"): 2, ("a", "idle"): 5}


def test_time_with_no_reading_goes_to_the_holder_as_unknown():
    assert waited(None).step(0, api=api({"a": HOLDS, "b": WATCHES})).booked() == {("a", "unknown"): 10}


def test_busy_time_with_no_process_goes_to_no_one_if_both_turn_out_to_hold():
    books = waited(0.6).step(0, api=api({"a": HOLDS, "b": HOLDS}))
    assert books.booked() == {(None, "busy"): 6, ("a", "idle"): 2, ("b", "idle"): 2}


def test_another_containers_busy_time_neither_waits_nor_goes_to_the_sole_holder():
    books = waited(0.6, process("nameless", 0.6))
    assert books.booked() == {(None, "busy"): 6}
    assert books.step(0, api=api({"a": HOLDS, "b": WATCHES})).booked() == {
        (None, "busy"): 6,
        ("a", "idle"): 4,
    }


def test_a_claim_is_not_billed_for_the_wait_merely_because_the_other_has_left():
    assert waited(0.0).step(0, pods=[A]).booked() == {(None, "unknown"): 10}


def test_a_lone_claim_is_billed_for_the_wait_when_the_api_server_never_answers():
    books = Books(pods=[A], api=api(awaited=frozenset({("team", "a")}), pods_live=False)).step()
    assert books.booked() == {}
    assert books.step(0, api=api(pods_live=False)).booked() == {("a", "idle"): 10}


def test_a_container_that_turns_out_to_use_another_request_leaves_the_wait_to_the_one_that_uses_this():
    both = claim("c", "gpu-0", "gpu-1")
    listed = ListedPod("team", "a", tuple(ListedContainer(name, (both,), {}) for name in ("left", "right")))
    gpus = [GpuReading(board(minor), 0.0) for minor in (0, 1)]
    books = Books(gpus, pods=[listed], api=api(awaited=frozenset({("team", "c")}))).step()
    specs = tuple(ContainerSpec(name=name, claims=(ClaimUse("c", name),)) for name in ("left", "right"))
    results = [result("gpu-0", "left"), result("gpu-1", "right")]
    books.step(0, api=api({"c": results}, {"a": Pod(uid="uid-a", containers=specs)}))
    assert books.booked(hw_id="GPU-0") == books.booked(k8s_container_name="left") == {("a", "idle"): 10}
