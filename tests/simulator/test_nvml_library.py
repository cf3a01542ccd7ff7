"""The quirks of the real library that the simulated one keeps, as seen through the real binding."""

import json

import pynvml as nv
import pytest

from otel_dra.simulator.nvml.library import load

MIG = [{"profile": "1g.5gb", "placement": 0, "gpu_instance": 7}]


@pytest.fixture
def handles(tmp_path, monkeypatch):
    """An idle L4, and an A100 in MIG mode."""
    gpus = [{"minor": 0, "model": "L4"}, {"minor": 1, "model": "A100", "mig": MIG}]
    (tmp_path / "scenario.json").write_text(json.dumps({"gpus": gpus}))
    monkeypatch.setattr(nv, "nvmlLib", load(str(tmp_path / "scenario.json")))
    monkeypatch.setattr(nv, "_nvmlGetFunctionPointer_cache", {})
    nv.nvmlInit()
    return [nv.nvmlDeviceGetHandleByIndex(index) for index in range(2)]


def test_first_version_of_memory_counts_the_reserve_as_used(handles):
    new, old = (
        nv.nvmlDeviceGetMemoryInfo(handles[0], nv.nvmlMemory_v2),
        nv.nvmlDeviceGetMemoryInfo(handles[0]),
    )
    assert (new.used, old.used) == (0, new.reserved)
    assert new.reserved + new.free == new.total


@pytest.mark.parametrize(
    ("index", "call", "error"),
    [
        (0, lambda handle: nv.nvmlDeviceGetProcessUtilization(handle, 0), nv.NVMLError_NotFound),
        (0, nv.nvmlDeviceGetMigMode, nv.NVMLError_NotSupported),
        (0, lambda handle: nv.nvmlDeviceGetPcieThroughput(handle, 0), nv.NVMLError_FunctionNotFound),
        (1, nv.nvmlDeviceGetUtilizationRates, nv.NVMLError_NotSupported),
        (1, nv.nvmlDeviceGetMemoryInfo, nv.NVMLError_NoPermission),
        (1, lambda handle: nv.nvmlDeviceGetGpuInstanceById(handle, 7), nv.NVMLError_NoPermission),
        (1, lambda handle: nv.nvmlDeviceGetMigDeviceHandleByIndex(handle, 1), nv.NVMLError_NotFound),
        (0, lambda handle: nv.nvmlShutdown() or nv.nvmlDeviceGetUUID(handle), nv.NVMLError_Uninitialized),
    ],
)
def test_call_is_refused_as_the_real_library_refuses_it(handles, index, call, error):
    with pytest.raises(error):
        call(handles[index])


def test_file_that_is_no_scenario_is_a_library_that_cannot_be_loaded(tmp_path):
    (tmp_path / "scenario.yaml").write_text("gpus: [{minr: 0}]")
    with pytest.raises(OSError, match="unknown field `minr`"):
        load(str(tmp_path / "scenario.yaml"))
