from otel_dra.allocation import ledger_format
from otel_dra.allocation.cpu_violations import MAX_INTRUDERS_NAMED
from otel_dra.allocation.ledger import Ledger
from tests.support.cpus import CpuNode, claiming, plain

VICTIM = claiming("victim", "2-3", "4")
INTRUDER = plain("intruder", effective_cpus="0-3")


def test_lasting_overlap_raises_one_event_that_names_victim_intruder_and_cpus():
    with CpuNode(VICTIM, INTRUDER, plain("bystander")) as node:
        node.run(2, seconds=7)
        assert node.by("dra.allocation.cpu.overlap", "claim") == {"victim-0": 2, "victim-1": 0}
        assert not node.violations()
        node.run(10, seconds=1)
        (event,) = node.violations()
        assert event.body == "ns/victim/ctr holds CPUs 2-4, but ns/intruder/ctr may run on 2-3"
        keys = ("k8s.pod.name", "dra.claim.name", "dra.cpuset")
        assert [event.attributes.get(key) for key in keys] == ["victim", "victim-0", "2-3"]
        assert event.details == {
            "dra.violation.kind": "overlap",
            "dra.violation.cpus": "2-3",
            "dra.violation.intruders": "ns/intruder/ctr",
            "dra.violation.intruder_count": 1,
            "dra.violation.assigned_cpus": "2-4",
            "dra.violation.effective_cpus": "2-4",
            "dra.violation.duration": 15,
        }


def test_lasting_drift_raises_an_event():
    with CpuNode(claiming("victim", "2-3", effective_cpus="3-5")) as node:
        node.run(2)
        (event,) = node.violations()
        assert [event.details[f"dra.violation.{key}"] for key in ("kind", "cpus")] == ["drift", "2,4-5"]


def test_a_second_episode_raises_a_second_event():
    with CpuNode(VICTIM, INTRUDER) as node:
        node.run(3)
        node.change(VICTIM, plain("intruder"))
        node.run()
        node.change(VICTIM, INTRUDER)
        node.run(5)
        assert len(node.violations()) == 2


def test_a_run_of_reconcile_delays_raises_none():
    with CpuNode(plain("victim", cpus="2-3")) as node:
        for number in range(3):
            node.change(plain("victim", cpus="2-3"), plain(f"slow-{number}", effective_cpus="0-15"))
            node.run(3, seconds=5)
            assert node.value("dra.allocation.cpu.overlap") == 2
        assert not node.violations()


def test_pause_containers_and_ended_containers_raise_none():
    ended, emptied = (
        plain("ended", {"end": -1}, effective_cpus="0-15"),
        plain("emptied", effective_cpus="0-15"),
    )
    with CpuNode(VICTIM, ended, emptied) as node:
        (node.cgroup("emptied") / "cgroup.events").write_text("populated 0\nfrozen 0\n")
        node.run(4)
        assert (node.value("dra.allocation.cpu.overlap"), node.violations()) == (0, [])


def test_a_runtime_that_narrows_only_the_scopes_child_raises_none():
    with CpuNode(VICTIM, plain("bystander"), cgroups="v2-systemd-crun") as node:
        for pod in ("victim", "bystander"):
            (node.cgroup(pod) / "cpuset.cpus.effective").write_text("0-15\n")
        node.run(3)
        assert (node.value("dra.allocation.cpu.overlap"), node.violations()) == (0, [])
        assert node.seconds().get("idle")


def test_a_holder_that_has_not_started_is_not_wronged():
    pod = plain("victim", cpus="2-3")
    pod["containers"].insert(0, {"name": "setup", "role": "init", "effective_cpus": "2-3"})
    with CpuNode(pod) as node:
        node.run(3)
        assert (node.value("dra.allocation.cpu.assigned"), node.violations()) == (2, [])


def test_an_episode_outlasts_a_failed_reading_and_a_restart_of_the_agent():
    with CpuNode(VICTIM, INTRUDER) as node:
        node.run(2)
        node.receiver_works = False
        node.run()
        node.receiver_works = True
        node.run(3)
        records = ledger_format.LedgerWriter().records(node.ledger)
        node.ledger = Ledger({"cpu"})
        ledger_format.restore(node.ledger, records[ledger_format.LAYOUT], records[ledger_format.FIGURES])
        node.run(4)
        assert len(node.violations()) == 1


def test_a_crowd_of_intruders_is_counted_and_only_some_are_named():
    with CpuNode(VICTIM, *(plain(f"p{n}", effective_cpus="0-15") for n in range(40))) as node:
        node.run(2)
        (event,) = node.violations()
        assert event.details["dra.violation.intruder_count"] == 40
        assert len(event.details["dra.violation.intruders"].split(",")) == MAX_INTRUDERS_NAMED
        assert "and 8 more" in event.body
