"""The device plugin that tells a container its exclusive CPUs."""
