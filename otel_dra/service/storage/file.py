"""The storage directory and its SQLite file. Every call here may block on the disk."""

from __future__ import annotations

import contextlib
import errno
import fcntl
import os
import shutil
import sqlite3
import struct
import zlib
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

from otel_dra.service.storage.format import (
    COMMITS,
    FORMAT,
    INSERT,
    PAGE_SIZE,
    ROW_TYPES,
    SCHEMA,
    Row,
    format_in_header,
    is_intact,
    marked_as_ours,
    open_database,
)
from otel_dra.service.storage.log import HEADER_BYTES, lost_commits
from otel_dra.service.storage.mark import Mark
from otel_dra.service.storage.salvage import salvage

FILE_NAME = "otel-dra.db"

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
_PEEK_TRIES = 3
_COUNTS = struct.Struct(">QI")

# SQLITE_ERROR is what a statement gets from a schema that is no longer ours.
_DAMAGE = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_ERROR)
_FULL = "the disk is full; free some space or lower sending_queue.max_bytes"
_READ_ONLY = "the disk is read-only; mount a writable volume there"
_DENIED = "it cannot be written to; check its owner and mode"
_BY_ERRNO = {errno.ENOSPC: _FULL, errno.EDQUOT: _FULL, errno.EROFS: _READ_ONLY, errno.EACCES: _DENIED}
_BY_CODE = {sqlite3.SQLITE_FULL: _FULL, sqlite3.SQLITE_READONLY: _READ_ONLY}


class Unusable(Exception):
    """The directory cannot be used now. The message gives the cause and the remedy."""


class InUse(Unusable):
    pass


class StorageFile:
    """For one thread. It connects when first used, and again after damage."""

    def __init__(self, directory: str, warn: Callable[[str], None], ledger: str = "ledger") -> None:
        """`ledger` starts the keys of the records whose loss sets `went_back`."""
        self.went_back = False
        """After `contents`: what is stored is older, or less, than what an earlier run had committed."""
        self._ledger = ledger
        self._path = Path(directory, FILE_NAME)
        self._log = Path(f"{self._path}-wal")
        self._mark = Mark(self._path.with_suffix(".commits"))
        self._commits = 0
        self._warn = warn
        self._lock: int | None = None
        self._db: sqlite3.Connection | None = None
        self._inode = 0
        self._damaged = self._repaired = self._log_was_damaged = False
        self._stored: dict[str, bytes] = {}

    def contents(self) -> tuple[dict[str, bytes], list[Row]]:
        """The records, and the entries from the oldest."""
        records, rows = self._attempt(self._contents)
        self._check_commits(records.pop(COMMITS, b""), len(records))
        return records, rows

    def is_absent(self) -> bool:
        """False where that cannot be told."""
        try:
            self._path.stat()
        except OSError as error:
            return isinstance(error, FileNotFoundError | NotADirectoryError)
        return False

    def peek(self, prefix: str) -> dict[str, bytes]:
        """Some records of a file that cannot be had for writing; none, unless they are all intact."""
        query = "SELECT key, checksum, value FROM records WHERE key GLOB ?"
        for _ in range(_PEEK_TRIES):  # Another agent may write in the middle of a try.
            with contextlib.suppress(OSError, sqlite3.Error, UnicodeDecodeError, Unusable):
                self._refuse_newer(format_in_header(self._path))
                with contextlib.closing(self._open_unlocked()) as db:
                    found = db.execute(query, (f"{prefix}*",)).fetchall()
                if all(is_intact(checksum, value) for _, checksum, value in found):
                    return {key: value for key, _, value in found}
        return {}

    def read(self, row: int) -> bytes | None:
        query = "SELECT checksum, payload FROM entries WHERE id = ?"
        found = self._attempt(lambda db: db.execute(query, (row,)).fetchone())
        return found[1] if found and is_intact(*found) else None

    def write(
        self, records: Mapping[str, bytes], added: Iterable[tuple[Row, bytes]], removed: Iterable[int]
    ) -> None:
        """One transaction. `records` are all that there are; only those that differ are written."""

        def transact(db: sqlite3.Connection) -> None:
            booked = any(k.startswith(self._ledger) and self._stored.get(k) != v for k, v in records.items())
            commits = max(self._commits, self._mark.read()) + 1 if booked else self._commits
            wanted = {**records, COMMITS: _COUNTS.pack(commits, len(records))}
            changed = [(k, zlib.crc32(v), v) for k, v in wanted.items() if self._stored.get(k) != v]
            with db:
                db.executemany("DELETE FROM entries WHERE id = ?", [(row,) for row in removed])
                gone = [(key,) for key in self._stored if key not in wanted]
                db.executemany("DELETE FROM records WHERE key = ?", gone)
                db.executemany(INSERT["records"], changed)
                db.executemany(INSERT["entries"], [(*row, zlib.crc32(data), data) for row, data in added])
            self._stored, self._commits = wanted, commits
            if booked:
                self._mark.write(commits)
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
            with contextlib.suppress(OSError):
                if not self._log.exists() and self._mark.read() <= self._commits:
                    self._mark.remove()  # There is no log left to lose.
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
        self._stored = {k: v for k, checksum, v in records if isinstance(k, str) and is_intact(checksum, v)}
        rows = db.execute(f"SELECT {', '.join(Row._fields)} FROM entries ORDER BY id").fetchall()
        if len(self._stored) < len(records) or any(tuple(map(type, row)) != ROW_TYPES for row in rows):
            raise sqlite3.DatabaseError("a row is damaged")
        return dict(self._stored), [Row(*row) for row in rows]

    def _check_commits(self, counts: bytes, records_found: int) -> None:
        self._commits, records = _COUNTS.unpack(counts) if len(counts) == _COUNTS.size else (0, None)
        lost = self._mark.read() - self._commits
        lacks_records = self._repaired and records_found != records
        self.went_back = lost > 0 or self._log_was_damaged or lacks_records
        if lost > 0 and not self._log_was_damaged and not self._repaired:
            self._warn(
                f"{self._path} or its log was emptied, cut short or replaced; the ledger and the queues "
                f"go back by {lost} commits; check the disk, and what else writes there"
            )
        if self.went_back and lost <= 0:  # The next run must know too, if this one commits no ledger.
            self._mark.write(self._commits + 1)

    def _connect(self) -> sqlite3.Connection:
        self._take_directory()
        self._refuse_newer(format_in_header(self._path))
        log_is_damaged = not self._damaged and self._check_log()
        self._log_was_damaged |= log_is_damaged
        if self._damaged:
            self._repair()
        if self._is_empty():
            self._warn(f"{self._path} is empty; any ledger and queues that it held are lost; check the disk")
        db = open_database(self._path)
        try:
            version = db.execute("PRAGMA user_version").fetchone()[0]
            self._refuse_newer(version if marked_as_ours(db) else 0)
            if version == 0:
                db.executescript(SCHEMA)
            db.executescript(_SETTINGS)
            if log_is_damaged:
                db.executescript("PRAGMA wal_checkpoint(TRUNCATE)")
            self._inode = self._path.stat().st_ino
        except BaseException:
            db.close()
            if self._is_empty():  # A full disk would leave what the next try takes for an emptied file.
                self._path.unlink()
            raise
        self._db, self._stored = db, {}
        return db

    def _is_empty(self) -> bool:
        return self._path.is_file() and self._path.stat().st_size == 0

    def _open_unlocked(self) -> sqlite3.Connection:
        has_log = self._log.exists() and self._log.stat().st_size > HEADER_BYTES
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
            lost = lost_commits(log, PAGE_SIZE)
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
                    raise InUse("another agent is using it; give each a directory of its own") from None
                raise
            self._lock = lock

    def _refuse_newer(self, version: int) -> None:
        if version > FORMAT:
            raise Unusable(
                f"{FILE_NAME} has format {version}, from a newer release, and is left as it is; "
                "upgrade the agent or move the file away"
            )

    def _repair(self) -> None:
        """What is readable goes to a new file, which then takes the old one's place in one step."""
        fresh, aside = (self._path.with_suffix(suffix) for suffix in (".new", ".damaged"))
        kept = salvage(self._path, fresh)
        with contextlib.suppress(OSError):
            aside.unlink(missing_ok=True)
            os.link(self._path, aside)
        self._log.unlink(missing_ok=True)
        fresh.replace(self._path)
        self._damaged, self._repaired = False, True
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
