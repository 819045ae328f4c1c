"""Keeps a process's tickets alive, and tells their holders of a cancel.

This runs in a thread, so a turn costs no task, and a busy event loop does not lose its leases.
"""

import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

from batonpass.stores.sql import tables
from batonpass.stores.sql.jobs import Job
from batonpass.stores.sql.worker import Worker

LOOK_SECONDS = 0.1
RENEWALS_PER_LEASE = 5


@dataclass(slots=True)
class _Kept:
    on_cancel: Callable[[], object] | None
    renewed: float


class LeaseRenewer:
    def __init__(self, worker: Worker, lease_seconds: float) -> None:
        self._worker = worker
        self._seconds = lease_seconds
        self._period = lease_seconds / RENEWALS_PER_LEASE
        self._kept: dict[str, _Kept] = {}
        self._lock = threading.Lock()
        self._running = False
        self._stopping = False

    def keep(self, ticket: str, on_cancel: Callable[[], object]) -> None:
        with self._lock:
            self._stopping = False
            if not self._running:
                threading.Thread(target=self._watch, name="batonpass leases", daemon=True).start()
                self._running = True
            self._kept[ticket] = _Kept(on_cancel, time.monotonic())

    def drop(self, ticket: str) -> None:
        with self._lock:
            self._kept.pop(ticket, None)

    def cancel(self, ticket: str) -> None:
        """Tell the holder of `ticket`, once, if it is of this process."""
        with self._lock:
            if (kept := self._kept.get(ticket)) and kept.on_cancel:
                kept.on_cancel()
                kept.on_cancel = None

    def stop_worker_when_done(self) -> None:
        """A round that has begun may start the worker again after the store has stopped it."""
        self._stopping = True

    def _watch(self) -> None:
        while True:
            time.sleep(min(LOOK_SECONDS, self._period))
            with self._lock:
                kept = self._kept.copy()
                if not kept:
                    self._running = False
                    if self._stopping:
                        self._worker.stop()
                    return
            # This thread must outlive any failure. A lasting one shows at the next append.
            with suppress(Exception):
                self._renew(kept)
                for ticket in self._worker.run_blocking(Job(tables.cancelled)):
                    self.cancel(ticket)

    def _renew(self, kept: dict[str, _Kept]) -> None:
        now = time.monotonic()
        due = {ticket: one for ticket, one in kept.items() if now - one.renewed >= self._period}
        if due:
            job = Job(lambda db: tables.renew(db, list(due), self._seconds), writes=True)
            self._worker.run_blocking(job)
            for one in due.values():
                one.renewed = now
