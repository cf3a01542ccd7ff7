from importlib.metadata import EntryPoint

import pytest

from otel_dra.allocation.vendors import BUILT_IN, PCI_FORM, Form, Vendor, Vendors, by_id, table
from otel_dra.model.errors import ConfigError
from otel_dra.model.readings import GpuReading
from otel_dra.model.subjects import Device
from otel_dra.node.api.view import ApiView, Pool, SliceDevice
from tests.support.ledger import Books, board, claim, pod

DRIVER, RESOURCE = "gpu.acme.example", "acme.example/gpu"
ACME = Vendor(name="acme", drivers=(DRIVER,), resources=(RESOURCE,), forms=(PCI_FORM,))
GPUS = [
    GpuReading(
        Device(id="A1", model="Z", index=0, minor=0, vendor="acme", pci_address="00000000:3B:00.0"), 0.0
    ),
    GpuReading(Device(id="A2", model="Z", index=1, vendor="acme", pci_address="0001:3b:00.0"), 0.0),
    GpuReading(board(0, pci_address="0000:5e:00.0"), 0.0),
]


def books(*pods, rows=(ACME,), **node):
    return Books(GPUS, pods=pods, vendors=Vendors([*rows, *BUILT_IN.rows]), **node).step()


def states(found):
    return [next(iter(found.booked(hw_id=gpu.device.id)))[1] for gpu in GPUS]


def published(name, attributes):
    return ApiView(pools={(DRIVER, "node"): Pool(True, {name: SliceDevice(attributes)})})


@pytest.mark.parametrize(
    ("text", "device"), [("0000:3b:00.0", "A1"), ("3B:00.0", "A1"), ("0001:3b:00.0::3", "A2")]
)
def test_a_device_plugins_pci_address_finds_its_gpu_however_it_is_spelt(text, device):
    assert books(pod("a", resources={RESOURCE: (text,)})).holders == {device: ["a"]}


@pytest.mark.parametrize(
    ("name", "attributes"),
    [
        ("gpu-0001-3b-00-0", {}),
        ("card", {"uuid": "A2"}),
        ("gpu-0000-3b-00-0", {"resource.kubernetes.io/pciBusID": "0001:3b:00.0"}),
    ],
)
def test_a_claims_device_is_found_by_its_slice_or_else_by_its_name(name, attributes):
    found = books(pod("a", claim("c", name, driver=DRIVER)), api=published(name, attributes))
    assert (found.holders, states(found)) == ({"A2": ["a"]}, ["free", "idle", "free"])


def test_replicas_of_a_pci_address_reserve_their_share():
    offered = {RESOURCE: tuple(f"0000:3b:00.0::{n}" for n in range(4))}
    found = books(pod("a", resources={RESOURCE: ("0000:3b:00.0::1",)}), allocatable=offered)
    assert found.booked("dra.usage.gpu.reserved_time") == {(None, None): 2.5}


@pytest.mark.parametrize(
    ("holder", "reason"),
    [
        (pod("a", claim("c", "card", driver=DRIVER)), "unsupported_id"),
        (pod("a", claim("c", "gpu-0000-5e-00-0", driver=DRIVER)), "device_not_found"),
        (pod("a", resources={RESOURCE: ("card",)}), "unsupported_id"),
        (pod("a", resources={RESOURCE: ("0000:5e:00.0",)}), "device_not_found"),
    ],
)
def test_a_name_that_leads_to_none_of_a_vendors_gpus_keeps_only_those_from_being_free(holder, reason):
    found = books(holder)
    assert (found.statuses, states(found)) == ({"a/ctr": reason}, ["unknown", "unknown", "free"])


def test_one_of_nvidias_unreadable_ids_says_nothing_of_another_vendors_gpus():
    assert states(books(pod("a", resources={"nvidia.com/gpu": ("odd",)}))) == ["free", "free", "unknown"]


def test_a_gpu_whose_vendor_has_no_row_is_never_free():
    assert states(books(rows=())) == ["unknown", "unknown", "free"]


def test_a_network_cards_pci_address_is_no_gpu():
    found = books(pod("a", resources={"example.com/nic": ("0000:3b:00.0",)}))
    assert (found.holders, states(found)) == ({}, ["free"] * 3)


def test_two_vendors_devices_of_one_name_and_minor_number_are_kept_apart():
    pods = pod("a", claim("c", "gpu-0")), pod("b", claim("d", "gpu-0", driver=DRIVER))
    assert books(*pods, api=published("gpu-0", {"uuid": "A1"})).holders == {"GPU-0": ["a"], "A1": ["b"]}


def test_a_row_can_add_a_sharing_scheme_for_nvidias_gpus():
    form = Form("a UUID and a tenant's number", r"(?P<name>GPU-\w+?)__(?P<replica>[0-9]+)", by_id)
    scheme = Vendor(name="nvidia", forms=(form,), any_resource=True)
    assert books(pod("a", resources={"x/y": ("GPU-0__1",)}), rows=[scheme]).holders == {"GPU-0": ["a"]}


def test_a_gpus_index_is_named_after_its_vendor():
    keys = [[key for key, _ in gpu.device.attributes.items if key.endswith("index")] for gpu in GPUS]
    assert keys == [["acme.gpu.index"], ["acme.gpu.index"], ["nvidia.gpu.index"]]


@pytest.mark.parametrize(
    ("value", "message"), [("nowhere:X", "cannot be loaded"), ("math:pi", "is no otel_dra")]
)
def test_an_entry_point_that_gives_no_row_is_named(monkeypatch, value, message):
    monkeypatch.setattr(table, "entry_points", lambda group: [EntryPoint("odd", value, group)])
    with pytest.raises(ConfigError, match=f"otel_dra.vendors.odd: {value} {message}"):
        table.installed.__wrapped__()
