"""The storage directory and its SQLite file. Every call here may block on the disk."""

from __future__ import annotations

import contextlib
import errno
import fcntl
import os
import shutil
import sqlite3
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from otel_dra.service import storage_log

FORMAT = 1
FILE_NAME = "otel-dra.db"

_APPLICATION_ID = int.from_bytes(b"odra")
_PAGE_SIZE = 4096
_SCHEMA = f"""
PRAGMA page_size = {_PAGE_SIZE};
PRAGMA auto_vacuum = INCREMENTAL;
BEGIN;
CREATE TABLE records (key TEXT PRIMARY KEY, checksum INTEGER, value BLOB);
CREATE TABLE entries (
    id INTEGER PRIMARY KEY, exporter TEXT, signal TEXT, created REAL, max_age REAL, items INTEGER,
    size INTEGER, checksum INTEGER, payload BLOB
);
PRAGMA application_id = {_APPLICATION_ID};
PRAGMA user_version = {FORMAT};
COMMIT;
"""
_INSERT = {
    "records": "INSERT OR REPLACE INTO records VALUES (?, ?, ?)",
    "entries": "INSERT OR REPLACE INTO entries VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)",
}
_SETTINGS = """
PRAGMA journal_mode = WAL;
PRAGMA synchronous = FULL;
PRAGMA secure_delete = OFF;
PRAGMA cache_size = -256;
PRAGMA temp_store = MEMORY;
PRAGMA wal_autocheckpoint = 256;
PRAGMA journal_size_limit = 2097152;
"""
_MAX_FREE_PAGES = 1024
_MAX_PROBES = 100_000
_PEEK_TRIES = 3

# SQLITE_ERROR is what a statement gets from a schema that is no longer ours.
_DAMAGE = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_ERROR)
_FULL = "the disk is full; free some space or lower sending_queue.max_bytes"
_READ_ONLY = "the disk is read-only; mount a writable volume there"
_DENIED = "it cannot be written to; check its owner and mode"
_BY_ERRNO = {errno.ENOSPC: _FULL, errno.EDQUOT: _FULL, errno.EROFS: _READ_ONLY, errno.EACCES: _DENIED}
_BY_CODE = {sqlite3.SQLITE_FULL: _FULL, sqlite3.SQLITE_READONLY: _READ_ONLY}


class Unusable(Exception):
    """The directory cannot be used now. The message gives the cause and the remedy."""


class Row(NamedTuple):
    """An entry without its payload."""

    id: int
    exporter: str
    signal: str
    created: float
    max_age: float
    items: int
    size: int


_ROW_TYPES = (int, str, str, float, float, int, int)


class StorageFile:
    """For one thread. It connects when first used, and again after damage."""

    def __init__(self, directory: str, warn: Callable[[str], None]) -> None:
        self._path = Path(directory, FILE_NAME)
        self._log = Path(f"{self._path}-wal")
        self._warn = warn
        self._lock: int | None = None
        self._db: sqlite3.Connection | None = None
        self._inode = 0
        self._damaged = False
        self._stored: dict[str, bytes] = {}

    def contents(self) -> tuple[dict[str, bytes], list[Row]]:
        """The records, and the entries from the oldest."""
        return self._attempt(self._contents)  # type: ignore[no-any-return]

    def peek(self, prefix: str) -> dict[str, bytes]:
        """Some records of a file that cannot be had for writing; none, unless they are all intact."""
        query = "SELECT key, checksum, value FROM records WHERE key GLOB ?"
        for _ in range(_PEEK_TRIES):  # Another agent may write in the middle of a try.
            with contextlib.suppress(OSError, sqlite3.Error, UnicodeDecodeError, Unusable):
                self._refuse_newer(_format_in_header(self._path))
                with contextlib.closing(self._open_unlocked()) as db:
                    found = db.execute(query, (f"{prefix}*",)).fetchall()
                if all(_is_intact(checksum, value) for _, checksum, value in found):
                    return {key: value for key, _, value in found}
        return {}

    def read(self, row: int) -> bytes | None:
        query = "SELECT checksum, payload FROM entries WHERE id = ?"
        found = self._attempt(lambda db: db.execute(query, (row,)).fetchone())
        return found[1] if found and _is_intact(*found) else None

    def write(
        self, records: Mapping[str, bytes], added: Iterable[tuple[Row, bytes]], removed: Iterable[int]
    ) -> None:
        """One transaction. `records` are all that there are; only those that differ are written."""

        def transact(db: sqlite3.Connection) -> None:
            changed = [(k, zlib.crc32(v), v) for k, v in records.items() if self._stored.get(k) != v]
            with db:
                db.executemany("DELETE FROM entries WHERE id = ?", [(row,) for row in removed])
                gone = [(key,) for key in self._stored if key not in records]
                db.executemany("DELETE FROM records WHERE key = ?", gone)
                db.executemany(_INSERT["records"], changed)
                db.executemany(_INSERT["entries"], [(*row, zlib.crc32(data), data) for row, data in added])
            self._stored = dict(records)
            if db.execute("PRAGMA freelist_count").fetchone()[0] > _MAX_FREE_PAGES:
                db.executescript("PRAGMA incremental_vacuum")

        if self._db is not None and self._was_removed():
            self._warn(f"{self._path} was removed or replaced; what was queued in it is lost")
            self.close()
        elif self._db is not None and not self._log.exists():
            self._disconnect()  # This moves the commits from the removed log, which is still open.
        self._attempt(transact)

    def checkpoint(self) -> None:
        """Moves the log's commits to the file, so that the next transaction begins the log afresh."""
        if self._db is not None:
            with contextlib.suppress(sqlite3.Error):
                self._db.executescript("PRAGMA wal_checkpoint(RESTART)")

    def close(self) -> None:
        self._disconnect()
        if self._lock is not None:
            os.close(self._lock)
            self._lock = None

    def _attempt(self, action: Callable[[sqlite3.Connection], Any], may_repair: bool = True) -> Any:
        try:
            return action(self._db or self._connect())
        except OSError as error:
            raise Unusable(_BY_ERRNO.get(error.errno or 0) or f"{error.strerror}; check the path") from error
        except (sqlite3.Error, UnicodeDecodeError) as error:
            code = getattr(error, "sqlite_errorcode", sqlite3.SQLITE_CORRUPT) & 0xFF
            if code in _DAMAGE:
                self._damaged = True
                self._disconnect()
                if may_repair:
                    return self._attempt(action, may_repair=False)
            else:
                self.checkpoint()  # On a full disk this lets the next transaction reuse the log's space.
            raise Unusable(_BY_CODE.get(code) or f"{error}; check the disk and its free space") from error

    def _contents(self, db: sqlite3.Connection) -> tuple[dict[str, bytes], list[Row]]:
        records = db.execute("SELECT key, checksum, value FROM records").fetchall()
        self._stored = {k: v for k, checksum, v in records if isinstance(k, str) and _is_intact(checksum, v)}
        rows = db.execute(f"SELECT {', '.join(Row._fields)} FROM entries ORDER BY id").fetchall()
        if len(self._stored) < len(records) or any(tuple(map(type, row)) != _ROW_TYPES for row in rows):
            raise sqlite3.DatabaseError("a row is damaged")
        return dict(self._stored), [Row(*row) for row in rows]

    def _connect(self) -> sqlite3.Connection:
        self._take_directory()
        self._refuse_newer(_format_in_header(self._path))
        log_is_damaged = not self._damaged and self._check_log()
        if self._damaged:
            self._repair()
        db = _open(self._path)
        try:
            version = db.execute("PRAGMA user_version").fetchone()[0]
            self._refuse_newer(version if _marked_as_ours(db) else 0)
            if version == 0:
                db.executescript(_SCHEMA)
            db.executescript(_SETTINGS)
            if log_is_damaged:
                db.executescript("PRAGMA wal_checkpoint(TRUNCATE)")
            self._inode = self._path.stat().st_ino
        except BaseException:
            db.close()
            raise
        self._db, self._stored = db, {}
        return db

    def _open_unlocked(self) -> sqlite3.Connection:
        has_log = self._log.exists() and self._log.stat().st_size > storage_log.HEADER_BYTES
        # `immutable` leaves out the log, and the other way would make a log or remove an empty one.
        how = "vfs=unix-none" if has_log else "immutable=1"
        db = sqlite3.connect(f"{self._path.absolute().as_uri()}?mode=ro&{how}", uri=True)
        db.execute("PRAGMA locking_mode = EXCLUSIVE")
        return db

    def _check_log(self) -> bool:
        """Whether the log that a killed agent left is damaged."""
        if not self._log.exists():
            return False
        with self._log.open("rb") as log:
            lost = storage_log.lost_commits(log, _PAGE_SIZE)
        if lost:
            aside, copy = self._path.with_suffix(".damaged-wal"), "no copy could be kept"
            with contextlib.suppress(OSError):
                shutil.copy(self._log, aside)
                copy = f"a copy is kept as {aside.name}"
            self._warn(
                f"{self._log} was damaged; the ledger and the queues go back by {lost} commits, and {copy}; "
                "check the disk"
            )
        return lost > 0

    def _take_directory(self) -> None:
        directory = self._path.parent
        directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        if os.statvfs(directory).f_flag & os.ST_RDONLY:
            raise Unusable(_READ_ONLY)
        if not all(os.access(path, os.W_OK) for path in (directory, self._path) if path.exists()):
            raise Unusable(_DENIED)
        if self._lock is None:
            lock = os.open(directory, os.O_RDONLY | os.O_DIRECTORY)
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except OSError as error:
                os.close(lock)
                if isinstance(error, BlockingIOError):
                    raise Unusable("another agent is using it; give each a directory of its own") from None
                raise
            self._lock = lock

    def _refuse_newer(self, version: int) -> None:
        if version > FORMAT:
            raise Unusable(
                f"{FILE_NAME} has format {version}, from a newer release, and is left as it is; "
                "upgrade the agent or move the file away"
            )

    def _repair(self) -> None:
        """Copies what is readable to a new file, which then takes the old one's place in one step."""
        fresh, aside = (self._path.with_suffix(suffix) for suffix in (".new", ".damaged"))
        for leftover in (fresh, Path(f"{fresh}-journal")):
            leftover.unlink(missing_ok=True)
        with contextlib.closing(_open(fresh)) as new:
            new.executescript(_SCHEMA)
            with contextlib.closing(_open_damaged(self._path, fresh)) as old, new:
                kept = {t: new.executemany(sql, _readable(old, t)).rowcount for t, sql in _INSERT.items()}
        with contextlib.suppress(OSError):
            aside.unlink(missing_ok=True)
            os.link(self._path, aside)
        self._log.unlink(missing_ok=True)
        fresh.replace(self._path)
        self._damaged = False
        self._warn(
            f"{self._path} was damaged; {kept['records']} records and {kept['entries']} queue entries "
            f"were readable and are kept, and the old file is now {aside.name}; check the disk"
        )

    def _was_removed(self) -> bool:
        try:
            return self._path.stat().st_ino != self._inode
        except OSError as error:
            return isinstance(error, FileNotFoundError)

    def _disconnect(self) -> None:
        if self._db is not None:
            with contextlib.suppress(sqlite3.Error):
                self._db.close()
            self._db = None


def _open(path: Path) -> sqlite3.Connection:
    if not path.exists():
        path.touch(mode=0o600)
    db = sqlite3.connect(path, timeout=0.5)
    # With this, WAL needs no shared-memory file, which a full disk could not hold.
    db.execute("PRAGMA locking_mode = EXCLUSIVE")
    return db


def _open_damaged(path: Path, empty: Path) -> sqlite3.Connection:
    """If the first page is gone, an empty file's will do: it holds only the header and the schema."""
    for last_try in (False, True):
        db = _open(path)
        db.text_factory = lambda raw: raw.decode(errors="replace")
        with contextlib.suppress(sqlite3.Error, UnicodeDecodeError):
            db.execute("PRAGMA writable_schema = ON")  # Or a truncated file cannot be read at all.
            for table in _INSERT:
                db.execute(f"SELECT checksum FROM {table} LIMIT 0")
            break
        if not last_try:
            db.close()
            page = bytearray(empty.read_bytes()[:_PAGE_SIZE])
            page[28:32] = bytes(4)  # The page count, which SQLite then takes from the file's size.
            with path.open("r+b") as file:
                file.write(page)
    return db


def _marked_as_ours(db: sqlite3.Connection) -> bool:
    return bool(db.execute("PRAGMA application_id").fetchone()[0] == _APPLICATION_ID)


def _format_in_header(path: Path) -> int:
    """Read without SQLite, so that a newer file is recognised even if it seems damaged."""
    try:
        with path.open("rb") as file:
            header = file.read(72)
    except FileNotFoundError:
        return 0
    return int.from_bytes(header[60:64]) if int.from_bytes(header[68:72]) == _APPLICATION_ID else 0


def _is_intact(checksum: object, value: object) -> bool:
    return isinstance(value, bytes) and zlib.crc32(value) == checksum


def _readable(db: sqlite3.Connection, table: str) -> Iterator[tuple[Any, ...]]:
    """The intact rows. A scan stops at the first bad page, so it comes from both ends and then probes."""
    ids: set[int] = set()
    for order in ("ASC", "DESC"):
        with contextlib.suppress(sqlite3.Error, UnicodeDecodeError):
            ids.update(row for (row,) in db.execute(f"SELECT rowid FROM {table} ORDER BY rowid {order}"))
    first, last = min(ids, default=1), max(ids, default=1)
    margin = max(_MAX_PROBES - (last - first), 0) // 20
    ids.update(range(max(first - margin, 1), min(last + margin, first + _MAX_PROBES)))
    types = _ROW_TYPES if table == "entries" else (str,)
    for row in sorted(ids):
        try:
            found = db.execute(f"SELECT * FROM {table} WHERE rowid = ?", (row,)).fetchone()
        except (sqlite3.Error, UnicodeDecodeError):
            continue
        if found and tuple(map(type, found[:-2])) == types and _is_intact(*found[-2:]):
            yield found
