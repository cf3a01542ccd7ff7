"""A program written against a release still finds its names, and can call them as it did."""

import importlib
import inspect
import pkgutil
import subprocess
import sys
from pathlib import Path

import pytest

from otel_dra import moved

RELEASED = [
    line for path in Path(__file__).parent.glob("data/names-*.txt") for line in path.read_text().splitlines()
]

# Inner working parts that are deliberately gone, or are called differently now. An entry is a module,
# `module:Name` or `module:Class.member`, and covers all that is in it. Give each a comment with the reason.
GONE = [
    # The steps inside one booking, which handed each other mutable accounts. `Ledger` is the way in.
    *(
        f"otel_dra.allocation.{name}"
        for name in (
            "accounts:Phase",
            "accounts:Account",
            "cpu_ledger:CpuLedger",
            "cpu_violations:Violations.advance",
            "gpu_ledger:Meter",
            "gpu_ledger:GpuLedger",
            "gpu_measures:states_of",
            "gpu_measures:book_reserved",
            "gpu_users:Use",
            "gpu_users:Users.end_cycle",
            "interval:Interval",
            "split:split_busy",
            "split:split",
            "waiting:new_tally",
            "waiting:Contest",
            "waiting:Waiting",
        )
    ),
    # Only its private second field differs: it counts failures, for the shared back-off.
    "otel_dra.receivers.nvml.suspects:Pause",
]


def covers(entry, line):
    name = line.partition("(")[0]
    return name == entry or name.startswith(f"{entry}." if ":" in entry else f"{entry}:")


def problem_with(line):
    name, _, listed = line.removesuffix(")").partition("(")
    try:
        thing = pkgutil.resolve_name(name if ":" in name else f"{name}:")
        if "(" in line:
            check_call(inspect.signature(thing), listed.split(", ") if listed else [])
    except (ImportError, AttributeError, TypeError) as error:
        return f"{line}: {error}"
    return None


def check_call(signature, released):
    names = [word.removesuffix("=") for word in released]
    by_position = names[: names.index("*")] if "*" in names else names
    bound = signature.bind_partial(*by_position).arguments
    if any(name != value for name, value in bound.items() if isinstance(value, str)):
        raise TypeError(f"the parameters are now {signature}")
    signature.bind(*by_position, **dict.fromkeys(names[len(by_position) + 1 :]))
    required = [word for word in released if word != "*" and not word.endswith("=")]
    signature.bind(
        *(name for name in required if name in by_position),
        **{name: name for name in required if name not in by_position},
    )


def test_every_released_name_is_found_and_takes_the_arguments_that_it_took():
    kept = [line for line in RELEASED if not any(covers(entry, line) for entry in GONE)]
    assert len(kept) > 1000
    assert [problem for problem in map(problem_with, kept) if problem] == []


def test_only_what_is_gone_is_listed_as_gone():
    assert [e for e in GONE if not any(problem_with(line) for line in RELEASED if covers(e, line))] == []


@pytest.mark.parametrize(
    "line",
    [
        "otel_dra.no_such_module",
        "otel_dra.service.config:no_such_name",
        "otel_dra.service.config:parse_config(origin, tree=)",
        "otel_dra.service.config:parse_config(tree=, origin=)",
        "otel_dra.service.config:parse_config(tree, origin=, *, strict=)",
    ],
)
def test_a_name_or_a_call_that_no_longer_works_is_noticed(line):
    assert problem_with(line)


@pytest.mark.parametrize("old", [old for old, homes in moved.MOVED.items() if len(homes) == 1])
def test_the_old_path_of_a_module_that_moved_whole_is_the_same_module(old):
    home = importlib.import_module(f"otel_dra.{moved.MOVED[old][0]}")
    assert importlib.import_module(f"otel_dra.{old}") is home
    assert home.__spec__.name == home.__name__


def test_a_module_that_was_split_has_the_names_of_its_parts(monkeypatch):
    monkeypatch.setitem(moved.MOVED, "model.split_in_a_test", ("model.batch", "model.errors"))
    from otel_dra.model import batch, errors, split_in_a_test

    assert (split_in_a_test.Point, split_in_a_test.ConfigError) == (batch.Point, errors.ConfigError)


def test_the_table_of_old_paths_imports_nothing_by_itself():
    script = "import sys, otel_dra; print(*sorted(m for m in sys.modules if m.startswith('otel_dra')))"
    printed = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert printed.split() == ["otel_dra", "otel_dra.moved"]
