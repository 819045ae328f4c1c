"""The Store protocol on a SQL database. SQLite and PostgreSQL differ only in how jobs are run."""

import os
import weakref
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager, suppress

import anyio

from batonpass.core.errors import StoreError
from batonpass.core.log.events import Event
from batonpass.stores.catalog import Catalog
from batonpass.stores.format import check_id, encode
from batonpass.stores.history_index import HistoryIndex
from batonpass.stores.protocol import WAIT_SECONDS, ConversationInfo
from batonpass.stores.queue import WriterQueue, still_busy
from batonpass.stores.scheduling import scheduler
from batonpass.stores.sql import tables
from batonpass.stores.sql.catalog import SQLCatalog
from batonpass.stores.sql.history_index import IndexInTable
from batonpass.stores.sql.lease_renewer import LeaseRenewer
from batonpass.stores.sql.worker import Job, Worker
from batonpass.stores.summary import STILL_RUNNING, summarise, words_of

LEASE_SECONDS = 10.0
RELEASE_SECONDS = 5
# Once the store has failed, its caller has waited long enough. The release goes on without it.
RELEASE_SECONDS_AFTER_FAILURE = 0.1
MAX_SECONDS = 86_400
FIRST_POLL, LONGEST_POLL = 0.002, 0.05


class SQLLease:
    def __init__(self, worker: Worker, conversation: str, on_cancel: Callable[[], None]) -> None:
        self.ticket = os.urandom(12).hex()
        self.head = (0, 0.0)
        self._worker = worker
        self._id = conversation
        self._on_cancel = on_cancel
        self._schedule = scheduler()
        self._in_line = True
        self._listed_as_running = False

    async def take(self, seconds: float, deadline: float) -> bool:
        """Wait for the front of the line. Returns whether that came before `deadline`."""
        id, ticket, pause = self._id, self.ticket, FIRST_POLL
        while True:
            job = Job(lambda db: tables.join(db, id, ticket, seconds), lock=id)
            if head := await self._worker.run(job, self._schedule):
                self.head = head
                return True
            # Only reading while others are ahead leaves the write lock to them.
            while ticket in (await self._worker.run(Job(lambda db: tables.line(db, id))))[1:]:
                if anyio.current_time() >= deadline:
                    return False
                await anyio.sleep(pause)
                pause = min(pause * 1.5, LONGEST_POLL)

    async def append(self, events: Sequence[Event]) -> None:
        if not events:
            return
        id, ticket, last = self._id, self.ticket, events[-1]
        summary = summarise(events)
        batch = tables.Batch(
            first_seq=events[0].seq,
            lines=[encode(event) for event in events],
            words=[words_of(event) for event in events],
            last_at=last.at,
            summary=summary,
            changes_listing=not (self._listed_as_running and summary == STILL_RUNNING),
            ends_lease=last.type == "turn_ended",
        )
        job = Job(
            lambda db: tables.append(db, id, ticket, batch),
            lock=id,
            durable=any(event.type in ("tool_started", "turn_ended") for event in events),
        )
        await self._worker.run(job, self._schedule)
        self._listed_as_running = summary.status == "running"
        if batch.ends_lease:
            self._in_line = False

    async def release(self, seconds: float) -> None:
        if not self._in_line:
            return
        self._in_line = False
        job = Job(lambda db: tables.leave(db, self._id, self.ticket), lock=self._id)
        # A ticket that cannot be removed expires, and the turn's own error matters more.
        with anyio.move_on_after(seconds, shield=True), suppress(StoreError):
            await self._worker.run(job, self._schedule)

    def cancel(self) -> None:
        """Call `on_cancel` in the holder's event loop, from any thread."""
        self._schedule(lambda: self._on_cancel() if self._in_line else None)


class SQLStore:
    """All the work on one conversation goes to one worker, so it is done in the order asked."""

    def __init__(self, lease_seconds: float, timeout: float) -> None:
        for name, seconds in (("lease_seconds", lease_seconds), ("timeout", timeout)):
            if not 0 < seconds <= MAX_SECONDS:
                raise StoreError(f"{name} must be above 0 and at most {MAX_SECONDS}: {seconds!r}.")
        self._timeout = timeout
        self._lease_seconds = lease_seconds
        self._start()
        _stores.add(self)

    def _new_workers(self) -> list[Worker]:
        """Two workers or more. They must not refer to the store, or it could never be collected."""
        raise NotImplementedError

    def _start(self) -> None:
        self._workers = self._new_workers()
        # Long reads have a worker to themselves, and so do renewals where there are enough.
        # Otherwise one conversation's slow work could cost the others their leases.
        *others, self._long_reader = self._workers
        self._renewer = LeaseRenewer(others[0], self._lease_seconds)
        self._writers = others[1:] or others
        self._queue = WriterQueue()
        for worker in self._workers:
            weakref.finalize(self, worker.stop)

    def _worker(self, conversation: str) -> Worker:
        check_id(conversation)
        return self._writers[hash(conversation) % len(self._writers)]

    @property
    def history_index(self) -> HistoryIndex:
        """Where the server looks up chat histories."""
        return IndexInTable(self._worker)

    @property
    def catalog(self) -> Catalog:
        """Where the runner looks up conversations."""
        return SQLCatalog(self._worker, self._long_reader)

    @asynccontextmanager
    async def hold(
        self, conversation: str, *, wait: float, on_cancel: Callable[[], None]
    ) -> AsyncIterator[SQLLease]:
        """Become the conversation's only writer, among all processes. See `Store.hold`."""
        lease = SQLLease(self._worker(conversation), conversation, on_cancel)
        deadline = anyio.current_time() + wait
        async with self._queue.ticket(conversation, wait, on_cancel):
            self._renewer.keep(lease.ticket, lease.cancel)
            release_seconds: float = RELEASE_SECONDS
            try:
                if not await lease.take(self._lease_seconds, deadline):
                    raise still_busy(conversation, wait)
                yield lease
            except StoreError:
                release_seconds = RELEASE_SECONDS_AFTER_FAILURE
                raise
            finally:
                self._renewer.drop(lease.ticket)
                await lease.release(release_seconds)

    async def read(self, conversation: str, after: int = 0) -> Sequence[Event]:
        """The events whose `seq` is above `after`, in order."""
        worker = self._worker(conversation)
        # Even a long read starts here, so that it comes after the writes that were asked for.
        events = await worker.run(Job(lambda db: tables.read_if_short(db, conversation, after)))
        if events is not None:
            return events
        return await self._long_reader.run(Job(lambda db: tables.read(db, conversation, after)))

    async def cancel(self, conversation: str) -> bool:
        """Tell the holder, in whichever process, to cancel. Returns whether there was one."""
        worker = self._worker(conversation)
        # The note comes first. A sweeper then either finds it, or is already in the line.
        note = Job(lambda db: tables.note_cancel(db, conversation), writes=True, durable=True)
        await worker.run(note)
        # Two steps, so that repeating the second can never cancel the next turn.
        if line := await worker.run(Job(lambda db: tables.line(db, conversation))):
            await worker.run(Job(lambda db: tables.cancel(db, conversation, line[0]), writes=True))
            self._renewer.cancel(line[0])
        return bool(line)

    async def conversations(self, limit: int | None = None) -> Sequence[ConversationInfo]:
        """The conversations that have events, the most recently updated first."""
        return await self._long_reader.run(Job(lambda db: tables.conversations(db, limit)))

    async def delete(self, conversation: str) -> bool:
        """Remove a conversation, after any running turn. Returns whether it existed."""
        id = conversation
        async with self.hold(id, wait=WAIT_SECONDS, on_cancel=lambda: None) as lease:
            job = Job(lambda db: tables.delete(db, id, lease.ticket), lock=id, durable=True)
            await self._worker(id).run(job)
            return lease.head[0] > 0

    async def aclose(self) -> None:
        """Close the connections and end the threads. Using the store again reopens them."""
        deadline = anyio.current_time() + min(self._timeout, RELEASE_SECONDS)
        for thread in [worker.stop() for worker in self._workers]:
            if thread:
                await anyio.to_thread.run_sync(thread.join, deadline - anyio.current_time())


_stores: weakref.WeakSet[SQLStore] = weakref.WeakSet()


def _restart_all() -> None:
    """A forked child has none of its parent's threads, and must not use its connections."""
    for store in _stores:
        store._start()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_restart_all)
