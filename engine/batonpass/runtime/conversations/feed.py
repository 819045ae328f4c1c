"""A turn that runs in a task of its own, and its events for any number of readers."""

from __future__ import annotations

from collections import deque
from collections.abc import Awaitable, Callable
from typing import TypeAlias

import anyio

from batonpass.core.errors import CommandRefused
from batonpass.core.log.events import Event
from batonpass.runtime.background import Background
from batonpass.runtime.bell import Bell
from batonpass.runtime.caller import Caller
from batonpass.runtime.conversations.order import Order
from batonpass.runtime.effects.turn_context import logger
from batonpass.runtime.result import Result
from batonpass.stores.scheduling import scheduler

Outcome: TypeAlias = tuple[Result, BaseException | None]
"""A turn's result, and the exception behind it if it failed."""

# How many progress events of one call are kept for a reader who is behind.
MAX_PROGRESS = 100


class Feed:
    def __init__(
        self,
        order: Order,
        caller: Caller,
        run: Callable[[], Awaitable[Outcome | None]],
        unattended: dict[Feed, None],
    ) -> None:
        self.order, self.caller = order, caller
        self.events: list[Event | None] = []
        """None stands for dropped progress, or for what the only reader has had."""
        self.outcome: Outcome | None = None
        self._run, self._unattended = run, unattended
        self._progress: dict[str, deque[int]] = {}  # by call, the indexes of its latest reports
        self._everything, self._schedule = anyio.CancelScope(), scheduler()
        self.news, self._end = Bell(self._schedule), Bell()
        caller.reader = self._put
        # The turn is in no task group of a reader's, so that it can outlive them.
        self.task = Background(self._produce, on_end=self._ended)

    def leave_unattended(self) -> None:
        """Nobody is sure to wait for it now, so `aclose` will."""
        self._unattended[self] = None

    def interrupt(self) -> None:
        """Cancel the turn if it runs here, which then has a result. Otherwise stop waiting."""
        scope = self.caller.stop if self.caller.runs_here and self.events else self._everything
        if self._schedule == scheduler():
            scope.cancel()
        else:
            self._schedule(scope.cancel)

    async def has_begun(self) -> bool:
        """Wait for the first event. False if the turn has ended without one."""
        await self.news.wait(0)
        return bool(self.events)

    async def wait_for_end(self) -> None:
        await self._end.wait(0)

    async def wait_for_outcome(self) -> Outcome:
        await self.wait_for_end()
        if self.outcome is None:
            raise self.task.error or CommandRefused("The turn was given up.", "cancelled")
        return self.outcome

    async def _produce(self) -> None:
        with self._everything:
            self.outcome = await self._run()

    def _put(self, event: Event) -> None:
        if event.type == "tool_progress":
            latest = self._progress.setdefault(event.call, deque())
            latest.append(len(self.events))
            if len(latest) > MAX_PROGRESS:
                self.events[latest.popleft()] = None
        self.events.append(event)
        self.news.ring()

    def _ended(self) -> None:
        if self in self._unattended and self.events and self.task.error:
            logger.error("A turn broke off: %s", self.task.error)
        self._unattended.pop(self, None)
        self.caller.reader = None  # In a cycle, every piece of text would wait for the collector.
        self.news.ring()
        self._end.ring()


class Reader:
    """One reader's way through a feed. At its end it raises what broke the turn off, if any.

    One that `is_alone` takes each event out of the feed, which spares the garbage collector from
    going through every piece of every answer that is being written.
    """

    def __init__(self, feed: Feed, is_alone: bool = False) -> None:
        self._feed = feed
        self._is_alone = is_alone
        self._index = 0
        self.has_raised = False

    def __aiter__(self) -> Reader:
        return self

    async def __anext__(self) -> Event:
        feed = self._feed
        while True:
            heard, ended, index = feed.news.rings, feed.task.ended, self._index
            if index < len(feed.events):
                self._index += 1
                if event := feed.events[index]:
                    if self._is_alone:
                        feed.events[index] = None
                    return event
            elif ended:
                break
            else:
                await feed.news.wait(heard)
        if feed.task.error and not self.has_raised:
            self.has_raised = True
            raise feed.task.error
        raise StopAsyncIteration


class JoiningReader(Reader):
    """Gives the pieces of a text that are already waiting as one. It waits for none."""

    async def __anext__(self) -> Event:
        first = await super().__anext__()
        if first.type != "text_delta":
            return first
        events, text = self._feed.events, first.text
        while self._index < len(events):
            piece = events[self._index]
            if not (piece and piece.type == "text_delta" and piece.frame == first.frame):
                break
            if piece.offset != first.offset + len(text):  # The model call began again.
                break
            text += piece.text
            self._index += 1
        return first if text == first.text else first.model_copy(update={"text": text})
