"""A connection that sends many statements in one round trip, and stops waiting at a deadline.

A frozen server's kernel still acknowledges every packet, so no setting of TCP, libpq or the
server ends that wait. Only the client can.
"""

import math
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from queue import Empty, SimpleQueue
from selectors import EVENT_READ, EVENT_WRITE, DefaultSelector
from typing import Any

import psycopg
from psycopg.abc import Buffer
from psycopg.adapt import PyFormat, Transformer
from psycopg.errors import error_from_result
from psycopg.pq import ExecStatus
from psycopg.pq.abc import PGresult

# However many jobs wait for a server that is away, it is asked no more often than this.
RECONNECT_SECONDS = 0.05


class NoAnswer(psycopg.OperationalError):
    def __init__(self) -> None:
        super().__init__("it gave no answer within the timeout")


class Connection(psycopg.Connection[Any]):
    """It drives libpq's pipeline mode itself, as psycopg's cursors take twice the CPU for that.

    No statement is prepared: behind PgBouncer, the next transaction may get another session.
    """

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.deadline = 0.0
        """By `time.monotonic`. After it, a server that is silent is hung up on."""
        self._unsent: list[tuple[bytes, Sequence[Buffer | None]]] = []
        self._values = Transformer()
        self._selector = DefaultSelector()
        self._selector.register(self.pgconn.socket, EVENT_READ)

    def queue(self, sql: bytes, parameters: Sequence[object] = ()) -> None:
        """Keep a statement for the next `send` or `commit`."""
        formats = [PyFormat.TEXT] * len(parameters)
        self._unsent.append((sql, self._values.dump_sequence(parameters, formats)))

    def send(self) -> list[Any]:
        """Run the statements up to the first that fails, and return the rows of the last."""
        try:
            results = self._exchange()
        except BaseException:
            self.pgconn.finish()
            raise
        for result in results:
            if result.status == ExecStatus.FATAL_ERROR:
                raise error_from_result(result)
        self._values.set_pgresult(results[-1])
        return self._values.load_rows(0, results[-1].ntuples, tuple)

    def commit(self) -> None:
        self.queue(b"COMMIT")
        self.send()

    def rollback(self) -> None:
        self._unsent.clear()
        self.queue(b"ROLLBACK")
        self.send()

    def _exchange(self) -> list[PGresult]:
        libpq = self.pgconn
        statements, self._unsent = self._unsent, []
        libpq.enter_pipeline_mode()
        for sql, parameters in statements:
            libpq.send_query_params(sql, parameters)
        libpq.pipeline_sync()
        while libpq.flush():
            self._wait(EVENT_READ | EVENT_WRITE)
        results = [result for _ in statements for result in iter(self._next_result, None)]
        end = self._next_result()
        if not end or end.status != ExecStatus.PIPELINE_SYNC:
            raise psycopg.OperationalError("the connection was lost")
        libpq.exit_pipeline_mode()
        return results

    def _next_result(self) -> PGresult | None:
        """None follows each statement's result."""
        while self.pgconn.is_busy():
            self._wait(EVENT_READ)
        return self.pgconn.get_result()

    def _wait(self, events: int) -> None:
        self._selector.modify(self.pgconn.socket, events)
        if not self._selector.select(self.deadline - time.monotonic()):
            raise NoAnswer
        self.pgconn.consume_input()


def connect(settings: dict[str, Any], deadline: float) -> Connection:
    """In a thread, since `connect_timeout` is in whole seconds and applies to each address anew."""
    outcomes: SimpleQueue[Connection | Exception] = SimpleQueue()

    def attempt() -> None:
        try:
            outcomes.put(Connection.connect(**settings))
        except Exception as error:
            outcomes.put(error)

    threading.Thread(target=attempt, name="batonpass connect", daemon=True).start()
    try:
        outcome = outcomes.get(timeout=max(deadline - time.monotonic(), 0))
    except Empty:
        raise NoAnswer from None
    if isinstance(outcome, Exception):
        raise outcome
    outcome.deadline = deadline
    return outcome


class Pool:
    """Opens connections as they are needed, up to `size`."""

    def __init__(self, settings: dict[str, Any], size: int) -> None:
        self._settings = settings
        self._free = threading.Semaphore(size)
        self._idle: list[Connection] = []
        self._refused_at, self._refusal = -math.inf, ""

    @contextmanager
    def lend(self, deadline: float) -> Iterator[Connection]:
        if not self._free.acquire(timeout=deadline - time.monotonic()):
            raise NoAnswer
        connection = None
        try:
            connection = self._take(deadline)
            connection.deadline = deadline
            yield connection
        finally:
            if connection and not connection.closed:
                self._idle.append(connection)
            self._free.release()

    def close_idle(self) -> None:
        with suppress(IndexError):
            while True:
                self._idle.pop().close()

    def _take(self, deadline: float) -> Connection:
        with suppress(IndexError):
            return self._idle.pop()
        if time.monotonic() < self._refused_at + RECONNECT_SECONDS:
            raise psycopg.OperationalError(self._refusal)
        try:
            return connect(self._settings, deadline)
        except psycopg.OperationalError as error:
            self._refused_at, self._refusal = time.monotonic(), str(error)
            raise
