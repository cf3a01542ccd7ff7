"""The node of tests/data/kubelet-1.34, as a scenario."""

from pathlib import Path

from otel_dra.simulator.scenario import Claim, ClaimedGpu, Container, Cpus, Gpu, Pod, Scenario

DATA = Path(__file__).parents[1] / "data"


def gpu_claim(name, *minors, **more):
    return Claim(name=name, gpus=[ClaimedGpu(gpu=minor) for minor in minors], **more)


def pod_with(name, claim, namespace="team-a", **more):
    """Its one container uses the claim."""
    return Pod(
        namespace=namespace, name=name, claims=[claim], containers=[Container(claims=[claim.name])], **more
    )


def sample_node():
    split, init, sidecar = (
        "split-requests-gpu-t7c48",
        "init-holds-gpu-gpu-xkj5g",
        "sidecar-holds-gpu-gpu-mdrv7",
    )
    requests = [ClaimedGpu(gpu=1, request="first"), ClaimedGpu(gpu=2, request="second")]
    pods = [
        pod_with("pod1", gpu_claim("pod1-gpu-crnnb", 0), "gpu-test1"),
        Pod(
            namespace="team-a",
            name="split-requests",
            claims=[Claim(name=split, gpus=requests)],
            containers=[
                Container(name="left", claims=[f"{split}/first"]),
                Container(name="right", claims=[f"{split}/second"]),
                Container(name="bystander"),
            ],
        ),
        pod_with("shared-a", gpu_claim("shared", 3)),
        pod_with("shared-b", gpu_claim("shared", 3)),
        pod_with("finished", gpu_claim("finished-gpu-7w6p9", 4), end=-5),
        Pod(
            namespace="team-a",
            name="init-holds-gpu",
            claims=[gpu_claim(init, 5)],
            containers=[Container(name="warmup", role="init", claims=[init]), Container(name="main")],
        ),
        Pod(
            namespace="team-a",
            name="sidecar-holds-gpu",
            claims=[gpu_claim(sidecar, 6)],
            containers=[Container(name="main"), Container(name="sidecar", role="sidecar", claims=[sidecar])],
        ),
        pod_with("cpus-a", Claim(name="cpus-a-cpus-pc54l", cpus="2-5")),
        pod_with("cpus-b", Claim(name="cpus-b-cpus-xrsz7", cpus="6-9")),
        pod_with("broken", Claim(name="broken-cpus-txgfg", cpus="10-13", prepared=False)),
        Pod(namespace="team-a", name="static-policy", containers=[Container(cpus="1")]),
        pod_with("admin", gpu_claim("admin-gpu-4m27l", *range(8), admin_access=True), "monitoring"),
    ]
    gpus = [Gpu(minor=minor) for minor in range(8)]
    return Scenario(gpus=gpus, cpus=Cpus(reserved="0"), cgroups="v1-cgroupfs-containerd", pods=pods)
