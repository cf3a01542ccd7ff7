"""Gets the intact rows out of a damaged storage file."""

from __future__ import annotations

import contextlib
import sqlite3
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from otel_dra.service.storage.format import INSERT, PAGE_SIZE, ROW_TYPES, SCHEMA, is_intact, open_database

_MAX_PROBES = 100_000


def salvage(damaged: Path, fresh: Path) -> dict[str, int]:
    """Copies them to a new file, and returns how many each table kept."""
    for leftover in (fresh, Path(f"{fresh}-journal")):
        leftover.unlink(missing_ok=True)
    with contextlib.closing(open_database(fresh)) as new:
        new.executescript(SCHEMA)
        with contextlib.closing(_open_damaged(damaged, fresh)) as old, new:
            return {t: new.executemany(sql, _readable(old, t)).rowcount for t, sql in INSERT.items()}


def _open_damaged(path: Path, empty: Path) -> sqlite3.Connection:
    """If the first page is gone, an empty file's will do: it holds only the header and the schema."""
    for last_try in (False, True):
        db = open_database(path)
        db.text_factory = lambda raw: raw.decode(errors="replace")
        with contextlib.suppress(sqlite3.Error, UnicodeDecodeError):
            db.execute("PRAGMA writable_schema = ON")  # Or a truncated file cannot be read at all.
            for table in INSERT:
                db.execute(f"SELECT checksum FROM {table} LIMIT 0")
            break
        if not last_try:
            db.close()
            page = bytearray(empty.read_bytes()[:PAGE_SIZE])
            page[28:32] = bytes(4)  # The page count, which SQLite then takes from the file's size.
            with path.open("r+b") as file:
                file.write(page)
    return db


def _readable(db: sqlite3.Connection, table: str) -> Iterator[tuple[Any, ...]]:
    """The intact rows. A scan stops at the first bad page, so it comes from both ends and then probes."""
    ids: set[int] = set()
    for order in ("ASC", "DESC"):
        with contextlib.suppress(sqlite3.Error, UnicodeDecodeError):
            ids.update(row for (row,) in db.execute(f"SELECT rowid FROM {table} ORDER BY rowid {order}"))
    first, last = min(ids, default=1), max(ids, default=1)
    margin = max(_MAX_PROBES - (last - first), 0) // 20
    ids.update(range(max(first - margin, 1), min(last + margin, first + _MAX_PROBES)))
    types = ROW_TYPES if table == "entries" else (str,)
    for row in sorted(ids):
        try:
            found = db.execute(f"SELECT * FROM {table} WHERE rowid = ?", (row,)).fetchone()
        except (sqlite3.Error, UnicodeDecodeError):
            continue
        if found and tuple(map(type, found[:-2])) == types and is_intact(*found[-2:]):
            yield found
