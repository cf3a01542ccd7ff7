"""Pods that come and go between two readings. The bench's monotonic clock is the story's plus 1000."""

import pytest

from otel_dra.node.edges import Edges, Run, Span

A, B = "a" * 64, "b" * 64
BOTH_KINDS = pytest.mark.parametrize("model", ["H100", "T4"], ids=["with GPM", "without"])


def job(pid, level, start, end):
    return {"gpu": 0, "pid": pid, "load": {"level": level}, "start": start, "end": end}


def two_turns(bench, model="H100"):
    """A node that was last read at 20 s, and has two short jobs before 30 s."""
    jobs = [job(11, 1.0, 21, 23), job(12, 0.5, 25, 29)]
    node = bench(gpus=[{"minor": 0, "model": model}], host_processes=jobs)
    node.read(10)
    node.read(20)
    return node


def edges_of(watched=True, **runs):
    return Edges(spans={id: Span(runs={id: run}) for id, run in runs.items()}, watched=watched)


def busy_seconds(samples, began, ended):
    return sum(s.busy * max(min(s.ended, ended) - max(s.began, began), 0) for s in samples)


def shares(gpu):
    return sorted((p.container_id, round(p.utilization, 6)) for p in gpu.processes)


@BOTH_KINDS
@pytest.mark.parametrize("clock_error", [0, 3600, -3600])
def test_samples_say_when_the_gpu_was_busy_by_the_snapshots_clock(bench, model, clock_error):
    edges = Edges(spans={"pod": Span(began=1021)})
    gpu = two_turns(bench, model).read(30, edges=edges, clock_error=clock_error).gpu(0)
    assert (gpu.samples[0].began, gpu.samples[-1].ended) == pytest.approx((1020, 1030))
    turns = [busy_seconds(gpu.samples, *turn) for turn in ((1021, 1023), (1023, 1025), (1025, 1029))]
    assert turns == pytest.approx([2, 0, 2], abs=1e-3)
    assert gpu.busy == pytest.approx(0.4)


@BOTH_KINDS
@pytest.mark.parametrize("edges", [None, Edges(), Edges(spans={"pod": Span(began=1005, ended=1019)})])
def test_there_are_no_samples_without_an_edge_since_the_last_reading(bench, model, edges):
    assert two_turns(bench, model).read(30, edges=edges).gpu(0).samples == ()


@BOTH_KINDS
def test_there_are_no_samples_where_the_driver_has_forgotten_some(bench, model):
    node = two_turns(bench, model)
    assert node.read(170, edges=Edges(spans={"pod": Span(ended=1165)})).gpu(0).samples == ()
    assert node.read(180, edges=Edges(spans={"pod": Span(ended=1175)})).gpu(0).samples


def test_process_that_came_and_went_is_in_the_container_that_started_with_its_pid(bench):
    edges = edges_of(**{A: Run(began=1021, ended=1023, pids=(10, 11)), B: Run(began=1025, pids=(12,))})
    assert shares(two_turns(bench).read(30, edges=edges).gpu(0)) == [(A, 0.2), (B, 0.2)]


@pytest.mark.parametrize(("other_ended", "owner"), [(1019, A), (1020.5, "")])
def test_pid_that_two_containers_had_since_the_last_reading_is_neithers(bench, other_ended, owner):
    edges = edges_of(**{A: Run(began=1021, pids=(11,)), B: Run(ended=other_ended, pids=(11,))})
    assert shares(two_turns(bench).read(30, edges=edges).gpu(0)) == [("", 0.2), (owner, 0.2)]


def test_processes_have_no_mean_over_a_time_when_the_agent_stood_still(bench):
    node = bench(gpus=[{"minor": 0}], host_processes=[job(11, 0.5, 0, None)])
    node.read(10)
    node.read(20)
    assert [p.utilization for p in node.read(170, edges=Edges(watched=False)).gpu(0).processes] == [None]
    assert shares(node.read(180, edges=Edges()).gpu(0)) == [("", 0.5)]
