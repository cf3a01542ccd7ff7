"""The values that every layer shares, and the metric catalogue. Nothing here does I/O."""
