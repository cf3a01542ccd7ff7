"""Proof that the agent did the work. One that reads nothing would meet every budget."""

from tests.bench.stand import BenchError


def check_sources(stand, points):
    up = {p.attributes["source"]: p.value for p in points if p.name == "otel_dra.source.up"}
    wanted = {"nvml", "cpuset", "podresources", "containers", *(["api_server"] if stand.api else [])}
    _expect("sources that are down", {name for name in {*wanted, *up} if not up.get(name)}, set())
    _expect("items dropped", _total(points, "otel_dra.exporter.dropped"), 0)
    _expect("GPUs with a power reading", len(_named(points, "hw.power")), len(stand.scenario.gpus))


def check_work(stand, points):
    """For a node on which nothing comes or goes."""
    check_sources(stand, points)
    pods = stand.scenario.pods
    on_gpus = {pod.name for pod in pods if any(claim.gpus for claim in pod.claims)}
    on_cpus = {pod.name for pod in pods if any(claim.cpus for claim in pod.claims)}
    _expect("unresolved allocations", _total(points, "otel_dra.unresolved_allocations"), 0)
    for name, wanted in (
        ("dra.allocation.info", on_gpus | on_cpus),
        ("dra.allocation.gpu.memory.usage", on_gpus),
        ("dra.allocation.gpu.time", on_gpus),
        ("dra.allocation.cpu.time", on_cpus),
    ):
        counted = [p for p in _named(points, name) if p.value and _state(p) == "busy"]
        found = {p.attributes.get("k8s.pod.name") for p in counted} - {None}
        _expect(f"holders that {name} lacks or invents", found ^ wanted, set())
    infos = _named(points, "dra.allocation.info")
    labelled = {p.attributes["k8s.pod.name"] for p in infos if "k8s.pod.label.team" in p.attributes}
    _expect("holders with labels", len(labelled), len(on_gpus | on_cpus) if stand.api else 0)
    _expect("dra.allocation.start events", stand.sink.starts, len(on_gpus | on_cpus))
    if (served := count_series(stand.metrics.get())) < len(points):
        raise BenchError(f"{len(points)} points were pushed, but /metrics has {served} series")


def check_last_job(stand, points):
    """For a node on which a GPU has passed from pod to pod."""
    check_sources(stand, points)
    users = {
        p.attributes.get("k8s.pod.name") for p in _named(points, "dra.allocation.gpu.memory.usage") if p.value
    }
    _expect("the last job lacks its GPU memory", {stand.scenario.pods[-1].name} - users, set())


def count_series(page):
    return sum(1 for line in page.splitlines() if line and not line.startswith(b"#"))


def _state(point):
    return point.attributes.get("dra.usage.state", "busy")


def _named(points, name):
    return [point for point in points if point.name == name]


def _total(points, name):
    return sum(point.value for point in _named(points, name))


def _expect(what, found, wanted):
    if found != wanted:
        raise BenchError(f"{what}: {found}, where the node calls for {wanted or 'none'}")
