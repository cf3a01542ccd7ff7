"""A simulated NVML library, which stands below the real `pynvml` binding."""
