"""Plays turns so that they outlast their requests, and tells followers what happens."""

from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import suppress
from typing import TypeVar

import anyio
from anyio.streams.memory import MemoryObjectSendStream
from starlette.exceptions import HTTPException

from batonpass.core.log.commands import Command
from batonpass.core.log.events import Event, LiveEvent
from batonpass.runtime.result import Result
from batonpass.runtime.runner import Runner
from batonpass.runtime.turn import CLOSING_SECONDS

T = TypeVar("T")

POLL_SECONDS = 0.5
BACKLOG = 2000


async def detached(work: Callable[[], Awaitable[T]]) -> T:
    """Run `work` to its end, even if the caller is cancelled.

    A mounted app has no lifespan to keep a task group in, so the request's own task waits for
    it. It is a child task because a shield alone does not hold against `asyncio.Task.cancel`.
    """
    results: list[T] = []
    errors: list[Exception] = []

    async def shielded() -> None:
        with anyio.CancelScope(shield=True):
            try:
                results.append(await work())
            except Exception as error:
                errors.append(error)

    async with anyio.create_task_group() as tasks:
        tasks.start_soon(shielded)
    if errors:
        raise errors[0]
    return results[0]


class Turns:
    def __init__(self, runner: Runner) -> None:
        self.runner = runner
        self._followers: dict[str, set[MemoryObjectSendStream[Event]]] = {}
        self._playing: set[anyio.CancelScope] = set()
        self._closing = False

    async def play(
        self,
        command: Command,
        conversation: str,
        message_id: str | None = None,
        watch: Callable[[Event], Awaitable[None]] | None = None,
    ) -> Result:
        stream = self.runner.stream(command, conversation=conversation, message_id=message_id)
        scope = anyio.CancelScope()
        self._playing.add(scope)
        try:
            with scope:
                async with stream as events:
                    async for event in events:
                        self._publish(conversation, event)
                        if watch:
                            await watch(event)
                return stream.result
        finally:
            self._playing.remove(scope)
        raise HTTPException(503, "The server is stopping. Try again.")

    async def follow(self, conversation: str, after: int) -> AsyncGenerator[Event | None]:
        """Each stored event past `after` once and in order, with live text. None marks a lull."""
        send, receive = anyio.create_memory_object_stream[Event](BACKLOG)
        followers = self._followers.setdefault(conversation, set())
        followers.add(send)
        try:
            live: Event | None = None
            while not self._closing:
                if live is None or _follows(live) > after:
                    for event in await self.runner.store.read(conversation, after):
                        after = event.seq
                        yield event
                if live is None:
                    yield None
                elif _follows(live) == after:
                    after = live.seq
                    yield live
                live = None
                with anyio.move_on_after(POLL_SECONDS):
                    live = await receive.receive()
        finally:
            followers.remove(send)
            if not followers:
                del self._followers[conversation]
            send.close()
            receive.close()

    def dismiss_followers(self) -> None:
        """End their streams, which would otherwise hold up a shutdown for ever."""
        self._closing = True

    async def cancel_all(self) -> None:
        """Cancel this process's turns, and wait until their logs say so."""
        for scope in self._playing:
            scope.cancel()
        with anyio.move_on_after(CLOSING_SECONDS):
            while self._playing:
                await anyio.sleep(0.02)

    def _publish(self, conversation: str, event: Event) -> None:
        for follower in self._followers.get(conversation, ()):
            # One that has fallen behind finds the gap, and fills it from the store.
            with suppress(anyio.WouldBlock):
                follower.send_nowait(event)


def _follows(event: Event) -> int:
    """The `seq` of the stored event that comes before this one."""
    return event.seq if isinstance(event, LiveEvent) else event.seq - 1
