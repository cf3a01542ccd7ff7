"""The `nvml` receiver. All that calls NVML is in `child`, which runs as a process of its own."""
