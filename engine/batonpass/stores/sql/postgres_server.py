"""Connects to PostgreSQL, runs jobs on it, and tries them again when a connection is lost."""

import math
import re
import threading
import time
from collections.abc import Iterable, Sequence
from functools import cache
from hashlib import blake2b
from typing import Any

import psycopg
from psycopg.conninfo import conninfo_to_dict
from psycopg_pool import ConnectionPool

from batonpass.core.errors import BatonpassError, StoreError
from batonpass.stores.sql import schema
from batonpass.stores.sql.migration import migrate
from batonpass.stores.sql.postgres_connection import Connection, NoAnswer, connect
from batonpass.stores.sql.worker import Job

RETRY_SECONDS = 0.05
# The pool's own pauses between attempts double without end. It starts afresh after this long.
RECONNECT_SECONDS = 0.5
# A healthy server on a busy machine can be silent for a moment, however short the timeout is.
LEAST_PATIENCE = 1.0
SCHEMA_LOCK = "\0schema"  # No conversation has this id.


class Address:
    """A connection string, parsed once, whose password appears in no message."""

    def __init__(self, url: str) -> None:
        try:
            self.settings: dict[str, Any] = conninfo_to_dict(url)
        except (psycopg.Error, ValueError):
            self.settings = {}  # Raised below, as libpq's own error quotes the URL.
        shown = [str(self.settings.get(key, "")) for key in ("host", "port", "dbname")]
        # A password with a bare @ or / in it is misread as part of these.
        if not self.settings or "@" in "".join(shown) or not re.fullmatch(r"[\d,]*", shown[1]):
            raise StoreError(
                "The PostgreSQL URL cannot be read. Write it as "
                "postgresql://user:password@host:5432/database, and percent-encode any @, /, % "
                "or space in the password."
            )
        self._shown = f"{shown[0] or 'the default host'}:{shown[1] or 5432}/{shown[2]}"

    def __str__(self) -> str:
        return self._shown


class _Session:
    def __init__(self, connection: psycopg.Connection[Any], repeated: bool = False) -> None:
        self._cursor = connection.cursor()
        self.repeated = repeated

    def execute(self, sql: str, parameters: Sequence[object] = (), /) -> Iterable[Any]:
        self._cursor.execute(_translate(sql), parameters)
        return self._cursor.fetchall() if self._cursor.rownumber is not None else ()

    def executemany(self, sql: str, rows: Iterable[Sequence[object]], /) -> None:
        self._cursor.executemany(_translate(sql), rows)


class _MigrationSession(_Session):
    """A large store takes longer than `timeout` to migrate, so each statement gets that long."""

    def __init__(self, connection: Connection, patience: float) -> None:
        super().__init__(connection)
        self._connection = connection
        self._patience = patience

    def execute(self, sql: str, parameters: Sequence[object] = (), /) -> Iterable[Any]:
        self._connection.deadline = time.monotonic() + self._patience
        return super().execute(sql, parameters)


@cache
def _translate(sql: str) -> str:
    return sql.replace("?", "%s").replace("unix_now()", "date_part('epoch', clock_timestamp())")


class PostgresServer:
    def __init__(
        self, address: Address, create: bool, size: int, lease_seconds: float, timeout: float
    ) -> None:
        self._address = address
        self._create = create
        self._size = size
        self._timeout = timeout
        self._patience = max(timeout, LEAST_PATIENCE)
        self._lease_ms = math.ceil(lease_seconds * 1000)
        seconds = max(math.ceil(timeout), 2)
        hosts = str(address.settings.get("host", "")).count(",") + 1
        # Without these, a server that vanishes without a word is waited for for hours.
        self._settings = {
            "connect_timeout": max(seconds // hosts, 2),
            "keepalives_idle": seconds,
            "keepalives_interval": 1,
            "tcp_user_timeout": seconds * 1000,
            "fallback_application_name": "batonpass",
            **address.settings,
            "client_encoding": "UTF8",
            "autocommit": True,
            # Behind PgBouncer, the next transaction may get a session that lacks the statement.
            "prepare_threshold": None,
        }
        self._lock = threading.Lock()
        self._pool: ConnectionPool[Connection] | None = None
        self._users: set[int] = set()

    def perform(self, jobs: list[Job[Any]]) -> None:
        for job in jobs:
            try:
                job.value = self._persist(job)
            except BatonpassError as error:
                job.error = error
            except psycopg.Error as error:
                job.error = self._explain(error)

    def release(self) -> None:
        """This thread has finished. The last one to do so closes the pool."""
        with self._lock:
            self._users.discard(threading.get_ident())
            if self._pool and not self._users:
                self._pool.close()
                self._pool = None

    def _persist(self, job: Job[Any]) -> Any:
        if time.monotonic() >= job.deadline:
            raise NoAnswer
        pool, repeated = self._open(job), False
        while True:
            left = job.deadline - time.monotonic()
            try:
                # The pool commits at the end of the block, or rolls back.
                with pool.connection(min(max(left, RETRY_SECONDS), RECONNECT_SECONDS)) as db:
                    db.deadline = self._hang_up_time(job)
                    self._begin(db, job, job.lock, self._lease_ms if job.writes else None)
                    return job.work(_Session(db, repeated))
            except (psycopg.OperationalError, psycopg.errors.IdleInTransactionSessionTimeout) as e:
                if isinstance(e, psycopg.errors.DiskFull) or time.monotonic() >= job.deadline:
                    raise
            repeated = True
            time.sleep(RETRY_SECONDS)

    def _hang_up_time(self, job: Job[Any]) -> float:
        """A little after the deadline, so that the server can say first that a lock is held."""
        return job.deadline + (self._patience - self._timeout) + RETRY_SECONDS

    def _begin(self, db: Connection, job: Job[Any], lock: str | None, idle_ms: int | None) -> None:
        """One round trip. A client that stalls in the transaction for `idle_ms` is dropped.

        Reads are transactions too: without `lock_timeout`, the server would go on waiting for a
        locked table after we had hung up, and so run out of connections.
        """
        left_ms = max(math.ceil((job.deadline - time.monotonic()) * 1000), 1)
        sql = f"BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL lock_timeout = {left_ms}"
        if idle_ms:
            sql += f"; SET LOCAL idle_in_transaction_session_timeout = {idle_ms}"
        if lock is not None:
            key = int.from_bytes(blake2b(lock.encode(), digest_size=8).digest()) >> 1
            sql += f"; SELECT pg_advisory_xact_lock({key})"
        db.execute(sql)

    def _open(self, job: Job[Any]) -> ConnectionPool[Connection]:
        with self._lock:
            self._users.add(threading.get_ident())
            if self._pool:
                return self._pool
        # Not through the pool, which would hide a wrong password behind a timeout.
        with connect(self._settings, self._hang_up_time(job)) as db:
            self._prepare(db, job)
        with self._lock:
            self._pool = self._pool or ConnectionPool(
                connection_class=Connection,
                kwargs=self._settings,
                min_size=1,
                max_size=self._size,
                reconnect_timeout=RECONNECT_SECONDS,
                name="batonpass",
                open=True,
            )
            return self._pool

    def _prepare(self, db: Connection, job: Job[Any]) -> None:
        where = f"PostgreSQL at {self._address}"
        if db.info.parameter_status("server_encoding") not in ("UTF8", "SQL_ASCII"):
            raise StoreError(f"{where} cannot hold all text. Use a database with ENCODING 'UTF8'.")
        self._begin(db, job, SCHEMA_LOCK, max(self._lease_ms, math.ceil(self._patience * 1000)))
        [(table,)] = db.execute("SELECT to_regclass('batonpass_format')")
        if table:
            [(version,)] = db.execute("SELECT coalesce(max(version), 0) FROM batonpass_format")
            schema.check_versions(_Session(db), version, where)
            if version == 1:
                migrate(_MigrationSession(db, self._patience), compact="")
                job.deadline = time.monotonic() + self._timeout
        elif self._create:
            schema.create(_Session(db), compact="")
        else:
            raise StoreError(f"{where} holds no batonpass store. Check the URL.")

    def _explain(self, error: psycopg.Error) -> StoreError:
        # Only the first line: the rest may quote a row, and so a user's words.
        said = (error.diag.message_primary or str(error)).strip().partition("\n")[0]
        if isinstance(error, psycopg.OperationalError) and not error.sqlstate:
            problem = f"cannot be reached ({said}). Check the server and the URL"
        else:
            problem = f"refused the work: {said}"
        return StoreError(f"PostgreSQL at {self._address} {problem}.")
