"""Prints the series counts of docs/backends.md: `python -m tests.deploy.count_series`."""

import time

from msgspec.structs import replace

from otel_dra.simulator import stories
from otel_dra.simulator.sink import Sink, decode_metrics
from tests.support.agent import merged
from tests.support.pipelines import INTERVAL, pipeline, stepped_agent

HOUR = 3600
PIPELINES = {"Default": "datadog-agent", "Lean": "datadog-lean"}
NODES = {
    "Steady": stories.reference_node(),
    "One GPU passes to a new pod each minute": stories.reference_node(jobs=59, every=60),
}


class Census(Sink):
    """A series is a name with one set of attributes. It notes the series of each cycle."""

    def __init__(self):
        super().__init__()
        self.by_time = {}

    def accept(self, signal, body):
        for point in decode_metrics(body) if signal == "metrics" else ():
            if not point.stale:
                series = hash((point.name, frozenset((point.resource | point.attributes).items())))
                self.by_time.setdefault(point.time, set()).add(series)


def count(name, scenario):
    """The most series in one cycle, and the distinct ones in an hour."""
    with Census() as census:
        exporter = {"endpoint": census.grpc_endpoint, "sending_queue": {"drain_rate": 1000}}
        config = merged(pipeline(name), {"exporters": {"otlp_grpc/datadog": exporter}})
        with stepped_agent(replace(scenario, epoch=time.time() - HOUR), config) as step:
            step(HOUR // INTERVAL)
    cycles = census.by_time.values()
    assert len(cycles) > HOUR // INTERVAL, "some cycles were not delivered"
    return max(map(len, cycles)), len(set().union(*cycles))


if __name__ == "__main__":
    print("| Pipeline | Node | At once | In an hour |\n|---|---|---:|---:|")
    for title, name in PIPELINES.items():
        for node, scenario in NODES.items():
            print("| {} | {} | {:,} | {:,} |".format(title, node, *count(name, scenario)), flush=True)
