"""Keeps a retried activity from bringing a deleted conversation back.

A retry runs nothing twice because it finds its `message_id` in the log. Once the log is deleted,
only the store can still tell that message from a new one.
"""

import copy
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import Any

from batonpass.core.errors import CommandRefused
from batonpass.runtime.runner import Runner
from batonpass.stores.protocol import Lease


def refusing_deleted(runner: Runner, message_id: str) -> Runner:
    """`runner`, but it refuses the turn if `message_id` was deleted with its conversation."""
    if not hasattr(runner.store, "was_deleted"):
        return runner
    guarded = copy.copy(runner)
    guarded.store = _GuardedStore(runner.store, message_id)
    return guarded


class _GuardedStore:
    def __init__(self, store: Any, message_id: str) -> None:
        self._store = store
        self._message_id = message_id

    def __getattr__(self, name: str) -> Any:
        return getattr(self._store, name)

    @asynccontextmanager
    async def hold(
        self, conversation: str, *, wait: float, on_cancel: Callable[[], None]
    ) -> AsyncIterator[Lease]:
        """The check is made under the lease, since a `delete` may be ahead in the line."""
        async with self._store.hold(conversation, wait=wait, on_cancel=on_cancel) as lease:
            if await self._is_gone(conversation):
                raise CommandRefused(
                    f"Conversation {conversation!r} was deleted after message "
                    f"{self._message_id!r} had begun its turn, so that is not run again. "
                    "To start afresh, send it with another message_id."
                )
            yield lease

    async def _is_gone(self, conversation: str) -> bool:
        if not await self._store.was_deleted(conversation, self._message_id):
            return False
        # An import may have restored it since.
        log = await self._store.read(conversation)
        return all(event.message_id != self._message_id for event in log)
