"""Lines up the writers of one process, across tasks, event loops and threads."""

import threading
from collections import deque
from collections.abc import Callable

import anyio

from batonpass.core.errors import ConversationBusy
from batonpass.stores.scheduling import scheduler


def still_busy(conversation: str, wait: float) -> ConversationBusy:
    return ConversationBusy(
        f"Conversation {conversation!r} is still busy with another turn after {wait:g} s. "
        "Try again, or cancel that turn."
    )


class Ticket:
    """A place in a conversation's line. Entering waits for the front; leaving gives it up."""

    def __init__(
        self, queue: "WriterQueue", conversation: str, wait: float, on_cancel: Callable[[], None]
    ) -> None:
        self._queue = queue
        self._conversation = conversation
        self._wait = wait
        self._on_cancel = on_cancel
        self._thread = threading.get_ident()
        self._schedule = scheduler()

    async def __aenter__(self) -> None:
        with self._queue.lock:
            line = self._queue.lines.setdefault(self._conversation, deque())
            line.append(self)
            if line[0] is self:
                return
            self._at_front = anyio.Event()
        try:
            with anyio.move_on_after(self._wait):
                await self._at_front.wait()
            if line[0] is not self:
                raise still_busy(self._conversation, self._wait)
        except BaseException:
            await self.__aexit__()
            raise

    async def __aexit__(self, *_: object) -> None:
        with self._queue.lock:
            line = self._queue.lines[self._conversation]
            held = line[0] is self
            line.remove(self)
            if not line:
                del self._queue.lines[self._conversation]
            elif held:
                line[0]._in_own_loop(line[0]._at_front.set)

    def cancel(self) -> None:
        self._in_own_loop(self._on_cancel)

    def _in_own_loop(self, callback: Callable[[], None]) -> None:
        if self._thread == threading.get_ident():
            callback()
        else:
            self._schedule(callback)


class WriterQueue:
    """First come, first served, for each conversation."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.lines: dict[str, deque[Ticket]] = {}

    def ticket(self, conversation: str, wait: float, on_cancel: Callable[[], None]) -> Ticket:
        return Ticket(self, conversation, wait, on_cancel)

    def cancel(self, conversation: str) -> bool:
        """Cancel whoever is at the front. Returns whether there was anyone."""
        with self.lock:
            line = self.lines.get(conversation)
            holder = line[0] if line else None
        if holder:
            holder.cancel()
        return holder is not None
