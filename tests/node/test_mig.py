from hypothesis import given
from hypothesis import strategies as st

from otel_dra.model.catalog.agent import DISCARDED_READINGS
from otel_dra.model.telemetry import Telemetry
from otel_dra.node.mig import MigReader

NAME = "gpu-2-mig-1g10gb-19-3"
SPEC = f"""\
devices:
- name: uid-{NAME}
  containerEdits:
    deviceNodes: [{{path: /dev/nvidia2}}, {{path: /dev/nvidia-caps/nvidia-cap31}}]
"""


def read(root, spec):
    files = {
        "var/run/cdi/k8s.gpu.nvidia.com-claim_uid.yaml": spec,
        "proc/driver/nvidia/capabilities/gpu2/mig/gi7/ci0/access": "DeviceFileMinor: 22\n",
        "proc/driver/nvidia/capabilities/gpu2/mig/gi8/ci0/access": "DeviceFileMinor: 31\n",
    }
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True)
        (root / name).write_text(text)
    telemetry = Telemetry()
    reader = MigReader(root, telemetry)
    reader.read([("uid", NAME)])
    return list(reader.read([("uid", NAME)]).values()), telemetry.value(DISCARDED_READINGS)


def test_the_granted_capability_names_the_instance(tmp_path):
    assert read(tmp_path, SPEC) == ([(2, 8, 0)], 0)


def test_a_spec_with_aliases_is_skipped_and_counted_once(tmp_path):
    assert read(tmp_path, f"{SPEC}a: &a [1]\nb: *a\n") == ([], 1)


@given(cut=st.integers(0, len(SPEC)), noise=st.text("[]{}:&*!- \n\t0", max_size=4))
def test_a_half_written_or_spoilt_spec_names_the_right_instance_or_none(tmp_path_factory, cut, noise):
    found, discarded = read(tmp_path_factory.mktemp("host"), SPEC[:cut] + noise)
    assert found in ([], [(2, 8, 0)])
    assert discarded <= 1
