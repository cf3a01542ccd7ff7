"""A bill from `increase()`, over more than a thousand jobs of one second to a minute."""

import random
from collections import Counter

import pytest

from otel_dra.simulator.scenario import from_plain
from tests.e2e.backends.replay import replayed

SECONDS = 5700
INTERVAL = 10
# Each has its own range of lengths and loads, so that time booked to the wrong one does not cancel out.
NAMESPACES = {
    "flashes": ((1, 8), (0.3, 1.0)),  # Each is shorter than the interval.
    "blinks": ((5, 20), (0.1, 0.5)),  # Some of these come and go between two cycles.
    "tests": ((10, 20), (0.1, 0.5)),
    "batch": ((10, 45), (0.4, 0.8)),
    "sweeps": ((20, 60), (0.7, 1.0)),
}
USAGE = "dra_usage_gpu_time_seconds_total"


def jobs():
    """On each of eight GPUs, jobs follow one another. None starts or ends in step with the agent's cycles."""
    dice = random.Random(0)
    for gpu in range(8):
        start = dice.uniform(0, 30)
        while start < SECONDS - 120:
            namespace = dice.choice(list(NAMESPACES))
            lengths, loads = NAMESPACES[namespace]
            end, name = start + dice.uniform(*lengths), f"job-{gpu}-{int(start)}"
            process = {"gpu": gpu, "load": {"level": round(dice.uniform(*loads), 2)}}
            yield {
                "namespace": namespace,
                "name": name,
                "workload": f"Job/{name}",
                "start": start,
                "end": end,
                "claims": [{"name": name, "gpus": [{"gpu": gpu}]}],
                "containers": [{"claims": [name], "processes": [process]}],
            }
            start = end + dice.uniform(0.5, 10)


SCENARIO = from_plain({"gpus": [{"minor": minor} for minor in range(8)], "pods": list(jobs())})
BETWEEN_CYCLES = [pod for pod in SCENARIO.pods if pod.start // INTERVAL == pod.end // INTERVAL]


def truth(busy):
    seconds = Counter()
    for pod in SCENARIO.pods:
        load = pod.containers[0].processes[0].load
        seconds[pod.namespace] += load.busy_seconds(pod.start, pod.end) if busy else pod.end - pod.start
    return dict(seconds)


@pytest.fixture(scope="module")
def recordings(tmp_path_factory):
    assert len(SCENARIO.pods) > 1000 and len(BETWEEN_CYCLES) > 100
    with replayed(SCENARIO, SECONDS, tmp_path_factory.mktemp("jobs"), ("push", "scrape")) as recordings:
        yield recordings


@pytest.fixture(params=["push", "scrape"])
def recording(request, recordings):
    return recordings[request.param]


def billed(recording, states):
    query = f'increase({USAGE}{{k8s_namespace_name!="", dra_usage_state=~"{states}"}}[1d])'
    return recording.table(f"sum by (k8s_namespace_name) ({query})", "k8s_namespace_name")


def errors(measured, true):
    return {name: f"{measured[name] / true[name] - 1:+.2%}" for name in true}


@pytest.mark.parametrize(("states", "busy"), [("busy", True), (".+", False)], ids=["busy", "held"])
def test_every_namespace_is_billed_within_two_percent(recording, states, busy):
    measured, true = billed(recording, states), truth(busy)
    print(f"{len(SCENARIO.pods)} jobs, {len(BETWEEN_CYCLES)} between two cycles:", errors(measured, true))
    assert measured == pytest.approx(true, rel=0.02)


def test_all_series_add_up_to_the_time_watched(recording):
    assert recording.table(f"sum(increase({USAGE}[1d]))") == pytest.approx({(): 8 * SECONDS}, rel=0.01)


def test_the_series_do_not_grow_with_the_jobs(recording):
    # Three states for each namespace, and three for no holder.
    assert len(recording.prometheus.api("series", **{"match[]": USAGE})) == 3 * len(NAMESPACES) + 3
