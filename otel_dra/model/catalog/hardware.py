"""Standard hardware metrics."""
