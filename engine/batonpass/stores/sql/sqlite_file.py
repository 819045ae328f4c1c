"""Opens a SQLite file, runs jobs on it, and puts its failures into words."""

import os
import sqlite3
import threading
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from batonpass.core.errors import ConversationBusy, StoreError
from batonpass.stores.sql import schema
from batonpass.stores.sql.jobs import Job, Unavailable, Unwritable, run_all
from batonpass.stores.sql.migration import migrate
from batonpass.stores.sql.tables import LEASE_ENDED

APPLICATION_ID = int.from_bytes(b"batn")
# SQLite waits this long for a lock, and then each job's own deadline decides whether to go on.
BUSY_SECONDS = 0.05
MOST_BYTES_REWRITTEN = 16_000_000
COMPACT = "WITHOUT ROWID"
FOREIGN = "is not a batonpass store. It is left untouched; choose another path"
READ_ONLY = "cannot be written. SQLite must be able to write to it and its folder, even to read"
PROBLEMS = {
    sqlite3.SQLITE_NOTADB: FOREIGN,
    sqlite3.SQLITE_CORRUPT: "is damaged. Restore it from a backup",
    sqlite3.SQLITE_FULL: "cannot grow, as the disk is full. Free some space",
    sqlite3.SQLITE_IOERR: "cannot be read or written. The disk may be full or failing",
    sqlite3.SQLITE_READONLY: READ_ONLY,
    sqlite3.SQLITE_CANTOPEN: READ_ONLY,
    sqlite3.SQLITE_BUSY: "stays locked by another process. End or resume that process",
}


class _Connection(sqlite3.Connection):
    repeated = False  # A local commit is never in doubt, so no job is run twice.
    flushes: bool | None = None

    def require(self, condition: str, parameters: Sequence[object]) -> None:
        if self.execute(f"SELECT {condition}", parameters).fetchall() != [(1,)]:
            raise ConversationBusy(LEASE_ENDED)


class SQLiteFile:
    def __init__(self, path: Path, create: bool, upgrade: bool) -> None:
        self._path = path
        self._create, self._upgrade = create, upgrade
        self._connection: _Connection | None = None
        self._lock = threading.RLock()

    def perform(self, jobs: list[Job[Any]], patience: float) -> None:
        try:
            with self._lock:
                self._run(self._connection or self._connect(), jobs)
        except (sqlite3.Error, OSError) as error:
            code = getattr(error, "sqlite_errorcode", 0) & 0xFF
            problem = self._problem(f"{PROBLEMS.get(code, 'cannot be used')} ({error})")
            if code == sqlite3.SQLITE_BUSY:
                # Once the file is open, in WAL mode, no lock keeps out a read.
                locked = Unwritable if self._connection else Unavailable
                raise locked(str(problem), time.monotonic() - BUSY_SECONDS) from error
            raise problem from error

    def close(self) -> None:
        with self._lock:
            if self._connection:
                with _closing:
                    self._connection.close()
                self._connection = None
            _open.discard(self)

    def _run(self, db: _Connection, jobs: list[Job[Any]]) -> None:
        if not jobs[0].writes:
            run_all(db, jobs)
            return
        if db.flushes != (durable := any(job.durable for job in jobs)):
            db.execute(f"PRAGMA synchronous = {'FULL' if durable else 'NORMAL'}")
            db.flushes = durable
        with db:
            db.execute("BEGIN IMMEDIATE")
            run_all(db, jobs)

    def _connect(self) -> _Connection:
        self._check_path()
        with _forking:
            _open.add(self)
        db = sqlite3.connect(
            f"{self._path.as_uri()}?mode={'rwc' if self._create else 'rw'}",
            uri=True,
            timeout=BUSY_SECONDS,
            isolation_level=None,
            check_same_thread=False,
            factory=_Connection,
        )
        try:
            self._prepare(db)
        except BaseException:
            db.close()
            raise
        self._connection = db
        return db

    def _check_path(self) -> None:
        path = self._path
        if not path.exists():
            if not self._create:
                raise StoreError(f"There is no store at {str(path)!r}. Check the path.")
            if not path.parent.is_dir():
                raise StoreError(f"The folder {str(path.parent)!r} does not exist. Create it.")
        elif not path.is_file():
            raise StoreError(f"{str(path)!r} is not a file. Name one, such as 'desk.db'.")
        elif path.stat().st_size == 1:  # SQLite would take it for empty, and overwrite it.
            raise self._problem(FOREIGN)

    def _prepare(self, db: _Connection) -> None:
        # Bytes that are not UTF-8 then fail their row's checksum, which names the row.
        db.text_factory = lambda data: data.decode(errors="replace")
        db.create_function("unix_now", 0, time.time)
        db.execute("PRAGMA fullfsync = ON")  # On macOS, a plain flush stops at the drive's cache.
        db.execute("PRAGMA secure_delete = ON")
        db.execute("PRAGMA journal_size_limit = 8000000")
        version = self._version(db)
        if not version and not self._create:
            raise self._problem(FOREIGN)
        if not self._upgrade:
            schema.refuse_older(version, repr(str(self._path)))
        if version < schema.TABLES_VERSION:
            with db:
                db.execute("BEGIN IMMEDIATE")
                self._bring_up_to_date(db)
        db.execute("PRAGMA journal_mode = WAL").fetchall()

    def _bring_up_to_date(self, db: _Connection) -> None:
        version = self._version(db)  # Another process may have come first.
        if version == 0:
            db.execute(f"PRAGMA application_id = {APPLICATION_ID}")
            schema.create(db, COMPACT)
        elif version < schema.TABLES_VERSION:
            migrate(db, version, COMPACT)
        db.execute(f"PRAGMA user_version = {schema.TABLES_VERSION}")

    def _version(self, db: _Connection) -> int:
        """That of the tables, or 0 for a blank file. Raises for a file that we cannot read."""
        [(application, version, tables)] = db.execute(
            "SELECT application_id, user_version, (SELECT count(*) FROM sqlite_master) "
            "FROM pragma_application_id, pragma_user_version"
        )
        if application == APPLICATION_ID:
            schema.check_versions(db, version, repr(str(self._path)))
        elif application or version or tables:
            raise self._problem(FOREIGN)
        return int(version)

    def _problem(self, problem: str) -> StoreError:
        return StoreError(f"{str(self._path)!r} {problem}.")


def rewrite_if_small(db: sqlite3.Connection) -> None:
    """`secure_delete` misses the copy that a row can leave behind when it moves between pages.

    Only a rewrite removes that, and it holds up every writer for as long as it takes.
    """
    [(size,)] = db.execute("SELECT page_count * page_size FROM pragma_page_count, pragma_page_size")
    if size <= MOST_BYTES_REWRITTEN:
        db.execute("VACUUM")


def empty_wal(db: sqlite3.Connection) -> None:
    """The WAL holds earlier versions of pages, and so the text of deleted rows."""
    [(is_busy, _, _)] = db.execute("PRAGMA wal_checkpoint(TRUNCATE)")
    if is_busy:
        problem = "Another connection keeps a transaction open on the store. End that."
        raise Unwritable(problem, time.monotonic() - BUSY_SECONDS)


# The last connection to close removes the WAL. Of two that close at once, neither is the last.
_closing = threading.Lock()

# A connection that crosses a fork confuses the child's file locks, which can corrupt the file.
# So all are closed before a fork, and open again on their next use.
_open: set[SQLiteFile] = set()
_forking = threading.RLock()


def _close_for_fork() -> None:
    while True:
        for file in list(_open):
            file.close()
        _forking.acquire()
        if not _open:
            return
        _forking.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_close_for_fork, after_in_parent=_forking.release, after_in_child=_forking.release
    )
