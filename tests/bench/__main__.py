"""`make bench`. docs/performance.md has the method and the figures."""

import compileall
import shutil
import tempfile
from pathlib import Path

import click

from otel_dra.simulator.stories import dense_node, reference_node, ten_times_node
from tests.bench import costs, trials
from tests.bench.beside import side_by_side
from tests.bench.report import report
from tests.bench.stand import BenchError
from tests.support.agent import ROOT
from tests.support.nvml_stub import COMPILER, LIBRARY_NAME, build_nvml_stub

TRIALS = (
    "help",
    "start",
    "reference",
    "api",
    "dense",
    "ten-times",
    "default",
    "profile",
    "sizes",
    "churn-no-api",
    "churn",
)
DEFAULT_INTERVAL = 10.0
COUNT = click.IntRange(1)


@click.command(context_settings={"show_default": True})
@click.argument("names", nargs=-1, type=click.Choice(TRIALS))
@click.option("--interval", type=click.FloatRange(0.1), default=1.0, help="Seconds, on the steady nodes.")
@click.option("--samples", type=COUNT, default=20, help="Cycles measured on each steady node.")
@click.option("--cycles", type=COUNT, default=500, help="Cycles with a new pod in each, ten a second.")
@click.option("--warm-up", type=COUNT, default=1000, help="Such cycles before growth counts.")
@click.option(
    "--beside",
    metavar="COMMAND",
    help="Only compare with this exporter. It must serve /metrics on 127.0.0.1:{port}, written just so.",
)
@click.option(
    "--library",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="With --beside: a libnvidia-ml.so.1 with eight GPUs, in place of the stand-in.",
)
def bench(names, interval, samples, cycles, warm_up, beside, library):
    """Measure `otel-dra run` from outside, in the trials named or in all, and print Markdown."""
    if beside and (names or "{port}" not in beside):
        raise click.UsageError("--beside takes a command with {port} in it, and no trials")
    if library and not beside:
        raise click.UsageError("--library needs --beside: only the stand-in has the simulated node's GPUs")
    if library and library.name != LIBRARY_NAME:
        raise click.UsageError(
            f"--library must be named {LIBRARY_NAME}, or the other exporter will not load it"
        )
    if not library and not shutil.which(COMPILER):
        raise click.ClickException("the stand-in for NVML needs a C compiler; install one, or set CC")
    # As in the image. Compiling at each start would cost time and memory that no node pays.
    compileall.compile_dir(ROOT / "otel_dra", quiet=2)

    def say(text):
        click.echo(text, err=True)

    with tempfile.TemporaryDirectory(prefix="bench-") as directory:
        library = library.absolute() if library else build_nvml_stub(directory)

        def steady(story, interval=interval, cycles=samples, **options):
            return trials.steady(story(), library, interval=interval, cycles=cycles, **options)

        def churn(api):
            return trials.churn(library, api=api, cycles=cycles, warm_up=warm_up, progress=say)

        slow_samples = max(samples // 2, 1)
        runs = {
            "help": lambda: trials.help_seconds(min(samples, 10)),
            "start": lambda: {
                state: trials.start_seconds(library, api=state == "on", times=min(samples, 5))
                for state in ("off", "on")
            },
            "reference": lambda: steady(reference_node, api=False, baseline=True),
            "api": lambda: steady(reference_node, api=True),
            "dense": lambda: steady(dense_node, api=True),
            "ten-times": lambda: steady(ten_times_node, api=True),
            "default": lambda: steady(
                reference_node, DEFAULT_INTERVAL, slow_samples, api=True, baseline=True
            ),
            "profile": lambda: costs.profile(library, interval=DEFAULT_INTERVAL, cycles=slow_samples),
            "sizes": lambda: costs.sizes(library, interval=interval, cycles=samples),
            "churn-no-api": lambda: churn(api=False),
            "churn": lambda: churn(api=True),
            "beside": lambda: side_by_side(beside, library, interval=interval, cycles=samples),
        }
        results, failures = {}, []
        for name in ["beside"] if beside else names or TRIALS:
            say(f"measuring: {name}")
            try:
                results[name] = runs[name]()
            except BenchError as error:
                failures.append(f"{name}: {error}")
    click.echo(report(results))
    if failures:
        raise click.ClickException("; ".join(failures))


bench(prog_name="python -m tests.bench")
