"""`otel-dra completion`."""

from __future__ import annotations

import click


@click.command(
    epilog="""\b
Examples:
  source <(otel-dra completion bash)     # in ~/.bashrc
  source <(otel-dra completion zsh)      # in ~/.zshrc, after compinit
  otel-dra completion fish >~/.config/fish/completions/otel-dra.fish"""
)
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
def command(shell: str) -> None:
    """Print the script with which a shell completes commands, options and their values."""
    from click.shell_completion import get_completion_class

    completer = get_completion_class(shell)
    assert completer is not None
    group = click.get_current_context().find_root().command
    click.echo(completer(group, {}, "otel-dra", "_OTEL_DRA_COMPLETE").source())
