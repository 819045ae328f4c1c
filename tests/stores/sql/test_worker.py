import time
from queue import SimpleQueue

import anyio
import pytest

from batonpass.stores.sql import worker
from batonpass.stores.sql.jobs import Job, TryAgain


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
