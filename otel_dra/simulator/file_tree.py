"""A directory tree that is kept equal to a description of it, by writing only what differs."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable, Hashable, Iterable, Mapping
from pathlib import Path
from typing import NamedTuple, TypeVar

K = TypeVar("K", bound=Hashable)


class Link(NamedTuple):
    target: str
    mtime_ns: int = 0


Files = Mapping[str, str | Link]


class FileTree:
    def __init__(self, root: Path, permanent: Iterable[str]) -> None:
        """A directory goes with its last file, unless it is permanent."""
        self._root = str(root)
        self._staging = f"{root}.staging"
        self._permanent = {"", *permanent}
        self._written: dict[str, str | Link] = {}
        self._groups: dict[str, dict[Hashable, Files]] = {}
        for directory in self._permanent:
            (root / directory).mkdir(parents=True, exist_ok=True)

    def mirror(self, group: str, keys: Iterable[K], render: Callable[[K], Files]) -> None:
        """Makes the group's files those of these keys. A key is rendered only when it is new."""
        before = self._groups.get(group, {})
        after: dict[Hashable, Files] = {}
        added: dict[str, str | Link] = {}
        for key in keys:
            files = before.get(key)
            if files is None:
                files = render(key)
                added.update(files)
            after[key] = files
        self._groups[group] = after
        for gone in before.keys() - after.keys():
            for path in before[gone]:
                if path not in added:
                    self._remove(path)
        for path, content in added.items():
            self.write(path, content)

    def drop(self, group: str, key: Hashable) -> None:
        """Removes one key's files, ahead of the next `mirror`."""
        for path in self._groups[group].pop(key):
            self._remove(path)

    def write(self, path: str, content: str | Link) -> None:
        last = self._written.get(path)
        if content == last:
            return
        self._written[path] = content
        full = f"{self._root}/{path}"
        if isinstance(content, Link):
            os.symlink(content.target, self._staging)
            os.utime(self._staging, ns=(content.mtime_ns, content.mtime_ns), follow_symlinks=False)
        else:
            # The kernel's files keep their inode, so a reader may hold them open.
            if last is not None and path.startswith(("sys/", "proc/")):
                with contextlib.suppress(FileNotFoundError):
                    _overwrite(full, content, 0)
                    return
            _overwrite(self._staging, content, os.O_CREAT)
        try:
            os.replace(self._staging, full)
        except FileNotFoundError:
            os.makedirs(os.path.dirname(full), exist_ok=True)
            os.replace(self._staging, full)

    def _remove(self, path: str) -> None:
        self._written.pop(path, None)
        with contextlib.suppress(OSError):  # It ends at the first directory that is not empty.
            os.unlink(f"{self._root}/{path}")
            while (path := os.path.dirname(path)) not in self._permanent:
                os.rmdir(f"{self._root}/{path}")


def _overwrite(path: str, content: str, flags: int) -> None:
    descriptor = os.open(path, os.O_WRONLY | flags, 0o644)
    try:
        # Cut after writing, so that a reader never finds it empty.
        length = os.write(descriptor, content.encode())
        if os.fstat(descriptor).st_size > length:
            os.ftruncate(descriptor, length)
    finally:
        os.close(descriptor)
