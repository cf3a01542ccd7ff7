"""NVIDIA metrics."""
