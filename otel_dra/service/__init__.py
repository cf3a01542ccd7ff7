"""Config, the component registry, the cycle, storage and health."""
