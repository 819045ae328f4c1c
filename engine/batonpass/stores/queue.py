"""Lines up the writers of one process, across tasks, event loops and threads."""

import threading
from collections import deque
from collections.abc import Callable

import anyio

from batonpass.core.errors import ConversationBusy

# An event loop cannot be woken portably from another thread, so waiters also look this often.
POLL_SECONDS = 0.05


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
        self._woken: anyio.Event | None = None

    async def __aenter__(self) -> None:
        with self._queue.lock:
            line = self._queue.lines.setdefault(self._conversation, deque())
            line.append(self)
        try:
            if line[0] is not self:
                await self._reach_front(line)
        except BaseException:
            await self.__aexit__()
            raise
        self._loop = anyio.lowlevel.current_token()

    async def __aexit__(self, *_: object) -> None:
        with self._queue.lock:
            line = self._queue.lines[self._conversation]
            line.remove(self)
            if not line:
                del self._queue.lines[self._conversation]
            elif line[0]._woken and line[0]._thread == threading.get_ident():
                line[0]._woken.set()

    async def _reach_front(self, line: "deque[Ticket]") -> None:
        self._woken = anyio.Event()
        deadline = anyio.current_time() + self._wait
        while line[0] is not self:
            if anyio.current_time() >= deadline:
                raise still_busy(self._conversation, self._wait)
            with anyio.move_on_after(POLL_SECONDS):
                await self._woken.wait()

    async def cancel(self) -> None:
        """Call the holder's `on_cancel`, in its own event loop."""
        if self._thread == threading.get_ident() or not hasattr(self, "_loop"):
            self._on_cancel()
            return
        try:
            await anyio.to_thread.run_sync(
                lambda: anyio.from_thread.run_sync(self._on_cancel, token=self._loop)
            )
        except anyio.RunFinishedError:
            return  # The turn and its loop ended first.


class WriterQueue:
    """First come, first served, for each conversation."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.lines: dict[str, deque[Ticket]] = {}

    def ticket(self, conversation: str, wait: float, on_cancel: Callable[[], None]) -> Ticket:
        return Ticket(self, conversation, wait, on_cancel)

    async def cancel(self, conversation: str) -> bool:
        """Cancel whoever is at the front. Returns whether there was anyone."""
        with self.lock:
            line = self.lines.get(conversation)
            holder = line[0] if line else None
        if holder:
            await holder.cancel()
        return holder is not None
