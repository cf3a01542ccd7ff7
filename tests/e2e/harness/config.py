"""The usual pipelines, for an agent that reads the real node."""

from tests.support.agent import merged, usual_config


def agent_config(library, exporters, **changes):
    """`changes` are whole sections, laid over it."""
    own = {"receivers": {"nvml": {"library": library}}, "service": {"interval": "1s", "source_timeout": "5s"}}
    return merged(merged(usual_config(exporters), own), changes)
