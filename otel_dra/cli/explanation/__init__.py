"""The parts of `otel-dra explain`."""
