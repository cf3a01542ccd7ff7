"""Keeps the path of each released module that has moved importable.

Python asks the finder here last, and only for a module that has no file. So nothing is imported on
account of this table until a program uses an old path.
"""

import sys
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType

MOVED: dict[str, tuple[str, ...]] = {
    "allocation.device_ids": ("allocation.vendors.nvidia",),
    "allocation.device_names": ("allocation.vendors.nvidia_dra",),
    "allocation.gpu_measures": ("allocation.measures", "allocation.reserved"),
    "cli.dcgm_flags": ("cli.dcgm_exporter.flags",),
    "cli.dcgm_pipeline": ("cli.dcgm_exporter.pipeline",),
    "cli.demonstration": (),
    "cli.demonstration.arrivals": ("cli.demo.arrivals",),
    "cli.demonstration.show": ("cli.demo.show",),
    "cli.demonstration.stage": ("cli.demo.stage",),
    "cli.explanation": (),
    "cli.explanation.findings": ("cli.explain.findings",),
    "cli.explanation.verdicts": ("cli.explain.verdicts",),
    "cli.explanation.wording": ("cli.explain.wording",),
    "service.config_defaults": ("service.config.defaults",),
    "service.config_text": ("service.config.text",),
    "service.config_types": ("service.config.types",),
    "service.storage_file": ("service.storage.file",),
    "service.storage_format": ("service.storage.format",),
    "service.storage_log": ("service.storage.log",),
    "service.storage_queue": ("service.storage.queue",),
    "service.storage_salvage": ("service.storage.salvage",),
}
"""From an old path to the modules that have its names now, all below `otel_dra`.

With one, the old path is that very module. With several, it has the public names of them all, and the
first to have a name wins. With none, it is a package that only holds other old paths.
"""

_PREFIX = "otel_dra."


class _OldPaths:
    """A finder and its loader, as `importlib.abc` describes them."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        homes = MOVED.get(name.removeprefix(_PREFIX))
        if homes is None or not name.startswith(_PREFIX):
            return None
        return ModuleSpec(name, self, is_package=not homes)  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        """Asks for an ordinary, empty module."""

    def exec_module(self, module: ModuleType) -> None:
        homes = [import_module(_PREFIX + home) for home in MOVED[module.__name__.removeprefix(_PREFIX)]]
        if len(homes) == 1:
            sys.modules[module.__name__] = homes[0]
            return
        for home in homes:
            for name, value in vars(home).items():
                if not name.startswith("_"):
                    vars(module).setdefault(name, value)


def serve_old_paths() -> None:
    sys.meta_path.append(_OldPaths())
