"""The image that deploy/Dockerfile builds."""

import json
import tarfile

from otel_dra import __version__
from tests.e2e.harness.tools import REPOSITORY


def test_the_image_runs_the_demo(image):
    assert "gpu-test1" in image.run("otel-dra", "demo", "--once")


def test_the_image_has_only_the_locked_packages(image):
    listing = "import importlib.metadata as m; [print(f'{d.name}=={d.version}') for d in m.distributions()]"
    installed = image.run("/opt/otel-dra/bin/python", "-I", "-c", listing).lower().replace("_", "-").split()
    locked = [line.split()[0] for line in (REPOSITORY / "requirements/runtime.txt").read_text().splitlines()]
    assert set(installed) == {*locked, f"otel-dra=={__version__}"}


def test_the_image_has_no_nvidia_library(image):
    libraries = image.run("find", "/", "-xdev", "-name", "lib*.so*").split()
    assert libraries
    assert not [path for path in libraries if any(word in path for word in ("nvidia", "cuda", "dcgm"))]


def test_the_entry_point_is_the_agent(image):
    with tarfile.open(image.archive) as archive:
        (manifest,) = json.load(archive.extractfile("manifest.json"))
        config = json.load(archive.extractfile(manifest["Config"]))["config"]
    assert config["Entrypoint"] + config["Cmd"] == ["otel-dra", "run"]
