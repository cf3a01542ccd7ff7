import gc
import weakref

from otel_dra.simulator.stories import reference_node
from tests.support.agent import rig


def test_a_remembered_holder_keeps_none_of_its_gauges_in_memory():
    with rig(reference_node(jobs=1, every=15)) as running:
        departing = {
            weakref.ref(point.attributes)
            for point in running.step().points
            if (point.attributes.get("k8s.pod.name") or "").startswith("app-0-")
            if not point.metric.cumulative  # An ended counter is kept a while, in case it returns.
        }
        assert departing

        running.step(times=4)
        running.events.clear()
        gc.collect()

        assert [attributes for ref in departing if (attributes := ref())] == []
