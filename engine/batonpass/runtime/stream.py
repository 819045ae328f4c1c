"""A turn as an async iterator of its events, which ends when its reader leaves."""

from __future__ import annotations

from collections.abc import AsyncIterator, Callable
from typing import Any

from batonpass.core.errors import BatonpassError
from batonpass.core.log.events import Event
from batonpass.runtime.conversations.feed import Feed, Reader
from batonpass.runtime.result import Result

USAGE = (
    "A stream must be entered before it is read:\n"
    "    async with runner.stream(...) as events:\n"
    "        async for event in events: ..."
)


class Stream:
    """One turn's events, live.

    Leaving the `async with` block early cancels the turn, unless `finish` is set. Tools that have
    started still finish, and then the block does not wait for them.
    """

    def __init__(self, conversation: str, begin: Callable[[], Feed], finish: bool = False) -> None:
        self.conversation = conversation
        self._begin = begin
        self._finish = finish
        self._feed: Feed | None = None
        self._reader: Reader | None = None

    @property
    def result(self) -> Result:
        """The turn's result, once it has ended."""
        if not (self._feed and self._feed.outcome):
            raise BatonpassError("The turn has no result yet. Read the events to their end first.")
        return self._feed.outcome[0]

    async def __aenter__(self) -> Stream:
        if self._feed:
            raise BatonpassError("A stream is one turn. Call runner.stream(...) for another.")
        self._feed = self._begin()
        self._reader = Reader(self._feed, is_alone=True)
        return self

    async def __aexit__(self, *details: Any) -> bool | None:
        feed = self._feed
        assert feed and self._reader
        if not (self._finish or feed.task.ended):
            if feed.caller.tools_run:
                feed.caller.has_left = True
                feed.leave_unattended()
                return None
            feed.interrupt()
        await feed.task.wait()
        error, reader_raised = feed.task.error, details[0] is not None
        if error and not (
            self._reader.has_raised or (reader_raised and isinstance(error, Exception))
        ):
            raise error
        return None

    def __aiter__(self) -> AsyncIterator[Event]:
        if not self._reader:
            raise StreamNotEntered(USAGE)
        return self._reader

    async def __anext__(self) -> Event:
        return await anext(aiter(self))


def cancel_turn(stream: Stream) -> None:
    """Interrupt the turn, its tools too. The stream's block then waits for it to close."""
    assert stream._feed
    stream._finish = True
    stream._feed.interrupt()


class StreamNotEntered(BatonpassError, TypeError):
    """A bare `async for` over a stream."""
