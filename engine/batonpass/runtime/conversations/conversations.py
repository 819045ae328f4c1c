"""What surrounds a turn: the lease, the conversations kept in memory, and message ids."""

import threading
import weakref
from collections.abc import Awaitable, Callable, Sequence
from contextlib import AbstractAsyncContextManager, suppress
from functools import partial
from itertools import takewhile

import anyio

from batonpass.core.errors import CommandRefused, ConversationBusy, StoreError
from batonpass.core.log.commands import Command, Resume
from batonpass.core.log.events import Event
from batonpass.core.machine.commands import team_changed
from batonpass.core.machine.draft import Draft
from batonpass.core.machine.effects import GiveUp
from batonpass.core.machine.fold import apply, initial
from batonpass.core.machine.jobs import is_for_a_job
from batonpass.core.machine.state import State
from batonpass.core.machine.streaming import plain_speakers, prefaces_in
from batonpass.runtime.background import Background
from batonpass.runtime.caller import Caller
from batonpass.runtime.conversation import Conversation, read_on
from batonpass.runtime.conversations import users
from batonpass.runtime.conversations.feed import Feed, Outcome
from batonpass.runtime.conversations.following import Followers, Following
from batonpass.runtime.conversations.order import Order
from batonpass.runtime.effects.hooks import resolved
from batonpass.runtime.effects.turn_context import RunnerConfig, TurnContext
from batonpass.runtime.loop import Turn
from batonpass.runtime.result import Result, result_of
from batonpass.stores.full import with_defaults
from batonpass.stores.protocol import WAIT_SECONDS, Lease, Store

CANCELLED = GiveUp("cancelled", "the turn was cancelled")
# Once a conversation has this many followers, a message that waits for it looks on only later.
CROWD, CROWD_SECONDS = 10, 5

_instances: weakref.WeakSet["Conversations"] = weakref.WeakSet()
_instances_lock = threading.Lock()


class _Recovered(Exception):
    """A crashed turn had to end first. The lease may have ended with it, so must be taken anew."""


class Conversations:
    """A runner's inside. Other packages are handed this, and run every turn through it."""

    def __init__(self, config: RunnerConfig, store: Store, cache_size: int) -> None:
        self.config = config
        self.team = config.team
        self.store = with_defaults(store)
        self.on_delete: list[Callable[[str], None]] = []
        """Told of each deleted conversation, for those who remember some of it."""
        self.unattended: dict[Feed, None] = {}
        """The turns that go on with no caller to wait for them."""
        self.started = weakref.WeakValueDictionary[tuple[str, str | None, str | None], Feed]()
        """The latest that `start` began, by conversation, message id and user."""
        self._own_store = store
        self._followers = Followers()
        self._cache_size = max(cache_size, 0)
        self._idle: dict[str, Conversation] = {}
        self._busy: dict[str, Conversation] = {}
        self._lock = threading.Lock()
        with _instances_lock:
            _instances.add(self)

    async def state(self, id: str) -> State:
        """The conversation's present state. Only what is not in memory is read."""
        known, fresh = self._known(id), initial(self.team)
        state = known.state if known else fresh
        follows, events = await read_on(self.store, id, state)
        return apply(state if follows else fresh, *events)

    async def turn_begun_by(self, id: str, message_id: str) -> list[Event]:
        """What is stored of that turn, if there is one. Only what is not in memory is read."""
        log = await self.store.read(id, self._seq_before(id, message_id))
        number = next((event.turn for event in log if event.message_id == message_id), None)
        return [event for event in log if event.turn == number]

    async def has_message(self, id: str, message_id: str) -> bool:
        """Whether `message_id` has begun a turn."""
        return bool(await self.turn_begun_by(id, message_id))

    async def is_the_users_request(self, id: str, request_id: str) -> bool:
        """Whether the request is or was the user's to decide. A pending one needs no whole log."""
        return users.waits_for_the_user(await self.state(id), request_id) or any(
            event.type == "approval_requested"
            and (event.id, event.approver) == (request_id, "user")
            for event in await self.store.read(id)
        )

    def plain_speakers(self) -> frozenset[str]:
        """The agents whose `to_user` text is sure to be the reply."""
        return plain_speakers(self.team)

    async def team_has_changed(self, id: str) -> bool:
        """Whether the team has lost a place where work is open, so that its requests are void."""
        return team_changed(Draft(self.team, await self.state(id), 0.0))

    def prefaces_in(self, log: Sequence[Event]) -> set[int]:
        """The `seq` of each model's reply whose words beside a call were streamed to the user."""
        return prefaces_in(self.team, log)

    def follow(
        self, id: str, after: int = 0, user: str | None = None, live: bool = False
    ) -> Following:
        """With `live`, it also gives what this runner's turns stream and do not store."""
        return Following(self.store, self._followers, id, after, user, live)

    def feed(self, order: Order, caller: Caller) -> Feed:
        """Begin `order`'s turn in a task of its own."""
        return Feed(order, caller, partial(self.run_turn, order, caller), self.unattended)

    async def run_turn(self, order: Order, caller: Caller) -> Outcome:
        """The turn's result, and the exception behind it if it failed."""
        while True:
            with suppress(_Recovered):
                return await self._try_turn(order, caller)

    async def _try_turn(self, order: Order, caller: Caller) -> Outcome:
        command, id = order.command(), order.conversation
        if order.message_id is None:
            async with self._hold(id, WAIT_SECONDS, caller) as lease:
                return await self._under_lease(order, command, caller, lease)
        got_lease = False
        try:
            async with self._hold(id, 0, caller) as lease:
                got_lease = True
                return await self._under_lease(order, command, caller, lease)
        except ConversationBusy:
            if got_lease:
                raise
        return await self._wait_and_look_on(order, command, caller)

    async def run_turn_if_free(
        self,
        id: str,
        choose: Callable[[Conversation], Awaitable[Resume | GiveUp | None]],
        caller: Caller,
    ) -> Result | None:
        """Run what `choose` picks under the lease. Raises `ConversationBusy`, and never waits."""
        async with self._hold(id, 0, caller) as lease:
            conversation = await self._open(id, lease)
            try:
                if command := await choose(conversation):
                    order = Order(Resume(), id)
                    return (await self._run(order, command, caller, lease, conversation))[0]
                return None
            finally:
                self._keep(conversation)

    async def recovery_command(self, conversation: Conversation) -> Resume | GiveUp:
        """A crashed turn goes on, unless someone cancelled it while its process seemed alive."""
        cancelled_seq = await self.store.cancelled_seq(conversation.id)
        return CANCELLED if cancelled_seq >= conversation.turn_events[0].seq else Resume()

    async def past_result(self, id: str, events: Sequence[Event]) -> Result:
        """The result of a stored turn, with the data and the requests as that turn left them."""
        ended = events[-1]
        needs_state = self.team.data or (ended.type == "turn_ended" and ended.more_approvals)
        state = await self.state(id) if needs_state else State()
        if state.seq > events[-1].seq:
            state = apply(State(), *(await self.store.read(id))[: events[-1].seq])
        return result_of(self.team, id, list(events), state)

    def _hold(self, id: str, wait: float, caller: Caller) -> AbstractAsyncContextManager[Lease]:
        return self.store.hold(id, wait=wait, on_cancel=caller.cancel)

    async def _wait_and_look_on(self, order: Order, command: Command, caller: Caller) -> Outcome:
        """Wait for the lease. Its holder may be running this very message, for however long.

        Then the caller is shown that turn meanwhile. If the holder dies, the lease comes to us.
        """
        seen: list[Event] = []
        waiting, looking = anyio.CancelScope(), anyio.CancelScope()

        async def look_on() -> None:
            with looking, suppress(StoreError):  # Waiting for the lease will find that out too.
                try:
                    ended = await self._relay_turn(order, caller, seen)
                except CommandRefused:
                    waiting.cancel()
                    raise
                if ended and not looking.cancel_called:
                    waiting.cancel()

        onlooker = Background(look_on)
        try:
            with waiting:
                while True:
                    try:
                        async with self._hold(order.conversation, WAIT_SECONDS, caller) as lease:
                            looking.cancel()
                            if not waiting.cancel_called:
                                return await self._under_lease(order, command, caller, lease)
                        break
                    except ConversationBusy:
                        if looking.cancel_called or not seen:
                            raise
        finally:
            looking.cancel()
            await onlooker.wait()
        if onlooker.error:
            raise onlooker.error
        return await self.past_result(order.conversation, seen), None

    async def _relay_turn(self, order: Order, caller: Caller, seen: list[Event]) -> bool:
        """Put in `seen` the turn that `order`'s message id begins. Returns True at its end."""
        id, message_id = order.conversation, order.message_id or ""
        # Otherwise each message in a long line would follow every turn before its own.
        if self._followers.count(id) >= CROWD and not await self.has_message(id, message_id):
            await anyio.sleep(CROWD_SECONDS)
        async with self.follow(id, self._seq_before(id, message_id), order.user) as events:
            async for event in events:
                if seen or event.message_id == message_id:
                    seen.append(event)
                    caller.relay([event])
                    if event.type == "turn_ended":
                        return True
        return False

    async def _under_lease(
        self, order: Order, command: Command, caller: Caller, lease: Lease
    ) -> Outcome:
        id, message_id, user = order.conversation, order.message_id, order.user
        conversation = await self._open(id, lease)
        try:
            state = conversation.state
            if user is not None and state.seq and state.user != user:
                raise users.not_theirs(id, user)
            if message_id in conversation.turn_starts:
                events = await self._events_of_repeat(message_id, conversation)
                caller.relay(events)
                if events[-1].type == "turn_ended":
                    return await self._result_of_repeat(conversation, events), None
                command, order = Resume(), order._replace(message_id=None)  # It has crashed.
            else:
                await self._check_new(order, state)
                if user is not None:
                    command = users.as_sent_by(user, command, state)
            if state.status == "running" and is_for_a_job(command, state):
                recovery = await self.recovery_command(conversation)
                caller.recovery = silent = Caller()
                without_id = order._replace(message_id=None)
                await self._run(without_id, recovery, silent, lease, conversation)
                caller.recovery = None
                raise _Recovered
            if isinstance(command, Resume) and state.status == "running":
                recovery = await self.recovery_command(conversation)
                return await self._run(order, recovery, caller, lease, conversation)
            return await self._run(order, command, caller, lease, conversation)
        finally:
            self._keep(conversation)

    async def _check_new(self, order: Order, state: State) -> None:
        id, message_id = order.conversation, order.message_id
        # Once the log is gone, only the store can still tell a retry from a new message.
        if message_id is not None and await self.store.was_deleted(id, message_id):
            raise deleted_since(id, message_id)
        if order.head not in (None, state.seq):
            raise CommandRefused("The conversation has moved on meanwhile.", "overtaken")

    async def _events_of_repeat(self, message_id: str, conversation: Conversation) -> list[Event]:
        first = conversation.turn_starts[message_id]
        if first == conversation.turn_events[0].seq:
            return list(conversation.turn_events)
        log = await self.store.read(conversation.id, first - 1)
        return list(takewhile(lambda event: event.turn == log[0].turn, log))

    async def _result_of_repeat(self, conversation: Conversation, events: list[Event]) -> Result:
        if events[-1].seq < conversation.state.seq:
            return await self.past_result(conversation.id, events)
        return result_of(self.team, conversation.id, events, conversation.state)

    async def _run(
        self,
        order: Order,
        command: Command | GiveUp,
        caller: Caller,
        lease: Lease,
        conversation: Conversation,
    ) -> Outcome:
        config, id, deps = self.config, conversation.id, order.deps
        if config.deps_factory and deps is None:
            deps = await resolved(config.deps_factory(id))
        tell_followers = partial(self._followers.push, id)
        turn = TurnContext(config, conversation, deps, order.user, caller, tell_followers)
        caller.runs_here = True
        await Turn(turn, self.store, lease).run(command, order.message_id)
        result = result_of(self.team, id, conversation.turn_events, conversation.state)
        return result, turn.cause

    def _known(self, id: str) -> Conversation | None:
        return self._busy.get(id) or self._idle.get(id)

    def _seq_before(self, id: str, message_id: str) -> int:
        """How many events, as far as memory tells, come before the turn of `message_id`."""
        known = self._known(id)
        if known is None:
            return 0
        first = known.turn_starts.get(message_id)
        return known.state.seq if first is None else first - 1

    async def _open(self, id: str, lease: Lease) -> Conversation:
        with self._lock:
            conversation = self._idle.pop(id, None) or Conversation(id, self.team)
        if lease.head != (conversation.state.seq, conversation.state.at):
            await conversation.catch_up(self.store)
        self._busy[id] = conversation
        return conversation

    def _keep(self, conversation: Conversation) -> None:
        conversation.rest()
        with self._lock:
            if self._busy.get(conversation.id) is conversation:
                self._idle[conversation.id] = self._busy.pop(conversation.id)
            while len(self._idle) > self._cache_size:
                del self._idle[next(iter(self._idle))]


def deleted_since(id: str, message_id: str) -> CommandRefused:
    return CommandRefused(
        f"Conversation {id!r} was deleted after message {message_id!r} had begun its turn, so "
        "that is not run again. To start afresh, send it with another message_id.",
        "deleted",
    )


def forget(store: Store, id: str) -> None:
    """Drop a deleted conversation from the memory of every runner on `store`."""
    with _instances_lock:
        sharing = [each for each in _instances if each._own_store is store]
    for conversations in sharing:
        with conversations._lock:
            conversations._idle.pop(id, None)
        for tell in conversations.on_delete:
            tell(id)
