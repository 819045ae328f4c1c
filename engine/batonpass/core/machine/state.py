"""The state of a conversation, and every transition of it.

State is a tree of frames. A frame with no children is a leaf, and its agent is *active*: only it
may call a model or start a tool. A delegation or a branch adds a child, which leaves by a
`returned`; any other transfer swaps a frame for one with the same return address. Between turns
the tree is empty, unless an approval or the user's answer is awaited.

`apply` never asks a pattern, so editing a team cannot change what an old log means. Whatever
remains to be done after an event is in the state, so a turn can go on from any prefix of a log.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from operator import attrgetter
from typing import Any, Literal, NamedTuple, assert_never

from batonpass.core.errors import StoreError
from batonpass.core.log import events as ev
from batonpass.core.machine.effects import Effect

Phase = Literal["new", "awaiting", "approved", "denied", "running", "delegated"]


class OpenCall(NamedTuple):
    """A call without its result. `by_tool` marks a transfer that the call's tool asked for."""

    call: ev.Call
    phase: Phase = "new"
    by_tool: bool = False
    approval: ev.Approval | None = None
    denial: str = ""


class Answer(NamedTuple):
    """How a visit ended, until that is delivered or set aside."""

    status: ev.VisitStatus | Literal["invalid", "refused"]
    text: str
    author: str
    action: str | None = None


class Return(NamedTuple):
    """What came back from `member` of the pattern at `depth`. They sort in the order sent."""

    sent: int
    depth: int
    member: str
    answer: Answer


@dataclass(slots=True)
class Frame:
    id: int
    agent: str
    position: ev.Position
    began: float
    task: str | None = None
    queue: tuple[tuple[str, str | None], ...] = ()  # a fork's branches that have yet to start
    # The return address, which a replacing frame inherits.
    parent: int = 0
    sent: int = 0  # seq of the delegation
    depth: int = -1
    call: str | None = None
    brief: str | None = None  # the caller's task
    parallel: bool = False
    # Progress.
    asked: int = 0  # seq of the model call in flight
    calls: dict[str, OpenCall] = field(default_factory=dict)
    children: int = 0
    returns: tuple[Return, ...] = ()
    unread: int = 0  # how many of `returns` came since the agent was last asked
    answer: Answer | None = None
    retries: tuple[str, ...] = ()
    asking: bool = False  # waits for the user's answer
    # For limits and cycles.
    steps: int = 0
    tokens: int = 0
    cost: float = 0.0
    handoffs: tuple[tuple[str, str], ...] = ()
    delegation: object = None
    repeats: int = 0


@dataclass(slots=True)
class State:
    seq: int = 0
    turn: int = 0
    at: float = 0.0
    status: ev.TurnStatus | Literal["running"] | None = None
    closing: ev.TurnStatus | None = None  # the turn is decided, and only `turn_ended` is missing
    owner: str = ""
    human: bool = False
    home: ev.Position | None = None  # where the next visit opens
    narrowed: Mapping[str, tuple[str, ...] | None] = field(default_factory=dict)  # by last packet
    frames: dict[int, Frame] = field(default_factory=dict)
    rules: tuple[Any, ...] = ()
    # What has been spent since the user's message. The clock stands still between turns.
    clock: float = 0.0
    began: float = 0.0
    model_calls: int = 0
    transfers: int = 0
    tool_calls: int = 0
    tokens: int = 0
    cost: float = 0.0
    idle: int = 0  # model calls since a tool last started
    visits: tuple[str, ...] = ()

    def copy(self) -> State:
        state = State(*_state_fields(self))
        state.frames = {}
        for id, frame in self.frames.items():
            state.frames[id] = copied = Frame(*_frame_fields(frame))
            copied.calls = frame.calls.copy()
        return state

    @property
    def root(self) -> Frame | None:
        for frame in self.frames.values():
            if not frame.parent:
                return frame
        return None

    @property
    def asker(self) -> Frame | None:
        """The frame that waits for the user's answer to its question."""
        for frame in self.frames.values():
            if frame.asking:
                return frame
        return None

    def lineage(self, frame: Frame) -> list[Frame]:
        """`frame` and its callers, innermost first."""
        chain = [frame]
        while chain[-1].parent:
            chain.append(self.frames[chain[-1].parent])
        return chain

    def awaiting(self) -> list[tuple[Frame, str, ev.Approval]]:
        """The approvals that are undecided, each with its frame and its call's id."""
        return [
            (frame, id, open.approval)
            for frame in self.frames.values()
            for id, open in frame.calls.items()
            if open.approval and open.phase == "awaiting"
        ]


_state_fields = attrgetter(*(f.name for f in fields(State)))
_frame_fields = attrgetter(*(f.name for f in fields(Frame)))


def pending(state: State) -> list[Effect]:
    """The model calls and tool calls that are recorded as begun and have no result."""
    effects = []
    for frame in state.frames.values():
        if frame.asked:
            effects.append(Effect(frame.id, frame.asked))
        for id, open in frame.calls.items():
            if open.phase == "running":
                effects.append(Effect(frame.id, 0, id))
    return effects


def apply(state: State, *events: ev.Event) -> State:
    """The state after `events`. Raises `StoreError` for one that breaks ownership."""
    state = state.copy()
    for event in events:
        record(state, event)
    return state


def record(state: State, event: ev.Event) -> None:
    """`apply`, in place."""
    running = state.status == "running"
    seq, turn, at = event.seq, event.turn, event.at
    if seq != state.seq + 1 or turn != state.turn + (not running):
        raise _broken(event, "it is out of sequence, or in the wrong turn")
    if running and at > state.at and event.type != "resumed":
        state.clock += at - state.at
    state.seq, state.turn, state.at, state.status = seq, turn, at, "running"

    match event.type:
        case "model_called":
            frame = _active(state, event)
            _require(not frame.calls and not frame.asked, event, "a call has no result")
            frame.asked, frame.unread = event.seq, 0
            frame.steps += 1
            state.model_calls += 1
            state.idle += 1
        case "model_replied":
            _model_replied(_billed(state, event), event)
        case "model_failed":
            _billed(state, event).answer = Answer(event.status, event.error, event.agent)
        case "summarised":
            _billed(state, event).steps -= 1
        case "transferred":
            _transferred(state, event)
        case "returned":
            _returned(state, event)
        case "tool_started":
            _advance(_active(state, event), event, ("new", "approved"), "running")
            state.tool_calls += 1
            state.idle = 0
        case "tool_finished":
            _tool_finished(state, event)
        case "user_message" | "resumed":
            _begun(state, event)
        case "replied":
            frame = _active(state, event)
            _require(not state.closing, event, "the turn already has its reply")
            _require(bool(event.call) or not frame.parent, event, "a member must return")
            _close(frame, event)
            frame.asking, frame.unread = event.call is not None, 0
            state.closing = "replied"
        case "turn_ended":
            _turn_ended(state, event)
        case "retried":
            frame = _active(state, event)
            frame.answer, frame.unread = None, 0
            frame.retries += (event.cause,)
        case "acted":
            frame = _active(state, event)
            _close(frame, event)
            frame.answer = Answer("ok", event.value, event.agent, event.action)
        case "transfer_refused":
            _transfer_refused(state, event)
        case "approval_requested":
            approval = ev.Approval(**event.model_dump(include=set(ev.Approval.model_fields)))
            _advance(_frame(state, event), event, ("new",), "awaiting", approval=approval)
        case "approval_decided":
            phase: Phase = "approved" if event.decision == "approved" else "denied"
            _advance(_frame(state, event), event, ("awaiting",), phase, denial=event.reason)
        case "human_replied":
            _require(state.human and event.agent == state.owner, event, "they are not the owner")
        case "text_delta":
            _require(False, event, "it is never stored")
        case _:
            assert_never(event)


def _begun(state: State, event: ev.UserMessage | ev.Resumed) -> None:
    if event.position:
        _require(not state.human, event, "a person holds the conversation")
        _require_unwound(state, event)
        state.frames = {event.seq: _open(state, event, event.agent, event.position)}
    elif event.type == "resumed":
        for frame in state.frames.values():
            frame.asked = 0  # Those replies were lost with the process.
        return
    elif not state.human:
        _active(state, event).asking = False
        for frame in state.frames.values():
            frame.steps = 0
    state.began, state.visits = state.clock, (event.agent,)
    state.model_calls = state.transfers = state.tool_calls = state.tokens = state.idle = 0
    state.cost = 0.0


def _billed(state: State, event: ev.ModelReplied | ev.ModelFailed | ev.Summarised) -> Frame:
    frame = _active(state, event)
    _require(bool(frame.asked), event, "no model was called")
    frame.asked = 0
    if event.usage:
        spenders: list[State | Frame] = [state, *state.lineage(frame)]
        for spender in spenders:
            spender.tokens += event.usage.input + event.usage.output
            spender.cost += event.cost or 0.0
    return frame


def _model_replied(frame: Frame, event: ev.ModelReplied) -> None:
    if event.calls:
        frame.calls = {call.id: OpenCall(call) for call in event.calls}
        if "empty" in frame.retries:
            frame.retries = tuple(cause for cause in frame.retries if cause != "empty")
    elif event.fault:
        frame.answer = Answer(event.fault, event.problem, event.agent)
    else:
        frame.answer = Answer("ok" if event.text.strip() else "empty", event.text, event.agent)


def _tool_finished(state: State, event: ev.ToolFinished) -> None:
    frame = _frame(state, event)
    open = frame.calls.get(event.call)
    if event.transfer:
        _advance(frame, event, ("running",), "new", call=event.transfer, by_tool=True)
        return
    _close(frame, event)
    if open and event.status == "refused":
        # A mistake counts, or a model could make it for ever.
        if open.call.kind == "transfer":
            state.transfers += 1
        else:
            state.tool_calls += 1


def _transferred(state: State, event: ev.Transferred) -> None:
    if event.kind in ("takeover", "give_back", "reset"):
        _require_unwound(state, event)
        state.owner, state.human = event.target, event.position is None
        if event.position:
            state.home, state.frames = event.position, {}
        if event.kind != "reset":
            state.closing = "with_human" if state.human else "given_back"
        return

    source = _frame(state, event)
    state.transfers += 1
    state.visits += (event.target,)
    if event.position is None:
        _require(not source.parallel, event, "a parallel branch cannot change the owner")
        _close(source, event)
        state.owner, state.human, state.closing = event.target, True, "with_human"
        return

    state.frames[event.seq] = frame = _open(state, event, event.target, event.position)
    frame.task = event.task
    if event.kind in ("delegation", "branch"):
        if event.call:
            _advance(source, event, ("new", "approved"), "delegated")
            same = (event.target, event.task, event.packet)
            source.repeats = source.repeats + 1 if same == source.delegation else 1
            source.delegation = same
        source.queue = source.queue[1:]
        source.children += 1
        frame.parent, frame.depth, frame.call = source.id, event.depth, event.call
        frame.sent, frame.brief = event.seq, event.task
        frame.parallel = source.parallel or event.parallel
    else:
        _close(source, event)
        _require(not source.calls and not source.children, event, "a call has no result")
        del state.frames[source.id]
        frame.parent, frame.depth, frame.call = source.parent, source.depth, source.call
        frame.sent, frame.brief, frame.parallel = source.sent, source.brief, source.parallel
        if not frame.parent and event.position.allowed != state.narrowed.get(frame.agent):
            state.narrowed = {**state.narrowed, frame.agent: event.position.allowed}
        if event.call:
            frame.handoffs = (*source.handoffs, (event.source, event.target))


def _transfer_refused(state: State, event: ev.TransferRefused) -> None:
    frame = _frame(state, event)
    answer = Answer("stopped", event.reason, event.target)
    if event.call:
        _close(frame, event)
    elif frame.queue:
        (member, _), frame.queue = frame.queue[0], frame.queue[1:]
        frame.returns += (Return(event.seq, len(frame.position.path), member, answer),)
        frame.unread += 1
    else:
        frame.answer = answer


def _returned(state: State, event: ev.Returned) -> None:
    frame = _frame(state, event)
    caller = state.frames.get(frame.parent)
    if caller is None or (caller.agent, frame.call) != (event.target, event.call):
        raise _broken(event, "that is not its caller")
    _require(not frame.calls and not frame.children, event, "a call has no result")
    del state.frames[frame.id]
    _close(caller, event)
    answer = Answer(event.status, event.text, event.author)
    caller.returns += (Return(frame.sent, frame.depth, frame.position.path[frame.depth], answer),)
    caller.unread += 1
    caller.children -= 1


def _turn_ended(state: State, event: ev.TurnEnded) -> None:
    if event.position:
        _require_unwound(state, event)
        state.home, state.frames = event.position, {}
    _require(not pending(state), event, "a call has no result")
    state.status, state.closing, state.owner = event.status, None, event.owner


def _open(state: State, event: ev.Event, agent: str, position: ev.Position) -> Frame:
    return Frame(event.seq, agent, position, state.clock, queue=position.branches)


def _frame(state: State, event: ev.Event) -> Frame:
    frame = state.frames.get(event.frame)
    if frame is None or frame.agent != event.agent:
        raise _broken(event, f"{event.agent!r} has no such visit")
    return frame


def _active(state: State, event: ev.Event) -> Frame:
    frame = _frame(state, event)
    if frame.children or frame.queue:
        raise _broken(event, "that agent is not active")
    return frame


def _advance(
    frame: Frame, event: Any, before: tuple[Phase, ...], after: Phase, **changes: Any
) -> None:
    open = frame.calls.get(event.call)
    if open is None or open.phase not in before:
        raise _broken(event, "its call is not waiting for that")
    frame.calls[event.call] = open._replace(phase=after, **changes)


def _close(frame: Frame, event: Any) -> None:
    if event.call is not None:
        _require(frame.calls.pop(event.call, None) is not None, event, "its call is not open")


def _require_unwound(state: State, event: ev.Event) -> None:
    for frame in state.frames.values():
        _require(not frame.calls and not frame.children, event, "a call has no result")


def _require(holds: bool, event: ev.Event, problem: str) -> None:
    if not holds:
        raise _broken(event, problem)


def _broken(event: ev.Event, problem: str) -> StoreError:
    return StoreError(f"Event {event.seq} ({event.type}) does not fit the log: {problem}.")
