"""The `cpuset` receiver."""

from otel_dra.receivers.cpuset.receiver import CpusetReceiver

__all__ = ["CpusetReceiver"]
