"""The `otel-dra` command."""
