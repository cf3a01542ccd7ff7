"""Builds the compiled stand-in for NVML. Its settings are at the top of tests/nvml_stub/nvml.c."""

import os
import subprocess
from pathlib import Path

SOURCE = Path(__file__).parents[1] / "nvml_stub/nvml.c"
LIBRARY_NAME = "libnvidia-ml.so.1"
COMPILER = os.environ.get("CC", "cc")


def build_nvml_stub(directory):
    """Returns the path of `libnvidia-ml.so.1` in that directory."""
    library = Path(directory) / LIBRARY_NAME
    library.parent.mkdir(parents=True, exist_ok=True)
    options = ["-shared", "-fPIC", "-O2", "-Wall", f"-Wl,-soname,{library.name}"]
    subprocess.run([COMPILER, *options, "-o", library, SOURCE], check=True)
    return library
