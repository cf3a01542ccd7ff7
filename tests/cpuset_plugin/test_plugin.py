import contextlib
import dataclasses
import json
import stat
import subprocess
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc
import pytest

from otel_dra.cpuset_plugin import deviceplugin_pb2 as pb
from otel_dra.cpuset_plugin import plugin as plugin_module
from otel_dra.cpuset_plugin.client import call_once
from otel_dra.cpuset_plugin.plugin import CpusetPlugin
from otel_dra.cpuset_plugin.settings import PluginSettings
from otel_dra.model.errors import StartError
from otel_dra.simulator.node import SimulatedNode
from otel_dra.simulator.scenario import from_plain
from tests.support.agent import OTEL_DRA, otel_dra
from tests.support.cpus import claiming, plain, write_claim
from tests.support.waiting import wait_for

SLOT = {"otel-dra/cpuset": ["slot-0"]}


class Bench(contextlib.ExitStack):
    """A simulated node, with this class as the kubelet's device manager."""

    def __enter__(self):
        self.node = self.enter_context(SimulatedNode(from_plain({}), stepped=True))
        # Short, because the path of a socket has to fit in 107 bytes.
        directory = Path(self.enter_context(tempfile.TemporaryDirectory(dir="/tmp")))
        self.settings = PluginSettings(
            slots=3,
            device_plugin_dir=directory,
            podresources_socket=self.node.socket,
            cdi_dir=self.node.host_root / "var/run/cdi",
            state_dir=directory / "state",
            interval=0.1,
        )
        self.registrations = []
        self._manager = self._plugin = None
        self.restart_kubelet()
        self.callback(lambda: self._manager.stop(None).wait())
        self.callback(self.stop_plugin)
        return self

    def restart_kubelet(self):
        def register(request, _):
            self.registrations.append(request)
            return b""

        if self._manager:
            self._manager.stop(None).wait()
        for socket in self.settings.device_plugin_dir.glob("*.sock"):
            socket.unlink(missing_ok=True)
        methods = {"Register": grpc.unary_unary_rpc_method_handler(register, pb.RegisterRequest.FromString)}
        handler = grpc.method_handlers_generic_handler("v1beta1.Registration", methods)
        self._manager = grpc.server(ThreadPoolExecutor(1), [handler])
        self._manager.add_insecure_port(f"unix:{self.settings.device_plugin_dir}/kubelet.sock")
        self._manager.start()

    def start_plugin(self, **changes):
        before, self._plugin = (
            len(self.registrations),
            CpusetPlugin(dataclasses.replace(self.settings, **changes)),
        )
        self._thread = threading.Thread(target=self._plugin.run)
        self._thread.start()
        wait_for(lambda: len(self.registrations) > before, "the plugin to register")

    def stop_plugin(self):
        if self._plugin:
            self._plugin.stop()
            self._thread.join()
        self._plugin = None

    def show(self, *pods):
        self.node.update(from_plain({"pods": list(pods)}))

    def call(self, method, request):
        return call_once(
            self.settings.socket, f"/v1beta1.DevicePlugin/{method}", request.SerializeToString(), 60
        )

    def allocate(self, slot="slot-0"):
        reply = pb.AllocateReply.FromString(
            self.call("Allocate", pb.AllocateRequest(containers=[{"ids": [slot]}]))
        )
        return reply.containers[0].cdi_devices[0].name

    def edits(self, cdi_name="otel-dra/cpuset=slot-0"):
        """What the runtime would find under that name."""
        specs = [json.loads(path.read_text()) for path in self.settings.cdi_dir.glob("otel-dra*.json")]
        devices = {
            f"{spec['kind']}={d['name']}": d["containerEdits"] for spec in specs for d in spec["devices"]
        }
        return devices.get(cdi_name)

    def pre_start(self):
        self.call("PreStartContainer", pb.DeviceIds(ids=["slot-0"]))

    def start_container(self, *pods):
        """Returns its variable and its file."""
        name = self.allocate()
        self.show(*pods)
        self.pre_start()
        (variable,), (mount,) = self.edits(name)["env"], self.edits(name)["mounts"]
        assert (mount["containerPath"], "ro" in mount["options"]) == ("/etc/otel-dra", True)
        return variable, Path(mount["hostPath"], "assigned.cpuset")

    def let_it_follow(self):
        calls = self.node.kubelet.calls["List"]
        wait_for(lambda: self.node.kubelet.calls["List"] >= calls + 2, "a whole round")


@pytest.fixture
def bench():
    with Bench() as bench:
        bench.start_plugin()
        yield bench


def refusal(call):
    with pytest.raises(grpc.RpcError) as caught:
        call()
    return caught.value.details()


def test_it_registers_for_pre_start_and_offers_its_slots(bench):
    request = bench.registrations[0]
    assert (request.version, request.resource_name) == ("v1beta1", "otel-dra/cpuset")
    assert request.endpoint == bench.settings.socket.name and request.options.pre_start_required
    assert pb.Options.FromString(bench.call("GetDevicePluginOptions", pb.Options())).pre_start_required
    with grpc.insecure_channel(f"unix:{bench.settings.socket}") as channel:
        offered = pb.DeviceList.FromString(
            next(channel.unary_stream("/v1beta1.DevicePlugin/ListAndWatch")(b""))
        )
    assert [(d.id, d.health) for d in offered.devices] == [(f"slot-{n}", "Healthy") for n in range(3)]


@pytest.mark.parametrize(
    ("pod", "cpus"),
    [
        (claiming("a", "1-2", "3,9", resources=SLOT), "1-3,9"),
        (plain("a", cpus="4-5", resources=SLOT), "4-5"),
        (plain("a", cpus="4", role="sidecar", resources=SLOT), "4"),
        (plain("a", resources=SLOT), ""),
        (plain("a", {"cpus": "4-7"}, resources=SLOT), ""),
    ],
    ids=["two claims", "static", "sidecar", "none", "its pod's shared pool"],
)
def test_variable_and_file_have_the_union_of_its_exclusive_cpus(bench, pod, cpus):
    variable, file = bench.start_container(pod, claiming("other", "12"))
    assert (variable, file.read_text()) == (f"ASSIGNED_CPUSET={cpus}", cpus)
    assert [stat.S_IMODE(path.stat().st_mode) for path in (file.parent, file)] == [0o755, 0o644]


def test_the_file_follows_a_change_by_atomic_replacement(bench):
    _, file = bench.start_container(plain("a", cpus="4", resources=SLOT))
    with file.open() as opened_before:
        bench.show(plain("a", cpus="4-6", resources=SLOT))
        wait_for(lambda: file.read_text() == "4-6", "the new set")
        assert opened_before.read() == "4"
    assert list(file.parent.iterdir()) == [file]


def test_a_restarted_plugin_goes_on_following(bench):
    _, file = bench.start_container(claiming("a", "1", resources=SLOT))
    bench.stop_plugin()
    assert file.read_text() == "1"
    write_claim(bench.settings.cdi_dir, bench.node.claim_uid("ns", "a-0"), "1-2")
    bench.start_plugin()
    wait_for(lambda: file.read_text() == "1-2", "the new set")


def test_a_damaged_record_is_named_and_its_slot_still_works(bench, caplog):
    _, file = bench.start_container(plain("a", cpus="4", resources=SLOT))
    bench.stop_plugin()
    (file.parent.parent / "slot-0.json").write_text('{"version": 1, "user"')
    bench.start_plugin()
    assert "slot-0.json" in caplog.text and file.read_text() == "4"
    assert bench.start_container(plain("b", cpus="5", resources=SLOT))[1].read_text() == "5"


def test_it_registers_again_with_a_restarted_kubelet(bench):
    before = len(bench.registrations)
    bench.restart_kubelet()
    wait_for(lambda: len(bench.registrations) > before and bench.settings.socket.exists(), "a registration")
    assert bench.start_container(plain("a", cpus="4", resources=SLOT))[0] == "ASSIGNED_CPUSET=4"


def test_it_registers_again_when_the_kubelet_does_not_watch(bench, monkeypatch):
    monkeypatch.setattr(plugin_module, "REGISTER_TIMEOUT", 0.2)
    wait_for(lambda: len(bench.registrations) > 1, "a second registration")


def test_a_running_container_keeps_its_set_whatever_drops_out(bench):
    pod = claiming("a", "1-2", resources=SLOT)
    _, file = bench.start_container(pod)
    kubelet = bench.node.kubelet
    for fault in (
        lambda: setattr(kubelet, "reports_dra", False),
        lambda: next(bench.settings.cdi_dir.glob("dra.k8s.io*")).unlink(),
        bench.show,  # A kubelet that has just started lists no pods.
        lambda: setattr(kubelet, "nonsense", True),
    ):
        fault()
        bench.let_it_follow()
        assert file.read_text() == "1-2"


def test_a_slots_next_user_never_sees_the_last_ones_set(bench):
    _, old = bench.start_container(plain("a", cpus="4", resources=SLOT))
    assert bench.edits(bench.allocate()) is None
    variable, new = bench.start_container(plain("b", resources=SLOT))
    assert (variable, new.read_text()) == ("ASSIGNED_CPUSET=", "")
    assert not old.parent.exists()


def test_a_restarted_container_starts_with_the_present_set(bench):
    _, file = bench.start_container(plain("a", cpus="4", resources=SLOT))
    bench.show(plain("a", cpus="5", restarts=1, resources=SLOT))
    bench.pre_start()
    assert (bench.edits()["env"], file.read_text()) == (["ASSIGNED_CPUSET=5"], "5")


def unprepared():
    pod = claiming("a", "1", resources=SLOT)
    pod["claims"][0]["prepared"] = False
    return pod


FAULTS = {
    "no readable CDI spec": lambda bench: next(bench.settings.cdi_dir.glob("dra.k8s.io*")).write_text("{"),
    "no kubelet socket": lambda bench: bench.node.kubelet.stop(),
    "KubeletPodResourcesDynamicResources": lambda bench: setattr(bench.node.kubelet, "reports_dra", False),
    "is not prepared": lambda bench: bench.show(unprepared()),
    "an init container cannot ask": lambda bench: bench.show(plain("b", role="init", resources=SLOT)),
    "ns/b/ctr and ns/c/ctr": lambda bench: bench.show(plain("b", resources=SLOT), plain("c", resources=SLOT)),
}


@pytest.mark.parametrize("cause", FAULTS)
def test_a_set_that_cannot_be_established_fails_the_start_and_says_why(bench, cause):
    bench.start_container(claiming("a", "1", resources=SLOT))
    FAULTS[cause](bench)
    assert cause in refusal(bench.pre_start)
    assert bench.edits() is None


def test_an_id_that_is_no_slot_is_refused(bench):
    assert "not a slot" in refusal(lambda: bench.allocate("../slot-0"))


def test_the_spec_has_the_hosts_path():
    with Bench() as bench:
        bench.start_plugin(host_state_dir=Path("/on/the/host"))
        assert bench.start_container(plain("a", resources=SLOT))[1].is_relative_to("/on/the/host")


def test_a_second_plugin_leaves_the_first_alone(bench):
    with pytest.raises(StartError, match="another plugin"):
        CpusetPlugin(bench.settings).run()
    assert bench.allocate() == "otel-dra/cpuset=slot-0"


def test_the_command_serves_under_another_name_until_sigterm():
    with Bench() as bench:
        names = ("device_plugin_dir", "podresources_socket", "cdi_dir", "state_dir")
        flags = [f"--{name.replace('_', '-')}={getattr(bench.settings, name)}" for name in names]
        with subprocess.Popen(
            [OTEL_DRA, "cpuset-plugin", "--resource-name=example.com/cpus", *flags]
        ) as process:
            try:
                assert wait_for(lambda: bench.registrations)[0].resource_name == "example.com/cpus"
            finally:
                process.terminate()
        assert process.returncode == 0


@pytest.mark.parametrize(
    ("flag", "status", "message"),
    [
        ("--resource-name=cpuset", 2, "not a resource name"),
        ("--slots=0", 2, "--slots"),
        ("--interval=5", 2, "not a duration"),
        ("--state-dir=state", 2, "absolute"),
        ("--slots=1", 1, "--device-plugin-dir"),
    ],
)
def test_a_wrong_call_is_explained(flag, status, message):
    done = otel_dra("cpuset-plugin", "--device-plugin-dir=/nonexistent", flag)
    assert (done.returncode, message in done.stderr) == (status, True), done.stderr
