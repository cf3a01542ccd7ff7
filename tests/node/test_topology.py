import pytest

from otel_dra.model.cpus import Topology
from otel_dra.model.errors import SourceError
from otel_dra.node.topology import TopologyReader


def write(root, files):
    for name, text in files.items():
        path = root / "sys/devices/system" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"{text}\n")


def test_an_old_kernel_without_numa_or_package_ids_is_read(tmp_path):
    files = {"cpu/online": "0-2", "cpu/nohz_full": "  (null)"}
    files |= {"cpu/cpu0/topology/thread_siblings_list": "0-1", "cpu/cpu0/topology/physical_package_id": -1}
    write(tmp_path, files)
    assert TopologyReader(tmp_path).read() == Topology(
        online=frozenset({0, 1, 2}), numa_node={0: 0, 1: 0, 2: 0}, core={0: 0, 1: 0}
    )


def test_it_is_read_again_only_when_a_cpu_comes_or_goes(tmp_path):
    nodes = {"node/node0/cpulist": "0", "node/node1/cpulist": "", "node/node12/cpulist": "1"}
    write(tmp_path, {"cpu/online": "0", "cpu/nohz_full": "1", **nodes})
    reader = TopologyReader(tmp_path)
    assert reader.read() is reader.read()
    write(tmp_path, {"cpu/online": "0-1"})
    assert (reader.read().numa_node, reader.read().tickless) == ({0: 0, 1: 12}, {1})


def test_a_wrong_host_root_is_named(tmp_path):
    with pytest.raises(SourceError, match=r"cpu/online.*node\.host_root"):
        TopologyReader(tmp_path).read()
