import signal
import subprocess
import sys
import threading
from pathlib import Path

import pytest

from otel_dra.model.catalog import hardware, nvidia
from otel_dra.model.errors import ConfigError, SourceError
from otel_dra.model.settings import Duration
from tests.support.nvml import make_receiver, nvml_children
from tests.support.waiting import wait_for

GPUS = [{"minor": 0}]


def test_release_ends_the_child_at_once_even_in_a_hung_call(bench):
    hang = {"kind": "hang", "start": 5, "end": 15}
    node = bench({"stall_timeout": Duration(100)}, gpus=[{"minor": 0, "faults": [hang]}])
    node.read(0)
    releasing = threading.Timer(0.05, node.receiver.release)
    releasing.start()
    for _ in range(2):
        with pytest.raises(SourceError, match="released"):
            node.read()
    releasing.join()
    wait_for(lambda: not nvml_children())
    node.receiver.resume()
    assert node.read().state(0) == "ok"


def test_release_and_resume_between_two_cycles_lose_no_cycle(bench):
    node = bench(gpus=GPUS)
    node.read(0)
    node.receiver.release()
    wait_for(lambda: not nvml_children())
    node.receiver.resume()
    assert node.read().state(0) == "ok"


def test_release_file_releases_while_it_exists(bench, tmp_path):
    node = bench({"release_file": str(tmp_path / "release")}, gpus=GPUS)
    node.read(0)
    (tmp_path / "release").touch()
    with pytest.raises(SourceError, match="released"):
        node.read()
    wait_for(lambda: not nvml_children())
    (tmp_path / "release").unlink()
    assert node.read().state(0) == "ok"


def test_while_reading_is_not_attached_between_cycles(bench, caplog):
    instance = {"profile": "1g.10gb", "placement": 0, "gpu_instance": 7}
    jobs = [
        {"gpu": 0, "load": {"level": 1, "duty": 0.3}},
        {"gpu": 1, "gpu_instance": 7, "load": {"level": 1}},
    ]
    # An attached client would not get through this reload.
    driver = {"faults": [{"kind": "not_loaded", "start": 12, "end": 14}]}
    gpus = [{"minor": 0}, {"minor": 1, "mig": [instance]}]
    node = bench({"attach": "while_reading"}, gpus=gpus, host_processes=jobs, driver=driver)
    node.read(0)
    children = nvml_children()
    seen = node.read()
    assert seen.gpu(0).busy == pytest.approx(0.3)
    (instance,) = seen.instances(1)
    assert (instance.busy, seen.value(hardware.GPU_UTILIZATION, instance.device.id)) == (
        None,
        pytest.approx(1),
    )
    assert "nvidia.gpu.xid" not in seen.names(0)
    node.rewrite({"gpus": gpus, "driver": {**driver, "version": "590.1"}})
    assert node.read().value(nvidia.INFO, 0, "590.1") == 1
    assert nvml_children() == children


def test_child_dies_with_an_agent_that_is_killed_during_a_hung_call(tmp_path):
    script = (
        "import pathlib, sys, time; from tests.support.nvml import Bench\n"
        "hung = {'gpus': [{'minor': 0}], 'driver': {'faults': [{'kind': 'hang', 'start': 5}]}}\n"
        "node = Bench(pathlib.Path(sys.argv[1]), hung); node.read(0); node.read(patience=0.1)\n"
        "print(flush=True); time.sleep(100)"
    )
    root = Path(__file__).parents[3]
    with subprocess.Popen(
        [sys.executable, "-c", script, tmp_path], cwd=root, stdout=subprocess.PIPE
    ) as agent:
        agent.stdout.readline()
        children = nvml_children(agent.pid)
        agent.send_signal(signal.SIGKILL)
    (child,) = children

    def ended():
        try:
            return not Path(f"/proc/{child}/cmdline").read_bytes()
        except OSError:
            return True

    wait_for(ended, "the child to end")


def test_close_leaves_no_child(bench):
    node = bench(gpus=GPUS)
    node.read(0)
    node.close()
    assert nvml_children() == []


def test_unknown_plugin_is_a_config_error(tmp_path):
    with pytest.raises(ConfigError, match='did you mean "simulated"'):
        make_receiver(tmp_path, library="simulate:x.yaml")
