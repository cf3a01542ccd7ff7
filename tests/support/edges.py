"""The agent's reader of the node, by itself on a simulated one."""

import contextlib
import os

from otel_dra.model.telemetry import Telemetry
from otel_dra.service.config import parse_config
from otel_dra.service.node_reader import NodeReader
from otel_dra.simulator.cpu_time import UPTIME
from otel_dra.simulator.node import SimulatedNode
from otel_dra.simulator.scenario import from_plain
from tests.support.agent import config_for

GAPS = {"startup": 1, "shutdown": 2, "cleanup": 0.5}


def job(name="job", gpu=0, **more):
    claims = [{"name": f"{name}-gpu", "gpus": [{"gpu": gpu}]}]
    containers = [{"claims": [f"{name}-gpu"], "processes": [{"gpu": gpu}]}]
    return {"namespace": "ci", "name": name, "claims": claims, "containers": containers, **more}


def pinned(*containers, **more):
    return {"namespace": "ci", "name": "pinned", "containers": list(containers), **more}


class Watched:
    def __init__(self, node):
        self.node, self.telemetry = node, Telemetry()
        settings = parse_config(config_for(node, {"debug": None})).node
        self.reader = NodeReader(settings, self.telemetry, node)

    def after(self, seconds):
        self.node.advance(seconds)
        return self.reader.read(30).edges.spans


@contextlib.contextmanager
def watched(*pods, api=False, stepped=True, **more):
    scenario = from_plain({"gpus": [{"minor": 0}, {"minor": 1}], "pods": list(pods), **more})
    with SimulatedNode(scenario, stepped=stepped, api=api) as node:
        one = Watched(node)
        with contextlib.closing(one.reader):
            one.reader.read(30)
            yield one


def times(span_or_run):
    return tuple(at and round(at - UPTIME, 6) for at in (span_or_run.began, span_or_run.ended))


def only(mapping):
    (value,) = mapping.values()
    return value


def refusal(number):
    def refuse(*_):
        raise OSError(number, os.strerror(number))

    return refuse
