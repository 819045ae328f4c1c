"""What the effects of one turn share."""

from __future__ import annotations

import asyncio
import logging
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from batonpass.core.compiled.team import CompiledTeam
from batonpass.core.log import events as ev
from batonpass.core.log.writes import StoredData
from batonpass.core.machine.fold.steps import work_of
from batonpass.core.machine.moves import outcome_of
from batonpass.core.machine.state import Frame
from batonpass.core.messages import Message, Model
from batonpass.core.team.data_view import DataView
from batonpass.core.team.tool_context import ToolContext
from batonpass.runtime.caller import Caller
from batonpass.runtime.conversation import Conversation
from batonpass.runtime.effects.hooks import Chain, Hook
from batonpass.runtime.effects.prices import Prices
from batonpass.runtime.effects.threads import TOOL_THREADS, Start, ThreadLimit

logger = logging.getLogger("batonpass")


def is_failure(error: BaseException) -> bool:
    """False for what must pass through: an exit, or a cancellation that is aimed at this task."""
    if isinstance(error, asyncio.CancelledError):  # Awaiting a cancelled task raises it too.
        task = asyncio.current_task()
        return task is not None and not task.cancelling()
    return isinstance(error, Exception)


@dataclass(slots=True)
class RunnerConfig:
    """What is the same for every turn of a runner."""

    team: CompiledTeam
    models: Mapping[str, Model]
    summarisers: Mapping[str, Model]
    """By agent, the model that writes its summaries, if that is not its own."""
    prices: Prices
    hooks: Chain
    deps_factory: Callable[[str], Any] | None
    threads: ThreadLimit = field(default_factory=lambda: ThreadLimit(TOOL_THREADS))
    system: dict[str, Message] = field(default_factory=dict)
    """Each agent's last instructions, kept so that a model can reuse their wire form."""
    agent_hooks: Mapping[str, Chain] = field(default_factory=dict)
    """For each agent with hooks of its own: those, and then the runner's."""

    def hooks_of(self, agent: str) -> Chain:
        return self.agent_hooks.get(agent, self.hooks)

    def hooks_of_all_owners(self) -> Chain:
        """The hooks of each agent that can own the conversation, and then the runner's."""
        agents = [seat.agent for seat in self.team.owners.values() if seat.agent]
        own = {id(hook): hook for agent in agents for hook in agent.hooks}
        return Chain([*own.values(), *self.hooks.given]) if own else self.hooks

    def has_hook(self, name: str) -> bool:
        """Whether any agent has a hook with that method."""
        return any(getattr(chain, name) for chain in (self.hooks, *self.agent_hooks.values()))

    def all_models(self) -> list[Model]:
        """The agents' models and those that write summaries, each once."""
        models = (*self.models.values(), *self.summarisers.values())
        return list({id(model): model for model in models}.values())


@dataclass(slots=True)
class TurnContext:
    config: RunnerConfig
    conversation: Conversation
    deps: Any
    user: str | None
    """The user who sent the turn's input, or None for the app itself."""
    caller: Caller
    tell_followers: Callable[[tuple[int, float], Sequence[ev.Event]], None]
    """Takes events, after the `seq` and the time of the stored one before them."""
    unobserved: deque[tuple[Hook, ev.Event]] = field(default_factory=deque)
    """The calls that are due to hooks which observe stored events."""
    cause: BaseException | None = None
    """The last exception behind a failure."""
    streamed: list[str] = field(default_factory=list)
    """The pieces that the latest model call has streamed to the user."""
    starts: dict[str, Start] = field(default_factory=dict)
    """Of sync tools, by call id. A call resumed after a crash has none: it may have begun."""

    def publish(self, event: ev.Event) -> None:
        """Pass on an event that is not stored."""
        if self.caller.reader:
            self.caller.reader(event)
        state = self.conversation.state
        self.tell_followers((state.seq, state.at), (event,))

    def context(self, frame: Frame, call: str = "", writable: bool = False) -> ToolContext[Any]:
        """What the user's code is given in `frame`. With a `call`, it has an idempotency key."""
        conversation, team = self.conversation, self.config.team
        state = conversation.state
        started = frame.calls.get(call)
        work = (started and started.work) or work_of(frame, call)
        return ToolContext(
            self.deps,
            conversation.id,
            frame.agent,
            frame.assignment.task,
            _call=call and f"{conversation.born}:{work}",
            _call_id=call,
            _turn=state.turn,
            _memo=dict(frame.step.memo or {}),
            _answered=frame.step.answered,
            user=self.user or state.user,
            user_text=state.user_text,
            attachments=state.files.from_user,
            job=started.job if started else None,
            previous=frame.assignment.previous and outcome_of(team, frame.assignment.previous),
            _data=DataView(team.data, state.data, writable) if team.data else None,
        )

    def last_success(self, is_wanted: Callable[[object], bool]) -> int:
        """The latest turn in which a tool with such a function succeeded, or else 0."""
        team, last = self.config.team, 0
        for (agent, name), turn in self.conversation.successes.items():
            tool = team.tools_of(agent).get(name) if agent in team.agents else None
            if tool and is_wanted(tool.function):
                last = max(last, turn)
        return last

    def context_for(self, agent: str, data: StoredData) -> ToolContext[Any]:
        """What a hook is given outside any visit."""
        model, conversation = self.config.team.data, self.conversation
        return ToolContext(
            self.deps,
            conversation.id,
            agent,
            user=self.user or conversation.state.user,
            user_text=conversation.state.user_text,
            attachments=conversation.state.files.from_user,
            _data=DataView(model, data) if model else None,
        )
