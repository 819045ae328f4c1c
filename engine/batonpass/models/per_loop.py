"""Keeps one client open for each event loop, to which its connections belong."""

from collections.abc import AsyncGenerator, AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from threading import Event
from typing import Generic, TypeVar

import anyio
from anyio.lowlevel import EventLoopToken, current_token

C = TypeVar("C")


@dataclass(slots=True)
class _Open(Generic[C]):
    client: C
    closer: AsyncGenerator[None, None]
    closed: Event
    calls: int = 0
    closing: bool = False


class PerLoop(Generic[C]):
    """`new` gives a client's context. It is left on `aclose()`, or when the loop ends.

    `new` must not refer to whatever holds this, or the collector would find open sockets.
    """

    def __init__(self, new: Callable[[], AbstractAsyncContextManager[C]]) -> None:
        self._new = new
        self._open: dict[EventLoopToken, _Open[C]] = {}

    @asynccontextmanager
    async def client(self) -> AsyncIterator[C]:
        held = self._open.get(current_token()) or await self._connect()
        held.calls += 1
        try:
            yield held.client
        finally:
            held.calls -= 1
            if held.closing and not held.calls:
                await held.closer.aclose()

    async def aclose(self) -> None:
        """Close this loop's client, once the calls that are using it have ended."""
        if held := self._open.pop(current_token(), None):
            held.closing = True
            if not held.calls:
                await held.closer.aclose()

    async def _connect(self) -> _Open[C]:
        stack, closed = AsyncExitStack(), Event()
        made = _Open(await stack.enter_async_context(self._new()), _closer(stack, closed), closed)
        await anext(made.closer)
        for loop, held in self._open.copy().items():
            if held.closed.is_set():
                self._open.pop(loop, None)
        # If another call got here first, this client serves one call and is closed.
        made.closing = self._open.setdefault(current_token(), made) is not made
        return made


async def _closer(stack: AsyncExitStack, closed: Event) -> AsyncGenerator[None, None]:
    """Closes `stack`. It is a generator, since asyncio and trio close those when a loop ends."""
    try:
        yield
    finally:
        closed.set()
        with anyio.CancelScope(shield=True):
            await stack.aclose()
