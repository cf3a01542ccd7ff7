"""The few modules of the `kubernetes` package that find credentials and set up TLS, without the rest.

An ordinary import first runs the `__init__` of `kubernetes`, `kubernetes.config` and `kubernetes.utils`. They
bring in the typed client, pydantic and requests, which take a sixth of the agent's memory. So these modules
are run straight from their files, and kept out of `sys.modules`. A plugin that imports `kubernetes` finds it
untouched, and only then do the three `__init__` run.
"""

from __future__ import annotations

import builtins
import functools
import importlib
import importlib.util
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

_WHEN_CALLED = ("kubernetes.client", "requests_oauthlib")
"""What the loaders take from these, they call only to refresh an OpenID Connect token."""


class _ImportedWhenCalled:
    def __init__(self, module: str) -> None:
        self._module = module

    def __getattr__(self, name: str) -> Callable[..., object]:
        def call(*arguments: object, **options: object) -> object:
            return getattr(importlib.import_module(self._module), name)(*arguments, **options)

        return call


def _import(name: str, scope: Any = None, _: Any = None, names: Sequence[str] = (), level: int = 0) -> object:
    """What `import` does within these modules."""
    if level:
        name = importlib.util.resolve_name("." * level + name, scope["__package__"])
    if name in _WHEN_CALLED:
        return _ImportedWhenCalled(name)
    if name.startswith("kubernetes."):
        return _load(name)
    if name == "oauthlib.oauth2":  # It comes with `requests_oauthlib`, before it is used.
        name = "oauthlib"
    return builtins.__import__(name, fromlist=names)


@functools.cache
def _load(name: str) -> Any:
    package = importlib.util.find_spec("kubernetes")
    assert package and package.origin
    file = Path(package.origin).parents[1] / f"{name.replace('.', '/')}.py"
    spec = importlib.util.spec_from_file_location(name, file)
    assert spec and spec.loader
    module = importlib.util.module_from_spec(spec)
    vars(module)["__builtins__"] = {**vars(builtins), "__import__": _import}
    spec.loader.exec_module(module)
    return module


configuration = _load("kubernetes.client.configuration")
rest = _load("kubernetes.client.rest")
config_exception = _load("kubernetes.config.config_exception")
incluster_config = _load("kubernetes.config.incluster_config")
kube_config = _load("kubernetes.config.kube_config")
keepalive = _load("kubernetes.utils.keepalive")
parse_quantity = _load("kubernetes.utils.quantity").parse_quantity
