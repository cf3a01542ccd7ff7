"""Prints the public names of the `otel_dra` that is installed, in the form of `tests/data/names-*.txt`."""

import ast
import importlib
import inspect
import logging
import pkgutil
import typing

import otel_dra


def parameters(thing):
    """As `(a, b=, *, c)`, where `=` marks one that may be left out; nothing if there is no signature."""
    try:
        listed = inspect.signature(thing).parameters.values()
    except (TypeError, ValueError):
        return ""
    words = []
    for one in listed:
        if one.kind == one.KEYWORD_ONLY and "*" not in words:
            words.append("*")
        if one.kind not in (one.VAR_POSITIONAL, one.VAR_KEYWORD):
            words.append(one.name if one.default is one.empty else f"{one.name}=")
    return f"({', '.join(words)})"


def defined_in(body):
    """The public names that these statements define, each with its statement. Imports define none."""
    for statement in body:
        if isinstance(statement, ast.FunctionDef | ast.ClassDef):
            names = [statement.name]
        elif isinstance(statement, ast.Assign | ast.AnnAssign) and statement.value:
            targets = statement.targets if isinstance(statement, ast.Assign) else [statement.target]
            parts = [part for target in targets for part in getattr(target, "elts", [target])]
            names = [part.id for part in parts if isinstance(part, ast.Name)]
        else:
            names = []
        yield from ((name, statement) for name in names if not name.startswith("_"))


def names_in(owner, body, prefix):
    for name, statement in defined_in(body):
        if not hasattr(owner, name):  # A dataclass's field with a factory, which the constructor lists.
            continue
        thing = getattr(owner, name)
        if isinstance(thing, logging.Logger | typing.TypeVar) or inspect.ismemberdescriptor(thing):
            continue
        is_defined_callable = isinstance(statement, ast.FunctionDef | ast.ClassDef)
        yield prefix + name + (parameters(thing) if is_defined_callable else "")
        if isinstance(statement, ast.ClassDef):
            yield from names_in(thing, statement.body, f"{prefix}{name}.")


def main():
    for found in pkgutil.walk_packages(otel_dra.__path__, "otel_dra."):
        if not found.name.endswith("__main__"):
            module = importlib.import_module(found.name)
            body = ast.parse(inspect.getsource(module)).body
            print(*dict.fromkeys([found.name, *names_in(module, body, f"{found.name}:")]), sep="\n")


if __name__ == "__main__":
    main()
