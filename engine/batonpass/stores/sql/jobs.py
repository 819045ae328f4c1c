"""The work that a `Worker` hands to a database."""

import math
import time
from collections.abc import Callable, Sequence
from typing import Any, Generic, Protocol, TypeVar, cast

from batonpass.stores.scheduling import Schedule

T = TypeVar("T")
P = TypeVar("P")


class Job(Generic[T]):
    """One read, or one write that is stored whole or not at all.

    Args:
        work: Is given the connection, and may be run again.
        key: A conversation or a fingerprint. A write comes after its worker's earlier writes with
            this key, and a read after the durable ones. Only one job writes to a key at a time,
            among all processes.
        writes: Whether it changes anything.
        durable: Whether it is a write that must survive a loss of power.
        size: About how many bytes it sends.
    """

    value: T
    wake: Callable[[], object]
    schedule: Schedule
    """Calls `wake` in the caller's thread."""

    def __init__(
        self,
        work: Callable[[Any], T],
        *,
        key: str | None = None,
        writes: bool = False,
        durable: bool = False,
        size: int = 0,
    ) -> None:
        self.work = work
        self.key = key
        self.writes = writes or durable
        self.durable = durable
        self.size = size
        self.queued = time.monotonic()
        self.failing_since = math.inf
        self.is_abandoned = False
        """Whether it is a read for which nobody waits any more."""
        self.alone = not self.writes
        """Whether it needs a transaction of its own, as a write does once it may be at fault."""
        self.done = False
        self.error: Exception | None = None
        """That of the latest attempt."""
        self.in_doubt = False
        """Whether an attempt that failed may have been committed all the same."""

    def result(self) -> T:
        if self.error:
            raise self.error
        return self.value


class BulkWrite(Job[T]):
    """A write that shares its statements: `work` gives a value for each of many items."""

    def __init__(
        self,
        work: Callable[[Any, list[P]], Sequence[T]],
        item: P,
        *,
        key: str,
        durable: bool = False,
        size: int = 0,
    ) -> None:
        super().__init__(cast(Any, work), key=key, writes=True, durable=durable, size=size)
        self.item = item


def run_all(db: object, jobs: list[Job[Any]]) -> None:
    """Do the jobs' work on a connection, and set their values."""
    bulks: dict[Callable[..., Any], list[BulkWrite[Any]]] = {}
    for job in jobs:
        if isinstance(job, BulkWrite):
            bulks.setdefault(job.work, []).append(job)
        else:
            job.value = job.work(db)
    for work, bulk in bulks.items():
        for job, value in zip(bulk, work(db, [job.item for job in bulk]), strict=True):
            job.value = value


class TryAgain(Exception):
    """A failure that may pass, such as a lock. If it does not, its text becomes a `StoreError`."""

    def __init__(self, problem: str, since: float) -> None:
        super().__init__(problem)
        self.since = since
        """When the work last made progress, by `time.monotonic`."""


class Unwritable(TryAgain):
    """The database takes no writes, and no one job is at fault. It can still be read."""


class Unavailable(Unwritable):
    """The database cannot even be read."""


class Database(Protocol):
    def perform(self, jobs: list[Job[Any]], patience: float) -> None:
        """Run one read, or writes with different keys in one transaction.

        It gives up on a server that is silent for `patience` seconds.
        """

    def close(self) -> None:
        """The calling thread has finished."""
