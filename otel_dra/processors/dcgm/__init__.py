"""Reproduces dcgm-exporter's output from the cycle's readings."""
