from hypothesis import given
from hypothesis import strategies as st

from otel_dra.node.containers import ContainerReader

NAMES = st.from_regex(r"[a-z0-9]([a-z0-9.-]{0,12}[a-z0-9])?", fullmatch=True)
ID = "ab" * 32


@given(pod=NAMES, namespace=NAMES, container=NAMES, stray=st.text("a_-.", min_size=3, max_size=9))
def test_a_links_name_and_target_give_the_container_whatever_lies_beside_it(
    tmp_path_factory, pod, namespace, container, stray
):
    reader = ContainerReader(tmp_path_factory.mktemp("host"))
    reader.directory.mkdir(parents=True)
    (reader.directory / stray).touch()
    link = reader.directory / f"{pod}_{namespace}_{container}-{ID}.log"
    link.symlink_to(f"/var/log/pods/{namespace}_{pod}_the-uid/{container}/0.log")
    ((found_id, found),) = reader.read().by_id.items()
    assert (found_id, found.pod, found.namespace, found.name, found.pod_uid) == (
        ID,
        pod,
        namespace,
        container,
        "the-uid",
    )
