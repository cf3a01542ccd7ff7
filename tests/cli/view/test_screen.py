import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from otel_dra.cli.view import panels
from otel_dra.cli.view.screen import Screen
from otel_dra.service.inspection.overview import Part, Unresolved
from otel_dra.service.inspection.summary import summarize
from otel_dra.simulator.scenario import Cpus
from otel_dra.simulator.stories import dense_node
from tests.support.agent import rig
from tests.support.inspection import sample_overview, scenes


@pytest.fixture(scope="module")
def dense():
    story = dense_node()
    story.cpus = Cpus(sockets=2, cores_per_socket=112)
    del story.pods[80:]
    with rig(story) as running:
        return summarize(scenes(running, 1)[-1])


def drawn(overview, size=(80, 24), keys=()):
    screen = Screen("a test")
    for key in keys:
        if screen.tab != "all":  # How far a key scrolls depends on the frame before it.
            screen.draw(overview, *size)
        screen.press(key, overview)
    lines = screen.draw(overview, *size)
    assert [line.cell_len for line in lines] == [size[0]] * size[1]
    return "\n".join(line.plain for line in lines)


def row_with(text, word):
    return next(line for line in text.splitlines() if word in line)


@pytest.mark.parametrize("size", [(80, 24), (120, 45), (200, 50)])
def test_the_first_screen_tells_the_whole_story(size):
    text = drawn(sample_overview(), size)
    assert "idle 30s" in row_with(text, "research/notebook-0")
    assert "XID 31" in row_with(text, "4 H100")
    assert "4xkzq" in text and "t9wbn" in text
    assert "kube-system/log-shipper" in row_with(text, "overlap on 40-41")
    assert "!" in row_with(text, "NUMA 1")
    assert "more lines" not in text


@pytest.mark.parametrize("size", [(80, 24), (200, 50)])
def test_56_instances_and_448_cpus_fit(dense, size):
    text = drawn(dense, size)
    assert "56 of 56 devices held" in text and "128 of 448 exclusive" in text
    assert all(f"{index} H100" in text for index in range(8))
    assert "NUMA 1" in text and "more lines" not in text


def test_what_does_not_fit_can_be_scrolled_to(dense):
    assert "7 H100" not in drawn(dense, keys="2")
    assert "7 H100" in drawn(dense, keys=["2", "end"])
    assert "↑↓ 21-41 of 121" in drawn(dense, keys=["2", "pagedown", "up"])


def test_each_holder_has_its_claim_and_its_own_use():
    text = drawn(sample_overview(), keys="2")
    assert row_with(text, "4xkzq").split()[-4:-1] == ["35%", "32.2G", "chat-gpu"]


def test_sorting_by_idleness_puts_the_hog_first():
    assert "notebook-0" in drawn(sample_overview(), keys="sss").splitlines()[2]


def test_a_filter_hides_other_namespaces_and_does_not_show_their_cpus_as_shared():
    text = drawn(sample_overview(), keys="N")
    assert "only vision" in text and "detector-0" in text
    assert "research" not in text and "speech" not in text
    assert "- - -" in text
    assert "research" in drawn(sample_overview(), keys=["N", "escape"])


def test_a_failure_and_an_unresolved_allocation_are_on_the_first_screen():
    doubt = Unresolved(
        namespace="a", pod="b", container="c", claim="d", device="gpu-9", reason="device_not_found"
    )
    overview = replace(
        sample_overview(), exporters=(Part("otlp_grpc", "connection refused"),), unresolved=(doubt,)
    )
    text = drawn(overview)
    assert "otlp_grpc: connection refused" in text
    assert "device_not_found: otel-dra explain pod a/b" in text


def test_no_gpu_is_called_free_while_the_kubelet_is_silent():
    assert "free" in row_with(drawn(sample_overview()), "5 H100")
    silent = replace(sample_overview(), sources=(Part("podresources", "no socket"),))
    assert "no known holder" in row_with(drawn(silent), "5 H100")


def test_a_gpu_with_no_reading_does_not_lower_its_namespaces_utilisation():
    busy = sample_overview().gpus[0]
    unread = replace(busy, holders=(replace(busy.holders[0], utilization=None),))
    _, row = panels.namespaces(replace(sample_overview(), gpus=(busy, unread), cpu_holders=()), 80)
    assert "2.00" in row.plain and f"{busy.holders[0].utilization:.0%}" in row.plain


def test_a_node_with_nothing_to_read_is_drawn():
    empty = replace(sample_overview(), gpus=(), numa_nodes=(), cpu_holders=(), events=())
    assert "GPUs  none" in drawn(empty, (200, 50))
    assert "GPUs  unknown" in drawn(replace(empty, sources=(Part("nvml", "no library"),)))


def renamed(overview, name):
    def of(device):
        holders = tuple(
            replace(u, namespace=name, pod=name, container=name, claims=(name,)) for u in device.holders
        )
        return replace(device, model=name, holders=holders, instances=tuple(map(of, device.instances)))

    return replace(
        overview,
        node=name,
        gpus=tuple(map(of, overview.gpus)),
        cpu_holders=tuple(replace(u, pod=name, intruders=(name,)) for u in overview.cpu_holders),
        events=tuple(replace(event, body=name, holders=(name,)) for event in overview.events),
        sources=(Part(name, name),),
    )


def test_tenants_text_is_neither_markup_nor_an_escape():
    text = "\n".join(line.plain for line in Screen("").plain(renamed(sample_overview(), "[red]\x1b[2J\n:x:")))
    assert r"[red]\x1b[2J\n:x:" in text and "\x1b" not in text


@settings(max_examples=25)
@given(
    st.text(max_size=60) | st.just("模型" * 40),
    st.tuples(st.integers(40, 260), st.integers(8, 70)),
    st.lists(st.sampled_from([*"12345snx", "\t", "left", "end", "pageup"]), max_size=2),
)
def test_any_text_size_and_keys_fill_the_screen_exactly(name, size, keys):
    assert drawn(renamed(sample_overview(), name), size, keys).replace("\n", "").isprintable()


def test_a_tiny_terminal_says_so():
    assert [line.plain for line in Screen("").draw(sample_overview(), 20, 3)] == ["too small; q quits  "]
