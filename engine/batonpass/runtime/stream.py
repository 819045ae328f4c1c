"""A turn as an async iterator of its events."""

from __future__ import annotations

import math
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from typing import Any

import anyio

from batonpass.core.errors import BatonpassError
from batonpass.core.log.events import Event
from batonpass.runtime.result import Result
from batonpass.runtime.turn import sole

Play = Callable[[Callable[[Event], None], anyio.CancelScope], Awaitable[tuple[Result, object]]]

USAGE = (
    "A stream must be entered before it is read:\n"
    "    async with runner.stream(...) as events:\n"
    "        async for event in events: ..."
)


class Stream:
    """One turn's events, live. Leaving the `async with` block early cancels the turn."""

    def __init__(self, conversation: str, play: Play) -> None:
        self.conversation = conversation
        self._play = play
        self._block: AbstractAsyncContextManager[None] | None = None
        self._result: Result | None = None
        self._error: Exception | None = None

    @property
    def result(self) -> Result:
        """The turn's result, once the events have run out or the block has ended."""
        if self._result is None:
            raise BatonpassError("The turn has no result yet. Read the events to their end first.")
        return self._result

    async def __aenter__(self) -> Stream:
        if self._block:
            raise BatonpassError("A stream is one turn. Call runner.stream(...) for another.")
        self._block = self._running()
        await self._block.__aenter__()
        return self

    async def __aexit__(self, *details: Any) -> bool | None:
        assert self._block
        return await self._block.__aexit__(*details)

    def __aiter__(self) -> Stream:
        if not self._block:
            raise StreamNotEntered(USAGE)
        return self

    async def __anext__(self) -> Event:
        try:
            return self._receive.receive_nowait()
        except (anyio.WouldBlock, anyio.EndOfStream):
            async for event in self._receive:
                return event
        error, self._error = self._error, None
        raise error or StopAsyncIteration

    @asynccontextmanager
    async def _running(self) -> AsyncIterator[None]:
        send, self._receive = anyio.create_memory_object_stream[Event](math.inf)

        turn, begun = anyio.CancelScope(), False

        def publish(event: Event) -> None:
            nonlocal begun
            begun = True
            send.send_nowait(event)

        async def produce() -> None:
            with send:
                try:
                    self._result, _ = await self._play(publish, turn)
                except Exception as error:
                    self._error = error

        try:
            with self._receive, send:
                async with anyio.create_task_group() as tasks:
                    tasks.start_soon(produce)
                    yield
                    # A turn that has begun is left to close itself, and so has a result.
                    (turn if begun else tasks.cancel_scope).cancel()
        except BaseExceptionGroup as group:
            error = sole(group)
            raise error from error.__cause__
        if self._error:
            raise self._error


class StreamNotEntered(BatonpassError, TypeError):
    """A bare `async for` over a stream."""
