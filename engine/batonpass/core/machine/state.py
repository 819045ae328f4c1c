"""What is known of a conversation after some events. `fold` holds every change to it."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, fields
from operator import attrgetter
from typing import Any, Literal, NamedTuple

from batonpass.core.log import events as ev
from batonpass.core.log.nesting import Delegations
from batonpass.core.log.records import Attachment, Citation
from batonpass.core.log.table import EMPTY, Table
from batonpass.core.log.writes import StoredData
from batonpass.core.machine.effects import Effect
from batonpass.core.machine.frame_table import FrameTable
from batonpass.core.machine.phases import READY, Phase


def call_id(seq: int, index: int) -> str:
    """Unique in a conversation, and nine letters or digits, which every provider accepts."""
    return f"{seq:06x}{index:03x}"


def is_step_call(event: ev.ToolStarted | ev.ToolFinished | ev.ApprovalRequested) -> bool:
    """A step's call is numbered after its visit, and any other after a model's event."""
    return event.call == call_id(event.frame, 0)


class OpenCall(NamedTuple):
    """A call that has no result yet."""

    call: ev.Call
    phase: Phase = "new"
    by_tool: bool = False
    """Whether this is a transfer that the call's tool returned."""
    approval: ev.Approval | None = None
    """The latest request for a decision on it."""
    asked_in: int = 0
    """The turn that made that request."""
    denial: str = ""
    """The reason given, once it is denied."""
    rejected: bool = False
    """Whether a person denied it. Otherwise its request became void."""
    work: str = ""
    """Once it has started, what its idempotency key is made from."""
    job: str | None = None
    """The id of the job that it has opened."""
    rerun: bool = False
    """Whether it runs again after a crash. Its first run may have taken effect."""
    lifted: tuple[str, ...] = ()
    """The rules that approvals have lifted for it."""
    unchecked: bool = False
    """Whether it is a step's call that hooks and its `approval` function have yet to judge."""


class OpenJob(NamedTuple):
    job: ev.Job
    call: ev.Call
    """The first call that began it."""
    work: str


class Files(NamedTuple):
    """The files and the sources of the message that the agents are working on."""

    from_user: tuple[Attachment, ...] = ()
    attached: tuple[Attachment, ...] = ()
    """Those that tools have attached to the next reply."""
    of_answers: Mapping[tuple[str, str], tuple[Attachment, ...]] = {}
    """Those that final tools and steps returned, by the author and the text of their answer."""
    cited: tuple[Citation, ...] = ()
    """The sources that models have given, for the next reply."""


class Doubt(NamedTuple):
    """A call that may have taken effect, and has no result that says so."""

    tool: str
    work: str
    outlasts_message: bool
    """Whether a new message closed it. The user has not been told, so it stays for that turn."""


class StepStart(NamedTuple):
    """Where a step stood when it started."""

    work: str
    surroundings: str | None
    position: ev.Position
    delegated_seq: int


class Ending(NamedTuple):
    """How a visit ended, kept until that is delivered or set aside."""

    status: ev.VisitStatus | Literal["invalid", "refused"]
    text: str
    """The answer, or the reason why there is none."""
    author: str
    action: str | None = None
    """The pattern's action that ended the visit, if one did."""
    plain_text: bool = False
    """Whether it is a step's text, which must not be read as a value."""
    files: tuple[Attachment, ...] = ()
    """Those that a final tool or a step returned with it."""


class Return(NamedTuple):
    """What came back from a member. Returns sort in the order in which the members were sent."""

    delegated_seq: int
    level: int
    """How many levels below the root the pattern lies that sent the member."""
    member: str
    ending: Ending


class WaitingCall(NamedTuple):
    """A call whose request for a decision is open."""

    frame: Frame
    call: str
    approval: ev.Approval


class Home(NamedTuple):
    """Where a new message goes, in terms that hold whatever becomes of the team."""

    position: ev.Position | None
    """None for the team's entry."""
    senders: tuple[tuple[str, ...], ...] | None = None
    """Set if `position` is that of an open visit, so that its pattern says who comes next."""


class Assignment(NamedTuple):
    """What a visit was given, and by whom. `Resume()` may give the same to a new visit."""

    key: str = ""
    """Names this piece of work, and stays the same when `Resume()` has it done again."""
    task: str | None = None
    previous: Ending | None = None
    """The answer that the member before handed on."""
    entered_by: str | None = None
    """For a fork, the agent who passed control straight into it."""
    senders: tuple[tuple[str, ...], ...] = ()
    """The seats of the agents who chose to pass the conversation along to it, in order."""


class ReturnAddress(NamedTuple):
    """Who waits for a visit. A frame that replaces another inherits its address."""

    delegations: Delegations = ()
    """Every delegation that the visit lies in. The other fields are read from these."""
    parent: int = 0
    """The caller's frame, or 0 if this is the root."""
    delegated_seq: int = 0
    """The `seq` of the transfer by which the caller sent it."""
    caller_level: int = -1
    """The level of the pattern that waits for it. Control cannot leave that pattern."""
    call: str | None = None
    """The caller's call that waits for it."""
    caller_task: str | None = None
    """The task that the caller gave."""
    parallel: bool = False
    """Whether it, or a caller of it, has siblings that run beside it."""


class StepProgress(NamedTuple):
    """What a step's visit carries from one of its calls to the next."""

    answered: bool = False
    """Whether the user has answered its question."""
    memo: Mapping[str, Any] | None = None
    """What it has kept from its last call."""
    shares_memo: bool = False
    """Whether its running call is the one that may read and replace the memo in `State.memos`."""


NO_ASSIGNMENT, NO_CALLER, NO_PROGRESS = Assignment(), ReturnAddress(), StepProgress()


@dataclass(slots=True)
class Counts:
    """What limits and budgets count, of a message and of a visit alike."""

    began: float = 0.0
    """The state's `clock` when the counting began."""
    model_calls: int = 0
    tokens: int = 0
    cost: float = 0.0


@dataclass(slots=True)
class VisitCounts(Counts):
    """Its tokens and cost include all that it delegated. Its model calls leave out summaries."""

    handoffs: tuple[tuple[str, str], ...] = ()
    """The source and target of each call by which control was passed along to it."""
    last_delegation: object = None
    """The target, task and packet of its latest delegation."""
    repeats: int = 0
    """How many times in a row it has made that same delegation."""


@dataclass(slots=True)
class MessageCounts(Counts):
    """What has been spent since the user's message."""

    transfers: int = 0
    moves: int = 0
    tool_calls: int = 0
    idle: int = 0
    """The model calls since a tool last started."""
    visits: tuple[str, ...] = ()
    """The agent of each visit."""


@dataclass(slots=True)
class PastWork:
    """What keeps work from being done twice."""

    doubts: Mapping[Hashable, Doubt] = field(default_factory=dict)
    """By `likeness`, the calls that may not be repeated until the user's next message."""
    committed: frozenset[str] = frozenset()
    """The pieces of work whose writes have been stored."""
    step_starts: Mapping[tuple[str, str | None], StepStart] = field(default_factory=dict)
    """By step and task, the latest start for the user's message."""
    step_work: Mapping[str, str] = field(default_factory=dict)
    """For each step's own piece of work, the one that it did: that, or an earlier one in doubt."""
    steps_started: Mapping[str, int] = field(default_factory=dict)
    """Each step that has started for the user's message, with the `seq` of its latest start."""
    forks: Table = EMPTY
    """By the key of each fork that was made for the user's message, the keys of its branches."""
    last_visit: Frame | None = None
    """The root frame with which the last turn ended, if a step had started."""


@dataclass(slots=True)
class Frame:
    """One open visit by an agent, or by a pattern that waits for its branches."""

    id: int
    """The `seq` of the event that opened it."""
    agent: str
    position: ev.Position
    assignment: Assignment = NO_ASSIGNMENT
    address: ReturnAddress = NO_CALLER
    counts: VisitCounts = field(default_factory=VisitCounts)
    step: StepProgress = NO_PROGRESS

    # Its progress, from which `settle` reads what it does next.
    model_call_seq: int = 0
    """The `seq` of the model call in flight, or 0."""
    calls: dict[str, OpenCall] = field(default_factory=dict)
    """The latest reply's open calls, by id."""
    queue: tuple[tuple[str, str | None], ...] = ()
    """A fork's branches that have yet to start."""
    children: int = 0
    """How many delegations or branches have yet to return."""
    returns: tuple[Return, ...] = ()
    unread: int = 0
    """How many of `returns` came since the agent was last asked."""
    ending: Ending | None = None
    final_call: str = ""
    """The call of the final tool whose result `ending` is."""
    retries: tuple[str, ...] = ()
    """The cause of each time that the agent was asked again."""
    asking: bool = False
    """Whether it waits for the user's answer to its question."""

    def copy(self) -> Frame:
        frame = Frame(*_frame_fields(self))
        frame.counts = VisitCounts(*_visit_counts_fields(self.counts))
        frame.calls = self.calls.copy()
        return frame

    @property
    def waits_for_calls(self) -> bool:
        """Whether it has open calls, none of which the machine can move on."""
        for open_call in self.calls.values():
            if open_call.phase in READY:
                return False
        return bool(self.calls)

    @property
    def has_model(self) -> bool:
        """A step and a fork have none, so they cannot be asked again or told what they did."""
        return not (self.position.step or self.position.branches)


@dataclass(slots=True)
class State:
    seq: int = 0
    """Of the last event, as are `turn` and `at`."""
    turn: int = 0
    at: float = 0.0
    clock: float = 0.0
    """Seconds spent in turns. It stands still between them, so a pause costs no time."""
    status: ev.TurnStatus | Literal["running"] | None = None
    """How the last turn ended. A turn that crashed is still `running`."""
    closing: ev.TurnStatus | None = None
    """Set once the turn is decided, and only its `turn_ended` is missing."""
    user: str | None = None
    """The user to whom the conversation is bound."""
    team: str | None = None
    """The name of the team that got the last message. Format 1 did not record it."""
    owner: str = ""
    human: bool = False
    """Whether the owner is a person."""
    home: ev.Position | None = None
    """Where the next visit opens."""
    narrowed: Mapping[str, tuple[str, ...] | None] = field(default_factory=dict)
    """By agent, the tools that its last packet allowed."""
    frames: FrameTable[Frame] = field(default_factory=FrameTable)
    rules: tuple[Any, ...] = ()
    """The state of each enforced rule."""
    data: StoredData = field(default_factory=dict)
    blocked: bool = False
    """Whether the last turn is that of a message which a hook turned away."""
    user_text: str = ""
    """The latest message that was let through."""
    memos: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    """By step, what it keeps from one visit to the next."""
    jobs: Mapping[str, OpenJob] = field(default_factory=dict)
    """By id, the open ones."""
    files: Files = field(default_factory=Files)
    last_status: ev.TurnStatus | None = None
    """How the last turn ended that was not turned away by a hook."""
    receivers: Table = EMPTY
    """By each turn that began with a message, its `Home`, or False if a person got it."""
    past: PastWork = field(default_factory=PastWork)
    counts: MessageCounts = field(default_factory=MessageCounts)
    call_queue: Any = field(default=None, init=False, compare=False, repr=False)
    """The `CallQueue` that one decision leaves for the next. It is an index; a copy has none."""

    def copy(self) -> State:
        """Copies what `fold` changes in place. All else it replaces whole, so that is shared."""
        state = State(*_state_fields(self))
        state.past = PastWork(*_past_fields(self.past))
        state.counts = MessageCounts(*_message_counts_fields(self.counts))
        state.frames = self.frames.copy()
        return state

    @property
    def root(self) -> Frame | None:
        for frame in self.frames.to_read():
            if not frame.address.parent:
                return self.frames[frame.id]
        return None

    @property
    def next_home(self) -> Home:
        root = self.root
        return Home(root.position, root.assignment.senders) if root else Home(self.home)

    @property
    def asker(self) -> Frame | None:
        """The frame that waits for the user's answer to its question."""
        for frame in self.frames.to_read():
            if frame.asking:
                return self.frames[frame.id]
        return None

    def lineage(self, frame: Frame) -> list[Frame]:
        """`frame` and its callers, innermost first."""
        chain = [frame]
        while chain[-1].address.parent:
            chain.append(self.frames[chain[-1].address.parent])
        return chain

    def requests(self) -> list[ev.Approval]:
        return [open_call.approval for open_call in self.calls_awaiting() if open_call.approval]

    def calls_awaiting(self) -> list[OpenCall]:
        frames = self.frames.to_read()
        return [call for f in frames for call in f.calls.values() if call.phase == "awaiting"]

    def waiting_for(self, request_id: str) -> WaitingCall | None:
        for frame in self.frames.to_read():
            for id, call in frame.calls.items():
                if call.phase == "awaiting" and call.approval and call.approval.id == request_id:
                    return WaitingCall(self.frames[frame.id], id, call.approval)
        return None

    def awaiting(self) -> list[WaitingCall]:
        return [
            WaitingCall(frame, id, open_call.approval)
            for frame in self.frames.values()
            for id, open_call in frame.calls.items()
            if open_call.approval and open_call.phase == "awaiting"
        ]


# Every decision copies the state, and these are several times as quick as `copy.copy`.
_state_fields = attrgetter(*(f.name for f in fields(State) if f.init))
_past_fields = attrgetter(*(f.name for f in fields(PastWork)))
_message_counts_fields = attrgetter(*(f.name for f in fields(MessageCounts)))
_frame_fields = attrgetter(*(f.name for f in fields(Frame)))
_visit_counts_fields = attrgetter(*(f.name for f in fields(VisitCounts)))


def pending(state: State) -> list[Effect]:
    """The model calls and tool calls that have begun and have no result, and the checks due."""
    return list(effects_due(state))


def effects_due(state: State) -> Iterator[Effect]:
    for frame in state.frames.to_read():
        if frame.model_call_seq:
            yield Effect(frame.id, frame.model_call_seq)
        for id, open_call in frame.calls.items():
            if open_call.phase == "running":
                yield Effect(frame.id, 0, id)
            elif open_call.unchecked and state.status == "running":
                yield Effect(frame.id, 0, id, check=True)


def newly_due(state: State, events: Iterable[ev.Event]) -> list[Effect]:
    """Those of `pending` that `events` made due, if they followed from reports."""
    if state.status != "running":
        return []
    due = []
    for event in events:
        if event.type == "model_called":
            due.append(Effect(event.frame, event.seq))
        elif event.type == "tool_started":
            due.append(Effect(event.frame, 0, event.call))
        elif event.type == "transferred":
            due.append(Effect(event.seq, 0, call_id(event.seq, 0), check=True))
    return [effect for effect in due if _is_due(state, effect)]


def _is_due(state: State, effect: Effect) -> bool:
    frame = state.frames.get(effect.frame)
    if frame is None:
        return False
    if effect.call is None:
        return True
    open_call = frame.calls.get(effect.call)
    if open_call is None:
        return False
    return open_call.unchecked if effect.check else open_call.phase == "running"
