"""Keeps one client open for each event loop, to which its connections belong."""

from collections.abc import AsyncGenerator, AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, field
from typing import Generic, TypeVar

import anyio
from anyio.lowlevel import EventLoopToken, current_token

C = TypeVar("C")


@dataclass(slots=True)
class _Open(Generic[C]):
    client: C
    closer: AsyncGenerator[None, None] = field(init=False)
    calls: int = 0
    closing: bool = False


class PerLoop(Generic[C]):
    """`new` gives a client's context. It is left on `aclose()`, or when the loop ends."""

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
        loop, stack = current_token(), AsyncExitStack()
        made = _Open(await stack.enter_async_context(self._new()))

        # Both asyncio and trio finish open generators as a loop ends: the last chance to close.
        async def closer() -> AsyncGenerator[None, None]:
            try:
                yield
            finally:
                if self._open.get(loop) is made:
                    del self._open[loop]
                with anyio.CancelScope(shield=True):
                    await stack.aclose()

        made.closer = closer()
        await anext(made.closer)
        # If another call got here first, this client serves one call and is closed.
        made.closing = self._open.setdefault(loop, made) is not made
        return made
