import os
import subprocess
from pathlib import Path

import pytest
from click.testing import CliRunner

from otel_dra.cli.main import group
from tests.support.agent import OTEL_DRA
from tests.support.inspection import invoke


def test_bash_completes_with_the_script():
    script = """source <(otel-dra completion bash)
    COMP_WORDS=(otel-dra top --sort i) COMP_CWORD=3
    $(complete -p otel-dra | grep -o '_otel[a-z_]*') otel-dra; echo "${COMPREPLY[@]}" """
    env = {**os.environ, "PATH": f"{Path(OTEL_DRA).parent}:{os.environ['PATH']}"}
    assert subprocess.check_output(["bash", "-c", script], env=env, text=True) == "index idle\n"


@pytest.mark.parametrize(("shell", "position"), [("zsh", "2"), ("fish", "cl")])
def test_the_request_in_each_script_is_answered(shell, position):
    assert f"_OTEL_DRA_COMPLETE={shell}_complete" in invoke("completion", shell).stdout
    env = {
        "_OTEL_DRA_COMPLETE": f"{shell}_complete",
        "COMP_WORDS": "otel-dra explain cl",
        "COMP_CWORD": position,
    }
    assert "claim" in CliRunner().invoke(group, prog_name="otel-dra", env=env).stdout


def test_another_shell_is_refused_with_the_choices():
    result = invoke("completion", "csh")
    assert (result.exit_code, "'bash', 'zsh', 'fish'" in result.stderr) == (2, True)


@pytest.mark.parametrize("command", ["top", "explain", "capture", "demo", "completion"])
def test_help_has_examples(command):
    assert f"otel-dra {command}" in invoke(command, "--help").stdout.partition("Examples:")[2]
