"""A Kubernetes node agent for GPUs and exclusive CPUs."""

__version__ = "0.1.0"
