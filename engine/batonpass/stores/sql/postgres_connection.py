"""A connection that stops waiting at a deadline.

A frozen server's kernel still acknowledges every packet, so no setting of TCP, libpq or the
server ends that wait. Only the client can.
"""

import math
import selectors
import threading
import time
from collections.abc import Generator
from queue import Empty, SimpleQueue
from typing import Any

import psycopg


class NoAnswer(psycopg.OperationalError):
    def __init__(self) -> None:
        super().__init__("it gave no answer within the timeout")


class Connection(psycopg.Connection[Any]):
    deadline = math.inf
    """By `time.monotonic`. After it, a server that is silent is hung up on."""

    def wait(self, gen: Any, *args: Any, **kwargs: Any) -> Any:
        return super().wait(self._until_deadline(gen), *args, **kwargs)

    def _until_deadline(self, exchange: Generator[Any, Any, Any]) -> Generator[Any, Any, Any]:
        """psycopg resumes this when the socket is ready, and after each 0.1 s of silence."""
        try:
            wanted = next(exchange)
            while True:
                ready = yield wanted
                if time.monotonic() >= self.deadline and self._is_silent(wanted):
                    break
                wanted = exchange.send(ready)
        except StopIteration as finished:
            return finished.value
        self.pgconn.finish()
        raise NoAnswer

    def _is_silent(self, wanted: int) -> bool:
        """The socket is asked, because psycopg 3.2.3 reports silence as readiness."""
        with selectors.DefaultSelector() as selector:
            selector.register(self.fileno(), wanted)
            return not selector.select(0)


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
