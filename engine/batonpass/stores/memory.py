"""Logs that live as long as the process."""

from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager

from batonpass.core.errors import ConversationBusy
from batonpass.core.events import Event
from batonpass.stores.protocol import WAIT_SECONDS, ConversationInfo, Lease
from batonpass.stores.queue import WriterQueue


class _MemoryLease:
    def __init__(self, logs: dict[str, list[Event]], conversation: str) -> None:
        self._logs = logs
        self._conversation = conversation
        self.held = True
        log = logs.get(conversation)
        self.head = (log[-1].seq, log[-1].at) if log else (0, 0.0)

    async def append(self, events: Sequence[Event]) -> None:
        if not events:
            return
        if not self.held or events[0].seq != len(self._logs.get(self._conversation, ())) + 1:
            raise ConversationBusy(f"Another writer has conversation {self._conversation!r}.")
        self._logs.setdefault(self._conversation, []).extend(events)


class MemoryStore:
    """Keeps every conversation in memory until it is deleted. Runners may share one."""

    def __init__(self) -> None:
        self._logs: dict[str, list[Event]] = {}
        self._queue = WriterQueue()

    @asynccontextmanager
    async def hold(
        self, conversation: str, *, wait: float, on_cancel: Callable[[], None]
    ) -> AsyncIterator[Lease]:
        async with self._queue.ticket(conversation, wait, on_cancel):
            lease = _MemoryLease(self._logs, conversation)
            try:
                yield lease
            finally:
                lease.held = False

    async def read(self, conversation: str, after: int = 0) -> Sequence[Event]:
        return self._logs.get(conversation, [])[after:]

    async def cancel(self, conversation: str) -> bool:
        return self._queue.cancel(conversation)

    async def conversations(self, limit: int | None = None) -> Sequence[ConversationInfo]:
        rows = [ConversationInfo(id, len(log), log[-1].at) for id, log in list(self._logs.items())]
        return sorted(rows, key=lambda row: row.updated, reverse=True)[:limit]

    async def delete(self, conversation: str) -> bool:
        async with self._queue.ticket(conversation, WAIT_SECONDS, lambda: None):
            return self._logs.pop(conversation, None) is not None

    async def aclose(self) -> None:
        pass
