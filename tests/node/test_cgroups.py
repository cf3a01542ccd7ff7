import pytest
from hypothesis import given
from hypothesis import strategies as st

from otel_dra.node.cgroups import container_of

ID, OUTER = "ab" * 32, "cd" * 32
POD = "pod652b1fd5_09b3_48b5_9ba3_bb8dade49cd6"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (f"0::/kubepods.slice/kubepods-{POD}.slice/cri-containerd-{ID}.scope", ID),
        (f"0::/kubepods.slice/kubepods-{POD}.slice/crio-{ID}.scope/container", ID),
        (f"0::/kubepods.slice/kubepods-{POD}.slice/crio-conmon-{ID}.scope", ""),
        (f"0::/system.slice/containerd.service/kubepods-burstable-{POD}.slice:cri-containerd:{ID}", ID),
        (f"0::/docker/{OUTER}/kubelet.slice/kubelet-kubepods-{POD}.slice/docker-{ID}.scope", ID),
        (f"0::/../crio-{ID}.scope", ID),
        (f"9:name=systemd:/docker/{OUTER}\n3:cpuset:/kubepods/{POD}/{ID}\n0::/\n", ID),
        ("0::/user.slice/user-1000.slice/session-3.scope", ""),
    ],
)
def test_a_process_is_placed_by_the_innermost_container_id(text, expected):
    assert container_of(text) == expected


@given(st.lists(st.sampled_from(["0", ":", "::", "/", "\n", "cpuset", "crio-", ".scope", "é", ID, ID[:40]])))
def test_any_text_gives_a_whole_id_from_it_or_none(parts):
    found = container_of("".join(parts))
    assert found == "" or (len(found) == 64 and found in "".join(parts))
