"""The runner: a team, its models and a store, behind `run`, `run_sync` and `stream`."""

from __future__ import annotations

import inspect
import os
import threading
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from itertools import takewhile
from typing import Any

import anyio

from batonpass.core.errors import BatonpassError, CommandRefused, TeamError
from batonpass.core.log.commands import Command, Resume, as_command
from batonpass.core.log.events import Event
from batonpass.core.machine.decide import initial
from batonpass.core.machine.state import apply
from batonpass.core.messages import Model
from batonpass.core.team.agent import Agent, check_model
from batonpass.core.team.compiled import CompiledTeam
from batonpass.core.team.context import Summary
from batonpass.core.team.limits import Limits, Price
from batonpass.core.team.pattern import Pattern
from batonpass.core.team.rules import Rule
from batonpass.core.text import is_name
from batonpass.runtime.conversation import Conversation, ConversationState, read_on, snapshot
from batonpass.runtime.hooks import Chain, Hooks, resolved
from batonpass.runtime.publishing import relay
from batonpass.runtime.result import Result, RunFailed, result_of
from batonpass.runtime.stream import Stream
from batonpass.runtime.turn import Turn
from batonpass.runtime.turn_context import RunnerConfig, TurnContext
from batonpass.stores.format import MAX_ID
from batonpass.stores.memory import MemoryStore
from batonpass.stores.protocol import WAIT_SECONDS, Store


class Runner:
    """Runs a team's conversations.

    Args:
        team: An agent or a pattern.
        model: The model of every agent that has none of its own.
        store: Where logs are kept; in memory by default.
        limits: What one turn may spend.
        rules: Rules to enforce; see `batonpass.rules`.
        hooks: Run in order around model calls, tools and transfers.
        deps_factory: Gives a turn's `deps` from the conversation's id, when the call gives none.
        prices: By model name, for `cost`.
        approval_expiry: Seconds after which an undecided approval is void.
        cache_size: How many idle conversations stay in memory; others are read again.
    """

    def __init__(
        self,
        team: Agent | Pattern,
        *,
        model: Model | None = None,
        store: Store | None = None,
        limits: Limits | None = None,
        rules: Iterable[Rule[Any]] = (),
        hooks: Iterable[Hooks] = (),
        deps_factory: Callable[[str], Any] | None = None,
        prices: Mapping[str, Price] | None = None,
        approval_expiry: float | None = None,
        cache_size: int = 1000,
    ) -> None:
        self.team = team
        self.model = model
        self.store: Store = MemoryStore() if store is None else store
        self.limits = limits or Limits()
        self.rules = (rules,) if isinstance(rules, Rule) else tuple(rules or ())
        self.hooks = (hooks,) if isinstance(hooks, Hooks) else tuple(hooks or ())
        self.deps_factory = deps_factory
        self.prices = dict(prices or {})
        self.approval_expiry = approval_expiry
        self.cache_size = cache_size
        if not hasattr(self.store, "hold"):
            raise TeamError(f"{store!r} is not a store. For a file, pass store=SQLiteStore(path).")
        if not isinstance(self.limits, Limits):
            raise TeamError(f"limits takes Limits(...), not {limits!r}.")
        if deps_factory is not None and not _takes_one(deps_factory):
            raise TeamError("deps_factory takes a function of one argument, the conversation's id.")
        if not all(isinstance(price, Price) for price in self.prices.values()):
            raise TeamError("prices maps each model's name to a Price(input=..., output=...).")
        if approval_expiry is not None and not approval_expiry > 0:
            raise TeamError("approval_expiry must be above 0 seconds, or None for no expiry.")
        self._team = CompiledTeam(team, self.limits, self.rules, approval_expiry)
        self._config = RunnerConfig(
            self._team, self._choose_models(), self.prices, Chain(self.hooks)
        )
        self._check_prices()
        self._idle: dict[str, Conversation] = {}
        self._idle_lock = threading.Lock()

    def replace(self, **changes: Any) -> Runner:
        """A new runner with the same arguments, store included, apart from `changes`."""
        return Runner(**{k: v for k, v in vars(self).items() if not k.startswith("_")} | changes)

    async def run(
        self,
        input: str | Command,
        *,
        conversation: str | None = None,
        deps: Any = None,
        message_id: str | None = None,
    ) -> Result:
        """Play one turn. With no `conversation`, a new one starts.

        A repeated `message_id` gives the first result and runs nothing. Raises `RunFailed` if
        the turn fails, and `CommandRefused` if `input` cannot be accepted.
        """
        id, scope = _id(conversation), anyio.CancelScope()
        result, cause = await self._play(input, id, deps, message_id, None, scope)
        if result.status == "failed":
            raise RunFailed(result) from cause
        return result

    def run_sync(
        self,
        input: str | Command,
        *,
        conversation: str | None = None,
        deps: Any = None,
        message_id: str | None = None,
    ) -> Result:
        """`run`, for code that has no event loop."""

        async def main() -> Result:
            try:
                return await self.run(
                    input, conversation=conversation, deps=deps, message_id=message_id
                )
            finally:
                await self._close_models()  # Their connections belong to this event loop.

        try:
            anyio.lowlevel.current_token()
        except RuntimeError:
            pass
        else:
            raise BatonpassError("An event loop is running here. Use: await runner.run(...)")
        return anyio.run(main)

    def stream(
        self,
        input: str | Command,
        *,
        conversation: str | None = None,
        deps: Any = None,
        message_id: str | None = None,
    ) -> Stream:
        """`run`, as `async with runner.stream(...) as events`. A failed turn does not raise."""
        id = _id(conversation)
        return Stream(id, partial(self._play, input, id, deps, message_id))

    async def events(self, conversation: str) -> list[Event]:
        """The conversation's whole log."""
        return list(await self.store.read(_id(conversation)))

    async def state(self, conversation: str) -> ConversationState:
        """Who owns the conversation, and what it waits for."""
        known = self._idle.get(conversation)
        state = known.state if known else initial(self._team)
        follows, events = await read_on(self.store, _id(conversation), state)
        return snapshot(apply(state if follows else initial(self._team), *events))

    async def cancel(self, conversation: str) -> bool:
        """Cancel the running turn, in whichever process. Returns whether there was one."""
        return await self.store.cancel(_id(conversation))

    async def aclose(self) -> None:
        """Close the connections of the models and the store."""
        await self._close_models()
        await self.store.aclose()

    async def _play(
        self,
        input: str | Command,
        id: str,
        deps: Any,
        message_id: str | None,
        publish: Callable[[Event], None] | None,
        scope: anyio.CancelScope,
    ) -> tuple[Result, BaseException | None]:
        command = as_command(input)
        if message_id is not None:
            _id(message_id, "message_id")
        async with self.store.hold(id, wait=WAIT_SECONDS, on_cancel=scope.cancel) as lease:
            with self._idle_lock:
                conversation = self._idle.pop(id, None) or Conversation(id, self._team)
            if lease.head != (conversation.state.seq, conversation.state.at):
                await conversation.catch_up(self.store)
            try:
                if message_id is not None and message_id in conversation.turn_starts:
                    if events := await self._ended_turn(conversation, message_id, publish):
                        return result_of(self._team, id, events), None
                    command, message_id = Resume(), None  # Its turn crashed, so has no result yet.
                if deps is None and self.deps_factory:
                    deps = await resolved(self.deps_factory(id))
                turn = TurnContext(self._config, conversation, deps, publish)
                await Turn(turn, self.store, lease).play(command, message_id, scope)
                return result_of(self._team, id, conversation.turn_events), turn.cause
            finally:
                self._keep(conversation)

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
            while len(self._idle) > max(self.cache_size, 0):
                del self._idle[next(iter(self._idle))]

    def _choose_models(self) -> dict[str, Model]:
        if self.model is not None:
            check_model("Runner", self.model)
        models = {}
        for name, agent in self._team.agents.items():
            if (model := self.model if agent.model is None else agent.model) is None:
                raise TeamError(f"Agent {name!r} has no model. Pass model= to it or to the Runner.")
            models[name] = model
        return models

    def _all_models(self) -> list[Model]:
        policies = [agent.context for agent in self._team.agents.values()]
        extra = [p.model for p in policies if isinstance(p, Summary) and p.model]
        return list(
            {id(model): model for model in (*self._config.models.values(), *extra)}.values()
        )

    def _check_prices(self) -> None:
        budgets = [agent.budget for agent in self._team.agents.values() if agent.budget]
        limited = self.limits.cost or any(budget.cost for budget in budgets)
        models = self._all_models() if limited else []
        for model in models:
            if model.name not in self.prices:
                raise TeamError(
                    f"A limit on cost needs a price for every model. Pass "
                    f"prices={{{model.name!r}: Price(input=..., output=...)}} to the Runner."
                )
            if fallback := getattr(model, "fallback", None):
                models.append(fallback)

    async def _close_models(self) -> None:
        for model in self._all_models():
            if close := getattr(model, "aclose", None):
                await close()


def _takes_one(function: Callable[..., object]) -> bool:
    try:
        inspect.signature(function).bind("")
    except TypeError:
        return False
    except ValueError:  # Some built-in functions have no signature.
        pass
    return True


def _id(id: str | None, what: str = "conversation id") -> str:
    if id is None:
        return os.urandom(8).hex()
    if not isinstance(id, str) or len(id) > MAX_ID or not is_name(id):
        raise CommandRefused(f"A {what} must be printable text of 1 to {MAX_ID} characters.")
    return id
