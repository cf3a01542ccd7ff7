from hypothesis import given
from hypothesis import strategies as st

from otel_dra.node import podresources_pb2 as pb
from otel_dra.node.kubelet import decode_pod

UID = "a76d33ed-40a3-40d0-85f1-cd50d3ff29de"


@given(st.lists(st.integers(0, 7), min_size=1), st.lists(st.integers(-(2**62), 2**62) | st.integers(0, 9)))
def test_repeats_order_and_impossible_cpus_change_nothing(minors, cpus):
    claim, names = pb.DynamicResource(claim_name="c", claim_namespace="team"), []
    for minor in minors:
        names.append(pb.CdiDevice(name=f"k8s.gpu.nvidia.com/claim={UID}-gpu-{minor}"))
        claim.claim_resources.add(driver_name="gpu.nvidia.com", device_name=f"gpu-{minor}", cdi_devices=names)
    reply = pb.Pod(name="a", containers=[pb.Container(dynamic_resources=[claim, claim], cpu_ids=cpus)])
    (container,) = decode_pod(reply.SerializeToString()).containers
    (listed,) = container.claims
    assert ([device.name for device in listed.devices], listed.uid) == (
        [f"gpu-{m}" for m in sorted(set(minors))],
        UID,
    )
    assert container.cpus == {cpu for cpu in cpus if 0 <= cpu < 8192}
