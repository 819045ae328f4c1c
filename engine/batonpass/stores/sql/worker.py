"""A thread that does a database's blocking work, in order, for any number of event loops.

`anyio.to_thread` does not fit: it keeps no order, and a cancelled task's work may never start,
where a lease must be given up whatever happens.
"""

import atexit
import operator
import os
import threading
import time
from collections.abc import Callable, Iterator
from functools import partial
from queue import SimpleQueue
from typing import Any, TypeVar

from batonpass.core.errors import StoreError
from batonpass.stores.scheduling import Schedule, Scheduler, scheduler
from batonpass.stores.sql.jobs import Database, Job, TryAgain, Unavailable, Unwritable

T = TypeVar("T")

EXIT_SECONDS = 3
RETRY_SECONDS = 0.02
POLL_SECONDS = 0.001
MOST_AT_ONCE = 256
MOST_BYTES = 1_000_000


class Worker:
    """The writes that have queued up share a transaction. If that fails, each is tried alone.

    A job that must be tried again holds up only the later jobs with its key. `timeout` counts only
    time without progress. The thread starts with the first job.
    """

    def __init__(self, database: Database, timeout: float) -> None:
        self._database = database
        self._timeout = timeout
        self._held_up: dict[bool, TryAgain] = {}
        """What holds up the writes and the reads, by `Job.writes`. Any progress clears it."""
        self._jobs: SimpleQueue[Job[Any] | None] = SimpleQueue()
        self._last_writes: dict[str | None, Job[Any]] = {}
        self._lock = threading.Lock()
        self._thread: threading.Thread | None = None

    async def run(self, job: Job[T], schedule: Scheduler | None = None) -> T:
        """Cancelling this gives up a read. A write goes on."""
        job.schedule = schedule = schedule or scheduler()
        job.wake, done = schedule.signal()
        self._submit(job)
        try:
            await done
        finally:
            job.is_abandoned = not job.writes
        return job.result()

    def run_blocking(self, job: Job[T]) -> T:
        done = threading.Event()
        job.wake, job.schedule = done.set, operator.call
        self._submit(job)
        done.wait()
        return job.result()

    def is_writing(self, key: str) -> bool:
        return key in self._last_writes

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
            if job.writes:
                self._last_writes[job.key] = job
            self._jobs.put(job)

    def _serve(self) -> None:
        stopping = False
        jobs: list[Job[Any]] = []
        while True:
            stopping |= self._take_into(jobs)
            jobs = self._serve_round(jobs)
            if stopping and not jobs and self._jobs.empty():
                self._database.close()
                with self._lock:
                    if self._jobs.empty():
                        self._thread = None
                        _running.discard(self)
                        return

    def _take_into(self, jobs: list[Job[Any]]) -> bool:
        """Add what has queued up to the jobs left over. Returns whether a stop was asked for."""
        taken: list[Job[Any] | None] = []
        if not jobs:
            taken.append(self._jobs.get())
        elif jobs[0].error:
            # Before Python 3.13, `get(timeout=)` waits for ever if this thread is held up in it.
            retry_at = time.monotonic() + RETRY_SECONDS
            while self._jobs.empty() and time.monotonic() < retry_at:
                time.sleep(POLL_SECONDS)
        while len(taken) < MOST_AT_ONCE and not self._jobs.empty():
            taken.append(self._jobs.get())
        jobs += filter(None, taken)
        return None in taken

    def _serve_round(self, jobs: list[Job[Any]]) -> list[Job[Any]]:
        """Returns the jobs that must wait for a later round, in their order."""
        due = []
        written: set[str | None] = set()
        stored: set[str | None] = set()
        for job in jobs:
            if job.key is None or job.key not in (written if job.writes else stored):
                due.append(job)
            if job.writes:
                written.add(job.key)
            if job.durable:
                stored.add(job.key)
        for batch in _batches([job for job in due if not job.alone]):
            self._attempt(batch)
        for job in due:
            if job.alone and not job.done:
                self._attempt([job])
        return [job for job in jobs if not job.done]

    def _attempt(self, jobs: list[Job[Any]]) -> None:
        for job in jobs:
            if self._patience(job) <= 0:
                job.error = StoreError(str(self._held_up[job.writes]))
                self._finish([job])
            elif job.is_abandoned:
                self._finish([job])
        if not (jobs := [job for job in jobs if not job.done]):
            return
        failure = None
        try:
            self._database.perform(jobs, min(map(self._patience, jobs)))
        except Exception as error:  # Even a fault of ours must not leave the callers waiting.
            failure = error
        if isinstance(failure, TryAgain):
            self._hold_up(jobs, failure)
            return
        self._held_up.clear()
        for job in jobs:
            job.alone, job.error = True, failure
        if not failure or len(jobs) == 1:
            self._finish(jobs)

    def _patience(self, job: Job[Any]) -> float:
        """Time in a queue that moves is free.

        Time behind a failure that this job would meet too counts, or each caller would wait for
        the timeouts of all those ahead of it.
        """
        if not (held_up := self._held_up.get(job.writes)):
            return self._timeout
        return max(job.queued, held_up.since) + self._timeout - time.monotonic()

    def _hold_up(self, jobs: list[Job[Any]], failure: TryAgain) -> None:
        """Leave the jobs for a later round, but end those that have failed for too long."""
        if jobs[0].is_abandoned:
            return
        for job in jobs:
            # A lock may be held only for a moment, so a batch gets a second try before it is split.
            job.alone |= job.error is not None and not isinstance(failure, Unwritable)
            job.error = StoreError(str(failure))
            job.failing_since = min(job.failing_since, max(job.queued, failure.since))
        reads_were_cut_off = isinstance(self._held_up.get(False), Unavailable)
        if reads_were_cut_off and not isinstance(failure, Unavailable):
            del self._held_up[False]  # The database answers again.
        for writes in _kinds_held_up(failure, jobs[0]):
            since = self._held_up.get(writes, failure).since
            # A copy, since the failure's traceback would keep the jobs alive.
            self._held_up[writes] = type(failure)(str(failure), since)
        too_long_ago = time.monotonic() - self._timeout
        self._finish([job for job in jobs if job.failing_since <= too_long_ago])

    def _finish(self, jobs: list[Job[Any]]) -> None:
        """Each event loop is called once, since that costs about as much as the rest of a job."""
        wakes: dict[Schedule, list[Callable[[], object]]] = {}
        with self._lock:
            for job in jobs:
                job.done = True
                if self._last_writes.get(job.key) is job:
                    del self._last_writes[job.key]
                wakes.setdefault(job.schedule, []).append(job.wake)
        for schedule, callbacks in wakes.items():
            schedule(partial(_call_all, callbacks))


def _kinds_held_up(failure: TryAgain, job: Job[Any]) -> list[bool]:
    """The values of `Job.writes` that would meet the failure that `job` met."""
    if isinstance(failure, Unavailable):
        return [True, False]
    return [job.writes or isinstance(failure, Unwritable)]


def _batches(jobs: list[Job[Any]]) -> Iterator[list[Job[Any]]]:
    """Each is within the bounds, unless it is a single job."""
    batch: list[Job[Any]] = []
    size = 0
    for job in jobs:
        if batch and (len(batch) == MOST_AT_ONCE or size + job.size > MOST_BYTES):
            yield batch
            batch, size = [], 0
        batch.append(job)
        size += job.size
    yield batch


def _call_all(callbacks: list[Callable[[], object]]) -> None:
    for callback in callbacks:
        callback()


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
