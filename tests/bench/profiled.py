"""`otel-dra`, with the CPU time of each step of a cycle added up in the file that `BENCH_PROFILE` names."""

import functools
import mmap
import os
import pkgutil
import time

STEPS = {
    "Finding containers": "otel_dra.service.node_reader:NodeReader._find_containers",
    "The kubelet's list": "otel_dra.node.kubelet:Kubelet.read",
    "Turning NVML's answers into points": "otel_dra.receivers.nvml.receiver:NvmlReceiver.read",
    "Reading cpusets and `/proc/stat`": "otel_dra.receivers.cpuset.receiver:CpusetReceiver.read",
    "Ledger, processors and queueing": "otel_dra.service.agent:Agent.process",
    "Two SQLite commits": "otel_dra.service.storage:Storage._write",
    "Encoding and sending OTLP": "otel_dra.exporters.otlp.sender:Sender._step",
    "Rendering `/metrics`": "otel_dra.exporters.prometheus.page:Renderer.render",
}
"""None is called within another. The file has a double for each, in milliseconds."""


def _timed(method, totals, slot):
    @functools.wraps(method)
    def call(*arguments, **options):
        began = time.thread_time()
        try:
            return method(*arguments, **options)
        finally:
            totals[slot] += (time.thread_time() - began) * 1000

    return call


def main():
    with open(os.environ["BENCH_PROFILE"], "r+b") as file:
        totals = memoryview(mmap.mmap(file.fileno(), 0)).cast("d")
    for slot, step in enumerate(STEPS.values()):
        path, _, name = step.rpartition(".")
        owner = pkgutil.resolve_name(path)
        setattr(owner, name, _timed(getattr(owner, name), totals, slot))
    pkgutil.resolve_name("otel_dra.cli.main:main")()


if __name__ == "__main__":
    main()
