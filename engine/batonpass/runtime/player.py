"""What surrounds a turn: the lease, the conversations kept in memory, and message ids."""

import os
import threading
from collections.abc import Awaitable, Callable
from itertools import takewhile
from typing import Any

import anyio

from batonpass.core.errors import CommandRefused
from batonpass.core.log.commands import Command, Resume, as_command
from batonpass.core.log.events import Event
from batonpass.core.machine.fold import apply, initial
from batonpass.core.machine.state import State
from batonpass.core.text import is_name
from batonpass.runtime.conversation import Conversation, read_on
from batonpass.runtime.hooks import resolved
from batonpass.runtime.publishing import relay
from batonpass.runtime.result import Result, result_of
from batonpass.runtime.turn import Turn
from batonpass.runtime.turn_context import RunnerConfig, TurnContext
from batonpass.stores.format import MAX_ID
from batonpass.stores.protocol import WAIT_SECONDS, Store


class Player:
    def __init__(self, config: RunnerConfig, store: Store, cache_size: int) -> None:
        self.config = config
        self.store = store
        self._cache_size = max(cache_size, 0)
        self._idle: dict[str, Conversation] = {}
        self._idle_lock = threading.Lock()

    async def state(self, id: str) -> State:
        """The conversation's present state. Only what is not in memory is read."""
        known, fresh = self._idle.get(id), initial(self.config.team)
        state = known.state if known else fresh
        follows, events = await read_on(self.store, id, state)
        return apply(state if follows else fresh, *events)

    async def play(
        self,
        input: str | Command,
        id: str,
        deps: Any,
        message_id: str | None,
        publish: Callable[[Event], None] | None,
        scope: anyio.CancelScope,
        reasoning: bool = False,
        admit: Callable[[], Awaitable[None]] | None = None,
    ) -> tuple[Result, BaseException | None]:
        """`admit` may refuse a new turn by raising. It runs under the lease."""
        command = as_command(input)
        if message_id is not None:
            checked_id(message_id, "message_id")
        async with self.store.hold(id, wait=WAIT_SECONDS, on_cancel=scope.cancel) as lease:
            with self._idle_lock:
                conversation = self._idle.pop(id, None) or Conversation(id, self.config.team)
            if lease.head != (conversation.state.seq, conversation.state.at):
                await conversation.catch_up(self.store)
            try:
                if message_id is not None and message_id in conversation.turn_starts:
                    if events := await self._ended_turn(conversation, message_id, publish):
                        return await self.past_result(id, events), None
                    command, message_id = Resume(), None  # Its turn crashed, so has no result yet.
                elif admit:
                    await admit()
                if deps is None and self.config.deps_factory:
                    deps = await resolved(self.config.deps_factory(id))
                turn = TurnContext(self.config, conversation, deps, publish, reasoning=reasoning)
                await Turn(turn, self.store, lease).play(command, message_id, scope)
                events, data = conversation.turn_events, conversation.state.data
                return result_of(self.config.team, id, events, data), turn.cause
            finally:
                self._keep(conversation)

    async def past_result(self, id: str, events: list[Event]) -> Result:
        """The result of a stored turn, with the data as that turn left it."""
        team, state = self.config.team, State()
        if team.data:
            state = apply(state, *(await self.store.read(id))[: events[-1].seq])
        return result_of(team, id, events, state.data)

    async def _ended_turn(
        self, conversation: Conversation, message_id: str, publish: Callable[[Event], None] | None
    ) -> list[Event]:
        """The events of the turn that `message_id` began, if it has ended."""
        log = await self.store.read(conversation.id, conversation.turn_starts[message_id] - 1)
        events = list(takewhile(lambda event: event.turn == log[0].turn, log))
        if events[-1].type != "turn_ended":
            return []
        if publish:
            relay(events, publish)
        return events

    def _keep(self, conversation: Conversation) -> None:
        conversation.rest()
        with self._idle_lock:
            self._idle[conversation.id] = conversation
            while len(self._idle) > self._cache_size:
                del self._idle[next(iter(self._idle))]


def checked_id(id: str | None, what: str = "conversation id") -> str:
    """`id` if it is valid, or a new one for None."""
    if id is None:
        return os.urandom(8).hex()
    if not isinstance(id, str) or len(id) > MAX_ID or not is_name(id):
        raise CommandRefused(f"A {what} must be printable text of 1 to {MAX_ID} characters.")
    return id
