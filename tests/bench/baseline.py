"""The obvious build: ready-made points, through the SDK's observable instruments and the stock exporter.

It runs as a process of its own, and exports once for each line on its standard input.
"""

import contextlib
import json
import math
import subprocess
import sys
from pathlib import Path

from opentelemetry.exporter.otlp.proto.grpc.metric_exporter import OTLPMetricExporter
from opentelemetry.metrics import Observation
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import PeriodicExportingMetricReader
from opentelemetry.sdk.resources import Resource

# No observable instrument makes a histogram, so the baseline is spared those few points.
INSTRUMENTS = {
    "gauge": "create_observable_gauge",
    "counter": "create_observable_counter",
    "updowncounter": "create_observable_up_down_counter",
}


@contextlib.contextmanager
def start_baseline(points, endpoint, directory):
    """Yields its PID, and a function that makes it export."""
    metrics = {}
    for p in points:
        if p.instrument in INSTRUMENTS:
            about = (p.name, p.instrument, p.unit, p.description)
            metrics.setdefault(about, []).append((p.value, p.attributes))
    path = directory / "points.json"
    path.write_text(json.dumps([points[0].resource, list(metrics.items())]))
    command = [sys.executable, "-P", __file__, path, endpoint]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as process:

        def export():
            process.stdin.write(b"\n")
            process.stdout.readline()

        yield process.pid, export


def main(path, endpoint):
    resource, metrics = json.loads(Path(path).read_text())
    reader = PeriodicExportingMetricReader(OTLPMetricExporter(endpoint), export_interval_millis=math.inf)
    meter = MeterProvider([reader], Resource(resource), shutdown_on_exit=False).get_meter("baseline")
    for (name, instrument, unit, description), series in metrics:
        ready = [Observation(value, attributes) for value, attributes in series]
        getattr(meter, INSTRUMENTS[instrument])(name, [lambda _, ready=ready: ready], unit, description)
    for _ in sys.stdin:
        reader.collect()
        print(flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
