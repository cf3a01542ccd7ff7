"""Real Kubernetes, Collector and Prometheus for tests. See tests/e2e/README.md."""
