"""A thread that does a database's blocking work, in order, for any number of event loops.

`anyio.to_thread` does not fit: its threads end with their event loop, it keeps no order, and a
cancelled task's work may never start, where a lease must be given up whatever happens.
"""

import atexit
import math
import os
import threading
import time
from collections.abc import Callable
from queue import SimpleQueue
from typing import Any, Generic, TypeVar

import anyio

from batonpass.stores.scheduling import Schedule, scheduler

T = TypeVar("T")

EXIT_SECONDS = 3


class Job(Generic[T]):
    """One read or one transaction. `work` is given the connection, and may be run again.

    `lock` names the conversation whose writers must not run meanwhile. A `durable` write must
    survive a loss of power. The worker sets `deadline`, after which the job waits no longer for a
    lock or a server.
    """

    __slots__ = (
        "deadline",
        "durable",
        "error",
        "lock",
        "notify",
        "queued",
        "value",
        "work",
        "writes",
    )
    value: T
    deadline: float

    def __init__(
        self,
        work: Callable[[Any], T],
        *,
        writes: bool = False,
        lock: str | None = None,
        durable: bool = False,
    ) -> None:
        self.work = work
        self.writes = writes or lock is not None
        self.lock = lock
        self.durable = durable
        self.queued = time.monotonic()
        self.error: Exception | None = None
        self.notify: Callable[[], object] | None = None

    def finish(self) -> None:
        """Wake the caller, once."""
        notify, self.notify = self.notify, None
        if notify:
            notify()

    def result(self) -> T:
        if self.error:
            raise self.error
        return self.value


class Worker:
    """Hands whatever has queued up to `perform`, which sets each job's `value` or `error`.

    The thread starts with the first job, and calls `close` when it is stopped.
    """

    def __init__(
        self,
        perform: Callable[[list[Job[Any]]], None],
        close: Callable[[], None],
        batch: int,
        timeout: float,
    ) -> None:
        self._perform = perform
        self._close = close
        self._batch = batch
        self._timeout = timeout
        self._last_timed_out = -math.inf
        self._jobs: SimpleQueue[Job[Any] | None] = SimpleQueue()
        self._lock = threading.Lock()
        self._thread: threading.Thread | None = None

    async def run(self, job: Job[T], schedule: Schedule | None = None) -> T:
        """Cancelling this stops the wait, not the job."""
        done, soon = anyio.Event(), schedule or scheduler()
        job.notify = lambda: soon(done.set)
        self._submit(job)
        await done.wait()
        return job.result()

    def run_blocking(self, job: Job[T]) -> T:
        done = threading.Event()
        job.notify = done.set
        self._submit(job)
        done.wait()
        return job.result()

    def stop(self) -> threading.Thread | None:
        """End the thread after the work so far. This takes no lock, so a finalizer may call it."""
        thread = self._thread
        if thread:
            self._jobs.put(None)
        return thread

    def _submit(self, job: Job[Any]) -> None:
        with self._lock:
            if not self._thread:
                thread = threading.Thread(target=self._serve, name="batonpass store", daemon=True)
                thread.start()
                self._thread = thread
                _running.add(self)
            self._jobs.put(job)

    def _serve(self) -> None:
        stopping = False
        while True:
            stopping |= self._serve_batch()
            if stopping and self._jobs.empty():
                self._close()
                with self._lock:
                    if self._jobs.empty():
                        self._thread = None
                        _running.discard(self)
                        return

    def _serve_batch(self) -> bool:
        """Returns whether a stop was asked for."""
        taken = [self._jobs.get()]
        while len(taken) < self._batch and not self._jobs.empty():
            taken.append(self._jobs.get())
        jobs = [job for job in taken if job]
        now = time.monotonic()
        for job in jobs:
            # Time in a queue that moves is free. Time behind a job that timed out counts, or each
            # caller would wait for the timeouts of all those ahead of it.
            start = job.queued if job.queued < self._last_timed_out else now
            job.deadline = start + self._timeout
        try:
            self._perform(jobs)
        except Exception as error:  # A fault of ours must not leave the callers waiting.
            for job in jobs:
                job.error = error
        now = time.monotonic()
        for job in jobs:
            if job.error and job.deadline <= now:
                self._last_timed_out = now
            job.finish()
        return len(jobs) < len(taken)


_running: set[Worker] = set()


@atexit.register
def _stop_all() -> None:
    """Close what was never closed, so that a SQLite file is whole without its WAL."""
    deadline = time.monotonic() + EXIT_SECONDS
    for thread in [worker.stop() for worker in list(_running)]:
        if thread:
            thread.join(max(deadline - time.monotonic(), 0))


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_running.clear)
