import threading
import time
from queue import SimpleQueue

import anyio
import pytest

from batonpass import StoreError
from batonpass.stores.sql import worker
from batonpass.stores.sql.jobs import Job, TryAgain, Unavailable, Unwritable

TIMEOUT = 1


class Flaky:
    """A database on which every job fails once."""

    def perform(self, jobs, patience):
        for job in jobs:
            if not job.error:
                raise TryAgain("It is locked.", time.monotonic())
            job.value = job.work(None)

    def close(self):
        pass


class LosingItsTimeout(SimpleQueue):
    """As Python 3.11's and 3.12's does, if the thread is held up for that long inside `get`."""

    def get(self, block=True, timeout=None):
        return super().get(block)


@pytest.mark.anyio
async def test_a_job_is_tried_again_though_no_other_comes_to_wake_the_thread(monkeypatch):
    monkeypatch.setattr(worker, "SimpleQueue", LosingItsTimeout)
    thread = worker.Worker(Flaky(), timeout=60)
    with anyio.fail_after(10):
        assert await thread.run(Job(lambda db: "done")) == "done"
    thread.stop().join()


class RefusingWrites(Flaky):
    """The last refusal takes longer than the worker's timeout, as on a very busy machine."""

    def __init__(self, failures):
        self.failures = list(failures)
        self.is_all_queued = threading.Event()

    def perform(self, jobs, patience):
        if jobs[0].writes:
            self.is_all_queued.wait(60)
            failure = self.failures.pop(0)("It is locked.", time.monotonic())
            if not self.failures:
                time.sleep(TIMEOUT * 1.1)
            raise failure
        jobs[0].value = "the log"


@pytest.mark.anyio
@pytest.mark.parametrize(
    ("failures", "read"),
    [
        ([TryAgain], "the log"),
        ([Unwritable], "the log"),
        ([Unavailable], "It is locked."),
        ([Unavailable, TryAgain], "the log"),
        ([Unavailable, Unwritable], "the log"),
        ([Unwritable, Unavailable], "It is locked."),
    ],
)
async def test_a_writes_failure_ends_a_read_only_if_the_read_would_meet_it_too(failures, read):
    async def run(job):
        try:
            outcomes[job.writes] = await thread.run(job)
        except StoreError as error:
            outcomes[job.writes] = str(error)

    outcomes, database = {}, RefusingWrites(failures)
    thread = worker.Worker(database, timeout=TIMEOUT)
    async with anyio.create_task_group() as tasks:
        for job in (Job(None, key="c", durable=True), Job(None, key="c")):
            tasks.start_soon(run, job)
            await anyio.wait_all_tasks_blocked()
        database.is_all_queued.set()
    thread.stop().join()
    assert outcomes == {True: "It is locked.", False: read}
