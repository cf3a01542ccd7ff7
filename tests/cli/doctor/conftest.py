import pytest

from otel_dra.simulator.node import SimulatedNode
from otel_dra.simulator.scenario import from_plain
from tests.support.doctor import alone  # noqa: F401

STORY = {
    "gpus": [{"minor": 0}, {"minor": 1}],
    "pods": [
        {
            "namespace": "team",
            "name": "trainer",
            "claims": [{"name": "gpu", "gpus": [{"gpu": 0}]}, {"name": "cpus", "cpus": "2-3"}],
            "containers": [{"claims": ["gpu", "cpus"]}],
        }
    ],
}


@pytest.fixture
def node(request):
    """`STORY` with an API server. A test's `story` parameter changes its top-level keys."""
    changes = getattr(request.node, "callspec", None) and request.node.callspec.params.get("story")
    with SimulatedNode(from_plain(STORY | (changes or {})), stepped=True, api=True) as node:
        yield node
