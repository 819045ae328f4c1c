"""Runs the shared statements on PostgreSQL, in as few round trips as they allow."""

import re
import time
from collections.abc import Iterable, Sequence
from hashlib import blake2b
from itertools import chain
from typing import Any

from batonpass.stores.sql.postgres_connection import Connection

ROWS_PER_INSERT = 1000
ROW_OF_INSERT = re.compile(r"VALUES (\(.*?\))(?: ON CONFLICT|$)")


class PostgresSession:
    """Only a query waits for the server. Other statements go with the next query, or the commit."""

    def __init__(self, connection: Connection, repeated: bool = False) -> None:
        self._connection = connection
        self.repeated = repeated

    def begin(self, keys: list[str], lock_ms: int, idle_ms: int) -> None:
        """Lock the keys. A client that stalls in the transaction for `idle_ms` is dropped."""
        queue = self._connection.queue
        queue(b"BEGIN ISOLATION LEVEL READ COMMITTED")
        queue(
            b"SELECT set_config('lock_timeout', $1, true), "
            b"set_config('idle_in_transaction_session_timeout', $2, true)",
            (lock_ms, idle_ms),
        )
        # Everyone locks in the same order, so nobody deadlocks.
        queue(
            b"SELECT pg_advisory_xact_lock(value::bigint) FROM json_array_elements_text($1)",
            (str(sorted(map(_lock_number, keys))),),
        )

    def execute(self, sql: str, parameters: Sequence[object] = (), /) -> Iterable[Any]:
        self._connection.queue(_translate(sql), parameters)
        return self._connection.send() if sql.startswith(("SELECT", "WITH")) else ()

    def executemany(self, sql: str, rows: Sequence[Sequence[object]], /) -> None:
        """An INSERT is widened to take many rows, since each statement is planned anew."""
        if not (found := ROW_OF_INSERT.search(sql)):
            for row in rows:
                self.execute(sql, row)
            return
        for start in range(0, len(rows), ROWS_PER_INSERT):
            some = rows[start : start + ROWS_PER_INSERT]
            widened = sql.replace(found[1], ", ".join([found[1]] * len(some)))
            self.execute(widened, list(chain.from_iterable(some)))

    def require(self, condition: str, parameters: Sequence[object]) -> None:
        """The server checks it, which saves a round trip. To refuse, it divides by zero."""
        self._connection.queue(_translate(f"SELECT 1 / ({condition})::integer"), parameters)


class ReadSession(PostgresSession):
    """Each query is a transaction of its own, and so takes one round trip."""

    def __init__(self, connection: Connection, lock_ms: int) -> None:
        super().__init__(connection)
        self._lock_ms = lock_ms

    def execute(self, sql: str, parameters: Sequence[object] = (), /) -> Iterable[Any]:
        # Or the server would go on waiting for a locked table after we had hung up, and so run
        # out of connections.
        self._connection.queue(b"SELECT set_config('lock_timeout', $1, true)", (self._lock_ms,))
        return super().execute(sql, parameters)


class MigrationSession(PostgresSession):
    """A large store takes longer than `timeout` to migrate, so each statement gets that long."""

    def __init__(self, connection: Connection, patience: float) -> None:
        super().__init__(connection)
        self._patience = patience

    def execute(self, sql: str, parameters: Sequence[object] = (), /) -> Iterable[Any]:
        self._connection.deadline = time.monotonic() + self._patience
        self._connection.queue(_translate(sql), parameters)
        return self._connection.send()


def _translate(sql: str) -> bytes:
    sql = sql.replace("unix_now()", "date_part('epoch', clock_timestamp())")
    return sql.replace("?", "${}").format(*range(1, sql.count("?") + 1)).encode()


def _lock_number(key: str) -> int:
    return int.from_bytes(blake2b(key.encode(), digest_size=8).digest()) >> 1
