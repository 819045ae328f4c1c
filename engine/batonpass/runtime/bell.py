"""Wakes the tasks that wait for news. One runner may serve the event loops of several threads."""

import threading
from collections.abc import Callable

from batonpass.stores.scheduling import Scheduler, scheduler


class Bell:
    """`home` is the scheduler of this thread, if its loop will outlast every wait."""

    def __init__(self, home: Scheduler | None = None) -> None:
        self.rings = 0
        self._home, self._home_thread = home, threading.get_ident()
        self._waiters: dict[Callable[[], object], tuple[int, Scheduler]] = {}

    async def wait(self, heard: int) -> None:
        """Wait until `rings` is past `heard`: its value before you last looked for news."""
        if self.rings != heard:
            return
        thread = threading.get_ident()
        schedule = self._home if self._home and thread == self._home_thread else scheduler()
        wake, woken = schedule.signal()
        self._waiters[wake] = thread, schedule
        try:
            if self.rings != heard:  # Another thread has just rung.
                wake()
            await woken
        finally:
            self._waiters.pop(wake, None)

    def ring(self) -> None:
        self.rings += 1
        for wake in list(self._waiters):
            if waiter := self._waiters.pop(wake, None):
                thread, schedule = waiter
                if thread == threading.get_ident():
                    wake()
                else:
                    schedule(wake)
