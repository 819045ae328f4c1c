"""What a runner remembers of a conversation between turns. All of it is derived from the log."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from batonpass.core.compiled.arguments import restore
from batonpass.core.compiled.team import CompiledTeam
from batonpass.core.errors import DataError
from batonpass.core.log.events import Approval, Call, Event, Job, TurnStatus
from batonpass.core.log.writes import StoredData
from batonpass.core.machine.fold import apply, initial
from batonpass.core.machine.state import State
from batonpass.core.team.tools import Tool
from batonpass.stores.protocol import Store, events_after
from batonpass.views.view import Views


@dataclass(frozen=True, slots=True)
class ConversationState:
    """Where a conversation stands."""

    owner: str
    """The agent or person who gets the next message."""
    with_human: bool
    """Whether the owner is a person."""
    turns: int
    """How many turns it has had."""
    status: TurnStatus | None
    """How the last turn ended, or None while a turn is open."""
    running: bool
    """Whether a turn is open. It may have `crashed`."""
    active: tuple[str, ...]
    """The agents that are at work in the open turn, one for each branch."""
    approvals: tuple[Approval, ...]
    """The requests that wait for a decision or an answer."""
    data: Any = None
    """Its data. None if the runner has none, or if what is stored no longer fits the model."""
    user: str | None = None
    """The user to whom it is bound, if any."""
    crashed: bool = False
    """Whether a turn is open and no process is playing it."""
    jobs: tuple[Job, ...] = ()
    """The jobs that wait for an answer."""


def typed_data(team: CompiledTeam, stored: StoredData) -> Any:
    try:
        return team.data and team.data.read(stored)
    except DataError:
        return None


def snapshot(team: CompiledTeam, state: State, crashed: bool) -> ConversationState:
    return ConversationState(
        owner=state.owner,
        with_human=state.human,
        turns=state.turn,
        status=None if state.status == "running" else state.status,
        running=state.status == "running",
        active=tuple(frame.agent for frame in state.frames.values() if not frame.children),
        approvals=tuple(state.requests()),
        data=typed_data(team, state.data),
        user=state.user,
        crashed=crashed,
        jobs=tuple(open_job.job for open_job in state.jobs.values()),
    )


async def read_on(store: Store, id: str, state: State) -> tuple[bool, Sequence[Event]]:
    """True and the events after `state`; or False and the whole log, if it is another log now."""
    events = await events_after(store, id, state.seq, state.at)
    return (False, await store.read(id)) if events is None else (True, events)


class Conversation:
    def __init__(self, id: str, team: CompiledTeam) -> None:
        self.id = id
        self._team = team
        self._reset()

    def _reset(self) -> None:
        self.state = initial(self._team)
        self.views = Views()
        self.born = 0.0
        self._arguments: dict[str, tuple[dict[str, Any], dict[str, Any]]] = {}
        self.turn_events: list[Event] = []
        self.turn_starts: dict[str, int] = {}  # by message id, the seq that its turn began at
        self.successes: dict[tuple[str, str], int] = {}  # by agent and tool, the latest turn

    def keep_arguments(self, call: Call, values: dict[str, Any]) -> None:
        """Keep the values that `call` validated to, so that its validators need not run again."""
        self._arguments[call.id] = (call.effective, values)

    def take_arguments(self, tool: Tool[..., Any], call: Call) -> dict[str, Any]:
        """The values that `call` runs with. Raises `ValueError` if `tool` no longer takes them."""
        json, values = self._arguments.pop(call.id, (None, {}))
        if json is call.effective:  # Not those of a refused edit, or of a reply that was lost.
            return values
        is_format_1 = self.state.team is None
        return restore(tool, call, defaults_stored=not is_format_1)

    def extend(self, events: Sequence[Event], state: State) -> None:
        """Take in `events`, which are stored and lead to `state`."""
        self.views.add(*events)
        turn = self.state.turn
        same_turn = state.turn == turn
        for event in events:
            if not same_turn and event.turn != turn:
                turn, self.turn_events = event.turn, []
                self.born = self.born or event.at
            self.turn_events.append(event)
            if event.message_id is not None:
                self.turn_starts[event.message_id] = self.turn_events[0].seq
            if event.type == "tool_finished" and event.ok:
                self.successes[event.agent, event.tool] = event.turn
        self.state = state

    def rest(self) -> None:
        """Many conversations end after one turn, and views that short are cheap to build again."""
        if not self.state.frames:
            self._arguments.clear()
        if self.state.turn == 1:
            self.views = Views()
            self.views.add(*self.turn_events)

    async def catch_up(self, store: Store) -> None:
        """Read what others have written."""
        follows, events = await read_on(store, self.id, self.state)
        if not follows:
            self._reset()
        self.extend(events, apply(self.state, *events, rules=self._team.rules))
