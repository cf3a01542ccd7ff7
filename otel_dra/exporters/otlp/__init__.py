"""OTLP push: a cycle is queued as a compact frame, and a sender turns frames into requests."""
