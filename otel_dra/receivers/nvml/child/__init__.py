"""The process that calls NVML. It stays on every node, so it imports as little as it can."""
