"""Plays turns so that they outlast their requests, and tells followers what happens."""

from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import TypeVar

import anyio
from anyio.streams.memory import MemoryObjectSendStream
from starlette.exceptions import HTTPException

from batonpass.core.errors import StoreError
from batonpass.core.log.commands import Command
from batonpass.core.log.events import Event, LiveEvent
from batonpass.core.machine.streaming import plain_speakers
from batonpass.runtime.following import Tail
from batonpass.runtime.recovery import Sweeper
from batonpass.runtime.result import Result
from batonpass.runtime.runner import Runner, config_of, player_of
from batonpass.runtime.stream import Stream, cancel_turn
from batonpass.runtime.turn import CLOSING_SECONDS
from batonpass.runtime.turn_context import logger
from batonpass.server.errors import broken_off
from batonpass.stores.catalog import ConversationRow

T = TypeVar("T")

POLL_SECONDS = 0.5
BACKLOG = 2000
MAX_TURNS = 1000
SWEEP_SECONDS = 2
STOPPING = "The server is stopping. Try again."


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
    def __init__(self, runner: Runner, max_turns: int = MAX_TURNS, eager: bool = False) -> None:
        team = config_of(runner).team
        self.runner = runner
        self.eager = eager
        self.speakers = frozenset(team.agents) if eager else plain_speakers(team)
        """The agents whose `to_user` text a chat client may get as it is written."""
        self._max_turns = max_turns
        self._followers: dict[str, set[MemoryObjectSendStream[Event]]] = {}
        self._playing: set[Callable[[], None]] = set()  # for each turn, what cancels it
        self._stopping = False

    def require_room(self) -> None:
        """Raise, unless one more turn may begin now."""
        if self._stopping:
            raise HTTPException(503, STOPPING)
        if len(self._playing) >= self._max_turns:
            message = f"The server is playing its limit of {self._max_turns:,} turns. Try again."
            raise HTTPException(429, message, {"retry-after": "1"})

    async def play(
        self,
        command: Command,
        conversation: str,
        message_id: str | None = None,
        watch: Callable[[Event], Awaitable[None]] | None = None,
        user: str | None = None,
        head: int | None = None,
    ) -> Result:
        """Play a turn to its end, whatever becomes of the caller or of `watch`.

        With `head`, it raises `Overtaken` unless the log still ends at that `seq`.
        """
        self.require_room()
        play = partial(player_of(self.runner).play, command, conversation, None, message_id)
        stream = Stream(conversation, partial(play, user=user, head=head), finish=True)
        cancel, begun = partial(cancel_turn, stream), False
        self._playing.add(cancel)
        try:
            async with stream as events:
                async for event in events:
                    begun = True
                    self._publish(conversation, event)
                    if watch:
                        await watch(event)
            return stream.result
        except Exception as error:
            if begun:
                raise broken_off(error) from error
            if self._stopping:
                raise HTTPException(503, STOPPING) from error
            raise
        finally:
            self._playing.remove(cancel)

    async def follow(
        self, conversation: str, after: int, user: str | None = None
    ) -> AsyncGenerator[Event | None]:
        """Each stored event past `after` once and in order, with live ones. None marks a lull.

        It ends when the conversation is deleted, or the server stops.
        """
        tail = Tail(self.runner.store, conversation, after, user)
        send, receive = anyio.create_memory_object_stream[Event](BACKLOG)
        followers = self._followers.setdefault(conversation, set())
        followers.add(send)
        try:
            live: Event | None = None
            while not (self._stopping and not self._playing):
                if live is None or not _is_accounted_for(live, tail):
                    if (events := await tail.read()) is None:
                        return
                    for event in events:
                        yield event
                if live is None:
                    yield None
                elif tail.is_at(_follows(live)):
                    if not isinstance(live, LiveEvent):
                        tail.add(live)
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

    async def sweep(self) -> None:
        """Sweep until the server stops. A long turn does not hold up the next look."""
        sweeper = Sweeper(player_of(self.runner))

        async def recover(row: ConversationRow, scope: anyio.CancelScope) -> None:
            try:
                await sweeper.recover(row, scope)
            finally:
                self._playing.remove(scope.cancel)

        async with anyio.create_task_group() as tasks:
            while not self._stopping:
                try:
                    for row in await sweeper.due():
                        if not self._stopping and len(self._playing) < self._max_turns:
                            scope = anyio.CancelScope()
                            self._playing.add(scope.cancel)
                            tasks.start_soon(recover, row, scope)
                except StoreError as error:
                    logger.error("The sweep failed, and will be tried again: %s", error)
                await anyio.sleep(SWEEP_SECONDS)

    async def stop(self, may_wait: Callable[[], bool]) -> None:
        """Refuse new turns, and let the others run while `may_wait()`. Then cancel them."""
        self._stopping = True
        while self._playing and may_wait():
            await anyio.sleep(0.02)
        for cancel in list(self._playing):
            cancel()
        with anyio.move_on_after(CLOSING_SECONDS):
            while self._playing:
                await anyio.sleep(0.02)

    def _publish(self, conversation: str, event: Event) -> None:
        for follower in self._followers.get(conversation, ()):
            # One that has fallen behind finds the gap, and fills it from the store.
            with suppress(anyio.WouldBlock):
                follower.send_nowait(event)


def _is_accounted_for(event: Event, tail: Tail) -> bool:
    """Whether `event` is the next, or one that was read from the store before it was published."""
    last = tail.last
    if last is None:
        return _follows(event) == 0
    return _follows(event) == last.seq or (_follows(event) < last.seq and event.at <= last.at)


def _follows(event: Event) -> int:
    """The `seq` of the stored event that comes before this one."""
    return event.seq if isinstance(event, LiveEvent) else event.seq - 1
