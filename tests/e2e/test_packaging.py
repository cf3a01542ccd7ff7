"""Installed as a user would, in a new environment outside the checkout."""

import subprocess
import sys

from tests.e2e.harness.tools import REPOSITORY, run


def test_the_demo_runs_from_a_built_wheel_and_from_a_git_url(tmp_path):
    run(sys.executable, "-m", "build", "--no-isolation", "--outdir", tmp_path / "dist", REPOSITORY)
    (wheel,) = (tmp_path / "dist").glob("*.whl")
    run(sys.executable, "-m", "venv", tmp_path / "venv")
    pip, command = (tmp_path / "venv/bin" / name for name in ("pip", "otel-dra"))

    for source in (wheel, f"git+file://{REPOSITORY}"):
        run(pip, "install", "-q", "--no-compile", source)
        demo = subprocess.run([command, "demo", "--once"], cwd=tmp_path, capture_output=True, text=True)
        assert demo.returncode == 0, demo.stderr
        assert "gpu-test1" in demo.stdout
        run(pip, "uninstall", "-q", "-y", "otel-dra")
        assert not command.exists()
