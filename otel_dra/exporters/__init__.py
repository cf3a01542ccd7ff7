"""Exporters deliver batches."""
