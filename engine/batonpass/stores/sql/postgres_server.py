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
from batonpass.stores.sql.worker import Job

RETRY_SECONDS = 0.05
# The pool's own pauses between attempts double without end. It starts afresh after this long.
RECONNECT_SECONDS = 0.5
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
        self._lease_ms = math.ceil(lease_seconds * 1000)
        seconds = max(math.ceil(timeout), 2)
        # Without these, a server that vanishes without a word is waited for for hours.
        self._settings = {
            "connect_timeout": seconds,
            "keepalives_idle": seconds,
            "keepalives_interval": 1,
            "tcp_user_timeout": seconds * 1000,
            "fallback_application_name": "batonpass",
            **address.settings,
            "client_encoding": "UTF8",
            "autocommit": True,
        }
        self._lock = threading.Lock()
        self._pool: ConnectionPool | None = None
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
        pool, repeated = self._open(), False
        while True:
            left = job.queued + self._timeout - time.monotonic()
            try:
                # The pool commits at the end of the block, or rolls back.
                with pool.connection(min(max(left, RETRY_SECONDS), RECONNECT_SECONDS)) as db:
                    if job.writes:
                        self._begin(db, job.lock)
                    return job.work(_Session(db, repeated))
            except (psycopg.OperationalError, psycopg.errors.IdleInTransactionSessionTimeout) as e:
                if isinstance(e, psycopg.errors.DiskFull) or left <= 0:
                    raise
            repeated = True
            time.sleep(RETRY_SECONDS)

    def _begin(self, db: psycopg.Connection[Any], lock: str | None) -> None:
        """One round trip. A client that stalls in the transaction is dropped with its lease."""
        sql = (
            "BEGIN ISOLATION LEVEL READ COMMITTED; "
            f"SET LOCAL idle_in_transaction_session_timeout = {self._lease_ms}; "
            f"SET LOCAL lock_timeout = {math.ceil(self._timeout * 1000)}"
        )
        if lock is not None:
            key = int.from_bytes(blake2b(lock.encode(), digest_size=8).digest()) >> 1
            sql += f"; SELECT pg_advisory_xact_lock({key})"
        db.execute(sql, prepare=False)

    def _open(self) -> ConnectionPool:
        with self._lock:
            self._users.add(threading.get_ident())
            if self._pool:
                return self._pool
        # Not through the pool, which would hide a wrong password behind a timeout.
        with psycopg.connect(**self._settings) as db:
            self._prepare(db)
        with self._lock:
            self._pool = self._pool or ConnectionPool(
                kwargs=self._settings,
                min_size=1,
                max_size=self._size,
                reconnect_timeout=RECONNECT_SECONDS,
                name="batonpass",
                open=True,
            )
            return self._pool

    def _prepare(self, db: psycopg.Connection[Any]) -> None:
        where = f"PostgreSQL at {self._address}"
        if db.info.parameter_status("server_encoding") not in ("UTF8", "SQL_ASCII"):
            raise StoreError(f"{where} cannot hold all text. Use a database with ENCODING 'UTF8'.")
        self._begin(db, SCHEMA_LOCK)
        [(table,)] = db.execute("SELECT to_regclass('batonpass_format')")
        if table:
            [(version,)] = db.execute("SELECT coalesce(max(version), 0) FROM batonpass_format")
            schema.check_versions(_Session(db), version, where)
            if version == 1:
                migrate(_Session(db), compact="")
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
