"""What a turn came to, read from its events."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any

from batonpass.core.compiled.team import CompiledTeam
from batonpass.core.errors import BatonpassError
from batonpass.core.log import events as ev
from batonpass.core.log.nesting import Nesting
from batonpass.core.log.records import Attachment, Citation
from batonpass.core.machine.state import State
from batonpass.core.notebook import Drawable
from batonpass.runtime.conversation import typed_data


@dataclass(frozen=True, slots=True)
class Usage:
    """What was spent. A total is None when no call reported it: unknown is not zero."""

    model_calls: int
    """How many model calls were made, summaries included."""
    input_tokens: int | None
    """The tokens read, cached ones included."""
    output_tokens: int | None
    """The tokens written."""
    cached_tokens: int | None
    """The part of the input that came from a provider's cache."""
    cache_write_tokens: int | None
    """The part of the input that was written to one."""
    cost: float | None
    """What the tokens cost, at the runner's `prices`."""
    unreported: int
    """How many model calls the totals leave out."""
    by_agent: Mapping[str, Usage] = field(default_factory=dict)
    """The same figures for each agent."""


def usage_of(events: Iterable[ev.Event], by_agent: bool = True) -> Usage:
    relevant = [e for e in events if isinstance(e, ev.ModelCalled | ev.ModelEvent)]
    calls = sum(event.type == "model_called" for event in relevant)
    ended = [event for event in relevant if isinstance(event, ev.ModelEvent)]
    used = [event.usage for event in ended if event.usage]
    costs = [event.cost for event in ended if event.cost is not None]
    known = bool(used) or not calls
    agents = dict.fromkeys(event.agent for event in relevant) if by_agent else {}
    return Usage(
        model_calls=calls,
        input_tokens=sum(tokens.input for tokens in used) if known else None,
        output_tokens=sum(tokens.output for tokens in used) if known else None,
        cached_tokens=sum(tokens.cached for tokens in used) if known else None,
        cache_write_tokens=sum(tokens.cache_write for tokens in used) if known else None,
        cost=sum(costs) if costs or not calls else None,
        unreported=calls - len(used),
        by_agent={n: usage_of((e for e in relevant if e.agent == n), False) for n in agents},
    )


def trace_of(events: Sequence[ev.Event]) -> list[str]:
    """Who had control, in order. Branches that ran side by side stand as `(a | b)`."""
    steps: list[Any] = []
    lanes: dict[int, list[Any]] = {}  # by frame, the steps of the parallel branch that it is in
    forks: dict[int, list[list[Any]]] = {}  # by frame, the branches that it waits for
    nesting = Nesting()
    for event in events:
        nesting.add(event)
        lane = lanes.get(event.frame, steps)
        if not lane:
            lane.append(event.agent)
        if lane[-1] is forks.get(event.frame) and _goes_on(event):
            lane.append(event.agent)
            del forks[event.frame]
        if event.type == "transferred":
            if event.parallel:
                if event.frame not in forks:
                    forks[event.frame] = []
                    lane.append(forks[event.frame])
                forks[event.frame].append(lane := [])
            lane.append(event.target)
            lanes[event.seq] = lane
            if event.position is None:
                break  # The returns that follow only tidy up.
        elif event.type == "returned" and lane is lanes.get(nesting.caller(event.frame), steps):
            if lane[-1] != event.target:
                lane.append(event.target)
        elif event.type == "replied" or event.type == "human_replied":
            lane.append("user")
    return _spell(steps)


def _goes_on(event: ev.Event) -> bool:
    """Whether the event shows that a caller has all its parallel branches back."""
    sequential = event.type == "transferred" and not event.parallel
    return sequential or event.type in ("model_called", "replied", "returned")


def _spell(steps: list[Any]) -> list[str]:
    def group(branches: list[list[Any]]) -> str:
        return f"({' | '.join(' → '.join(_spell(branch)) for branch in branches)})"

    return [step if isinstance(step, str) else group(step) for step in steps]


@dataclass(frozen=True)
class Result(Drawable):
    """One turn: how it ended, what the user was told, and who gets the next message."""

    status: ev.TurnStatus
    """`replied`, `paused`, `with_human`, `given_back`, `stopped`, `cancelled` or `failed`."""
    reason: str | None
    """Why a turn that is `stopped`, `failed` or `cancelled` ended."""
    reply: str | None
    """What the user was told, or None if the turn ended without a reply."""
    output: Any
    """The reply as its author's `output` type, or a step's value."""
    replied_by: str | None
    """The agent or step that replied."""
    owner: str
    """The agent or person who gets the next message."""
    conversation: str
    """The conversation's id. Pass it with the next message."""
    approvals: Sequence[ev.Approval]
    """The requests that wait for `Approve`, `Reject` or `Answer`."""
    events: Sequence[ev.Event] = field(repr=False)
    """The turn's stored events."""
    data: Any = field(default=None, repr=False)
    """The conversation's data after the turn."""
    attachments: Sequence[Attachment] = field(default=(), repr=False)
    """The files that go to the user with the reply."""
    citations: Sequence[Citation] = field(default=(), repr=False)
    """The sources that the agents' models gave while they worked on the reply, each once."""

    @cached_property
    def usage(self) -> Usage:
        """What this turn spent, in all and for each agent."""
        return usage_of(self.events)

    @property
    def trace(self) -> str:
        """The path of control, such as `intake → billing → user`."""
        return " → ".join(trace_of(self.events))

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "data": self.data}


class _BuiltOnFirstUse:
    """`Result.data`, given as a `partial`. Most callers never read it, and it may be megabytes."""

    def __get__(self, result: Result | None, _: type) -> Any:
        fields = vars(result) if result else {"data": None}
        if isinstance(fields["data"], partial):
            fields["data"] = fields["data"]()
        return fields["data"]

    def __set__(self, result: Result, data: Any) -> None:
        vars(result)["data"] = data


Result.data = _BuiltOnFirstUse()


def result_of(
    team: CompiledTeam, conversation: str, events: list[ev.Event], state: State
) -> Result:
    """`state` is the one after `events`."""
    ended = events[-1]
    assert ended.type == "turn_ended"
    reply = replied_by = output = None
    attachments: list[Attachment] = []
    citations: list[Citation] = []
    for event in reversed(events):
        if event.type == "replied" or event.type == "human_replied":
            reply, replied_by = event.text, event.agent
            if event.type == "replied":
                attachments, citations = list(event.attachments), list(event.citations)
                if event.frame and not (event.call or event.plain_text):
                    output = team.output(event.author, event.text)
            break
    return Result(
        status=ended.status,
        reason=ended.reason,
        reply=reply,
        output=output,
        replied_by=replied_by,
        owner=ended.owner,
        conversation=conversation,
        approvals=state.requests() if ended.more_approvals else list(ended.approvals),
        events=list(events),
        data=partial(typed_data, team, state.data) if team.data else None,
        attachments=attachments,
        citations=citations,
    )


def only_stores_jobs(turn: Sequence[ev.Event]) -> bool:
    """Whether a turn notes the end of a job and leaves all else, its status too, as it was."""
    return len(turn) > 1 and all(e.type == "job_ended" and not e.position for e in turn[:-1])


def unless_failed(result: Result, cause: BaseException | None) -> Result:
    if result.status == "failed" and not only_stores_jobs(result.events):
        raise RunFailed(result) from cause
    return result


class RunFailed(BatonpassError):
    """A turn failed with nobody to return to. `result` holds the turn; the conversation goes on."""

    def __init__(self, result: Result) -> None:
        super().__init__(result)
        self.result = result

    def __str__(self) -> str:
        return self.result.reason or "the turn failed"
