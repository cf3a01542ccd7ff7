"""Serves each cycle's points as a Prometheus page."""
