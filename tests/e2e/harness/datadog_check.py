"""Runs Datadog's OpenMetrics scraper once. A script for tools.DATADOG_PYTHON.

It reads the check's instance as JSON, and prints [name, value, tags] for each metric that the check submits.
"""

import json
import sys

from datadog_checks.base import OpenMetricsBaseCheckV2
from datadog_checks.base.stubs import aggregator

if error := OpenMetricsBaseCheckV2("openmetrics", {}, [json.load(sys.stdin)]).run():
    sys.exit(error)
json.dump(
    [(m.name, m.value, m.tags) for name in aggregator.metric_names for m in aggregator.metrics(name)],
    sys.stdout,
)
