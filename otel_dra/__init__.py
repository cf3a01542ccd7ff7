"""A Kubernetes node agent for GPUs and exclusive CPUs."""

from otel_dra import moved

__version__ = "0.1.0"

moved.serve_old_paths()
