"""Connects to PostgreSQL, runs jobs on it, and puts its failures into words."""

import math
import threading
import time
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import psycopg
from psycopg import errors
from psycopg_pool import ConnectionPool, PoolTimeout

from batonpass.core.errors import ConversationBusy, StoreError
from batonpass.stores.sql import schema
from batonpass.stores.sql.jobs import Job, TryAgain, Unavailable, Unwritable, run_all
from batonpass.stores.sql.migration import migrate
from batonpass.stores.sql.postgres_connection import Address, Connection, NoAnswer
from batonpass.stores.sql.postgres_session import END_STALLED, PostgresSession
from batonpass.stores.sql.tables import LEASE_ENDED

# A lock is waited for only briefly at a time, because other conversations' work waits meanwhile.
LOCK_SECONDS = 0.025
SCHEMA_LOCK_SECONDS = 0.5
# The pool's own retries come ever more slowly, so it gives up this soon, and the worker asks again.
POOL_SECONDS = 0.25
# A healthy server on a busy machine can be silent for a moment, however short the timeout is.
LEAST_PATIENCE = 1.0
# To the server, a client that is still sending looks like one that has stalled.
SLOWEST_BYTES_A_SECOND = 100_000
SCHEMA_LOCK = "\0schema"  # No conversation has this id.


class PostgresServer:
    def __init__(
        self,
        address: Address,
        create: bool,
        upgrade: bool,
        size: int,
        lease_seconds: float,
        timeout: float,
    ) -> None:
        self._address = address
        self._create, self._upgrade = create, upgrade
        self._timeout = timeout
        self._size = size
        self._lease_seconds = lease_seconds
        self._grace = max(LEAST_PATIENCE - timeout, 0) + 2 * LOCK_SECONDS
        seconds = max(math.ceil(timeout), 2)
        self._hosts = str(address.settings.get("host", "")).count(",") + 1
        self._settings = {
            # These notice a server that vanishes while a connection lies idle.
            "keepalives_idle": seconds,
            "keepalives_interval": 1,
            "fallback_application_name": "batonpass",
            **address.settings,
            "client_encoding": "UTF8",
            "autocommit": True,
            "cursor_factory": psycopg.RawCursor,
            # Behind PgBouncer, the next transaction may get another session.
            "prepare_threshold": None,
        }
        self._reached = self._has_written = False
        self._failures: list[str] = []  # why the pool last failed to connect
        self._pool: ConnectionPool[Connection] | None = None
        self._pool_lock = threading.Lock()

    def perform(self, jobs: list[Job[Any]], patience: float) -> None:
        connection, started = None, time.monotonic()
        try:
            pool = self._pool or self._open_pool(patience)
            with pool.connection() as connection, self._using(connection, patience):
                connection.job = weakref.ref(jobs[0])
                if jobs[0].writes:
                    self._write(connection, jobs)
                else:
                    run_all(PostgresSession(connection), jobs)
            return
        except psycopg.Error as error:
            if isinstance(error, errors.ReadOnlySqlTransaction):
                self.close()  # After a failover, another server may take writes.
            problem = self._explain(error, connection.last_heard if connection else started)
        raise problem  # Outside the block, so that it carries no error that quotes a row.

    def close(self) -> None:
        with self._pool_lock:
            pool, self._pool = self._pool, None
        if pool:
            pool.close(timeout=LEAST_PATIENCE)

    @contextmanager
    def _using(self, connection: Connection, patience: float) -> Iterator[None]:
        connection.patience = patience + self._grace
        try:
            yield
        except errors.LockNotAvailable:
            with suppress(psycopg.Error):
                connection.rollback()
                connection.execute(END_STALLED)
            raise

    def _open_pool(self, patience: float) -> ConnectionPool[Connection]:
        """It is on a server that takes writes, if there is one. Any other can still be read."""
        settings = {"target_session_attrs": "read-write", **self._settings}
        try:
            first = Connection.connect(**self._within(patience) | settings)
        except errors.ConnectionTimeout:
            raise
        except psycopg.OperationalError:
            settings = self._settings
            first = Connection.connect(**self._within(patience) | settings)
        self._reached = True
        with first, self._using(first, patience):
            self._prepare(first)
        with self._pool_lock:
            self._pool = self._pool or ConnectionPool(
                connection_class=Connection,
                kwargs=self._within(self._timeout) | settings | {"failures": self._failures},
                name="batonpass",
                min_size=0,
                max_size=self._size,
                timeout=POOL_SECONDS,
                reconnect_timeout=POOL_SECONDS,
                configure=lambda _: self._failures.clear(),
                open=True,
            )
            return self._pool

    def _within(self, seconds: float) -> dict[str, Any]:
        """libpq's limit is for each host, and is at least 2."""
        return {"connect_timeout": max(math.ceil(seconds) // self._hosts, 2)}

    def _write(self, connection: Connection, jobs: list[Job[Any]]) -> None:
        db = PostgresSession(connection, repeated=any(job.in_doubt for job in jobs))
        sending = sum(job.size for job in jobs) / SLOWEST_BYTES_A_SECOND
        db.begin([job.key for job in jobs if job.key], LOCK_SECONDS, self._lease_seconds + sending)
        try:
            run_all(db, jobs)
            db.commit()
        except psycopg.Error as error:
            for job in jobs:
                job.in_doubt |= connection.closed or _is_lost(error)
            raise
        self._has_written = True

    def _prepare(self, connection: Connection) -> None:
        where = f"PostgreSQL at {self._address}"
        if connection.info.parameter_status("server_encoding") not in ("UTF8", "SQL_ASCII"):
            raise StoreError(f"{where} cannot hold all text. Use a database with ENCODING 'UTF8'.")
        db = PostgresSession(connection)
        db.begin([SCHEMA_LOCK], SCHEMA_LOCK_SECONDS, max(self._lease_seconds, connection.patience))
        [(table,)] = db.execute("SELECT to_regclass('batonpass_format')")
        if table:
            [(version,)] = db.execute("SELECT coalesce(max(version), 0) FROM batonpass_format")
            schema.check_versions(db, version, where)
            if not self._upgrade:
                schema.refuse_older(version, where)
            if 0 < version < schema.TABLES_VERSION:
                migrate(db, version, compact="")
        elif self._create:
            schema.create(db, compact="")
        else:
            raise StoreError(f"{where} holds no batonpass store. Check the URL.")
        db.commit()

    def _explain(self, error: psycopg.Error, last_heard: float) -> Exception:
        if isinstance(error, errors.DivisionByZero):  # See `PostgresSession.require`.
            return ConversationBusy(LEASE_ENDED)
        said = error.diag.message_primary or str(error)
        if isinstance(error, PoolTimeout):
            said = next(iter(self._failures), str(NoAnswer()))
        # Only the first line: the rest may quote a row, and so a user's words.
        said = said.strip().partition("\n")[0]
        where = f"PostgreSQL at {self._address}"
        if isinstance(error, psycopg.OperationalError) and not error.sqlstate:
            problem = f"{where} cannot be reached ({said}). Check the server and the URL."
            # Until it has been reached, the likely cause is a wrong URL, which no wait mends.
            may_pass = self._reached or isinstance(error, errors.ConnectionTimeout)
            return Unavailable(problem, last_heard) if may_pass else StoreError(problem)
        problem = f"{where} refused the work: {said}."
        if _is_lost(error):
            return Unavailable(problem, last_heard)
        if self._has_written and isinstance(error, errors.ReadOnlySqlTransaction):
            return Unwritable(problem, last_heard)  # A failover is under way.
        if isinstance(error, psycopg.OperationalError) and not isinstance(error, errors.DiskFull):
            return TryAgain(problem, last_heard)
        return StoreError(problem)


def _is_lost(error: psycopg.Error) -> bool:
    """Whether the server ended the session."""
    return error.diag.severity_nonlocalized == "FATAL"
