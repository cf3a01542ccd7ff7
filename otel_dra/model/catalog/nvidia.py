"""NVIDIA metrics."""

from otel_dra.model import keys
from otel_dra.model.catalog import hardware
from otel_dra.model.catalog.groups import DEVICE, HELD_DEVICE
from otel_dra.model.metric import Metric

DRIVER_VERSION = "hw.driver_version"
PCI_ADDRESS = "nvidia.gpu.pci_address"
MINOR = "nvidia.gpu.minor"
NUMA_NODE = "nvidia.gpu.numa_node"
GPU_INSTANCE = "nvidia.mig.gpu_instance"
COMPUTE_INSTANCE = "nvidia.mig.compute_instance"
CLOCK_DOMAIN = "nvidia.clock.domain"
THROTTLE_REASON = "nvidia.throttle.reason"
UNIT = "nvidia.gpu.unit"

_GPM = "Hopper and later"

INFO = Metric(
    "nvidia.gpu.info",
    "gauge",
    "",
    "1 for each GPU and MIG instance, with its driver and its place in the node.",
    (*DEVICE, DRIVER_VERSION, PCI_ADDRESS, MINOR, NUMA_NODE, GPU_INSTANCE, COMPUTE_INSTANCE),
    bare=True,
)
XID = Metric(
    "nvidia.gpu.xid",
    "counter",
    "{error}",
    "XID errors on the board and its instances, by whether they point at the application or the hardware.",
    (*DEVICE, keys.XID_CLASS),
)
XID_LAST_TIME = Metric(
    "nvidia.gpu.xid.last_time",
    "gauge",
    "s",
    "When this XID last occurred on the device, since the Unix epoch, with the holder at that time.",
    (*HELD_DEVICE, keys.XID_CODE, keys.XID_CLASS),
)
CLOCK_FREQUENCY = Metric(
    "nvidia.gpu.clock.frequency", "gauge", "Hz", "The `sm` or `memory` clock.", (*HELD_DEVICE, CLOCK_DOMAIN)
)
CLOCK_LIMIT = Metric(
    "nvidia.gpu.clock.limit", "gauge", "Hz", "The clock's highest frequency.", (*HELD_DEVICE, CLOCK_DOMAIN)
)
PERFORMANCE_STATE = Metric(
    "nvidia.gpu.performance_state", "gauge", "", "The P-state, from 0 (fastest) to 15.", HELD_DEVICE
)
POWER_LIMIT = Metric("nvidia.gpu.power.limit", "gauge", "W", "The power limit in force.", HELD_DEVICE)
THROTTLE_ACTIVE = Metric(
    "nvidia.gpu.throttle.active",
    "gauge",
    "",
    "1 while the clocks are held down for this reason: `power`, `thermal` or `hardware`.",
    (*HELD_DEVICE, THROTTLE_REASON),
)
THROTTLE_TIME = Metric(
    "nvidia.gpu.throttle.time",
    "counter",
    "s",
    "Time since the driver was loaded for which the clocks were held down: `power` or `thermal`.",
    (*DEVICE, THROTTLE_REASON),
)
MEMORY_RESERVED = Metric(
    "nvidia.gpu.memory.reserved", "gauge", "By", "Device memory that the driver keeps.", HELD_DEVICE
)
MEMORY_ACTIVITY = Metric(
    "nvidia.gpu.memory.activity",
    "gauge",
    "1",
    "The fraction of the last second or less in which device memory was read or written.",
    HELD_DEVICE,
    "Not in MIG mode",
)
ACTIVITY = Metric(
    "nvidia.gpu.activity",
    "gauge",
    "1",
    "How busy a unit was over the last interval: `sm`, `tensor`, `fp64`, `fp32`, `fp16`, `integer`, `dram`.",
    (*HELD_DEVICE, UNIT),
    _GPM,
)
SM_OCCUPANCY = Metric(
    "nvidia.gpu.sm.occupancy",
    "gauge",
    "1",
    "Resident warps over the last interval, as a fraction of the most that fit.",
    HELD_DEVICE,
    _GPM,
)
NVLINK_IO = Metric(
    "nvidia.gpu.nvlink.io",
    "counter",
    "By",
    "Payload received and sent over all NVLinks since the driver was loaded.",
    (*DEVICE, hardware.DIRECTION),
    "NVLink",
)
NVLINK_ERRORS = Metric(
    "nvidia.gpu.nvlink.errors",
    "counter",
    "{error}",
    "Errors on all NVLinks: `crc_flit`, `crc_data`, `replay` or `recovery`.",
    (*DEVICE, hardware.ERROR_TYPE),
    "NVLink, before Hopper",
)
PCIE_REPLAYS = Metric(
    "nvidia.gpu.pcie.replays", "counter", "{replay}", "PCIe packets that had to be sent again.", DEVICE
)
PCIE_LINK_GENERATION = Metric(
    "nvidia.gpu.pcie.link.generation", "gauge", "", "The PCIe generation in use.", HELD_DEVICE
)
PCIE_LINK_WIDTH = Metric(
    "nvidia.gpu.pcie.link.width", "gauge", "{lane}", "The PCIe lanes in use.", HELD_DEVICE
)
ROW_REMAPS = Metric(
    "nvidia.gpu.row_remaps",
    "counter",
    "{row}",
    "Memory rows replaced in the board's life, by the kind of error that caused it.",
    (*DEVICE, hardware.ERROR_TYPE),
    "Ampere and later",
)
ROW_REMAP_PENDING = Metric(
    "nvidia.gpu.row_remap.pending",
    "gauge",
    "",
    "1 if a row waits to be replaced, which takes a GPU reset.",
    HELD_DEVICE,
    "Ampere and later",
)
ROW_REMAP_FAILED = Metric(
    "nvidia.gpu.row_remap.failed",
    "gauge",
    "",
    "1 if a row could not be replaced, so that the board needs service.",
    HELD_DEVICE,
    "Ampere and later",
)
RETIRED_PAGES = Metric(
    "nvidia.gpu.retired_pages",
    "counter",
    "{page}",
    "Memory pages taken out of use in the board's life, by the kind of error that caused it.",
    (*DEVICE, hardware.ERROR_TYPE),
    "ECC memory, before Ampere",
)
