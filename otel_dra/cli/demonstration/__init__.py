"""The parts of `otel-dra demo`."""
