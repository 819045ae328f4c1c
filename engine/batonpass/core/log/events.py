"""The log's vocabulary. A conversation is a list of these events and nothing else.

A *frame* is one visit by one agent. Its id is the `seq` of the event that opened it: a
`user_message`, a `resumed` or a `transferred`. Frame 0 means that no visit is concerned.
"""

from typing import Annotated, Any, Literal, TypeAlias, get_args

from pydantic import Field

from batonpass.core.log.frozen import FrozenObject
from batonpass.core.messages import Attachment, Native, Record, Tokens

TurnStatus: TypeAlias = Literal[
    "replied", "paused", "with_human", "given_back", "stopped", "cancelled", "failed"
]
VisitStatus: TypeAlias = Literal["ok", "empty", "failed", "stopped", "cancelled"]
CallStatus: TypeAlias = Literal["ok", "error", "transferred", "refused", "skipped", "unknown"]
ApprovalDecision: TypeAlias = Literal["approved", "rejected", "void"]
TransferKind: TypeAlias = Literal[
    "handoff", "route", "fallback", "step", "delegation", "branch", "takeover", "give_back", "reset"
]


class Position(Record):
    """Where in the team a visit takes place.

    `path` holds the member names that lead there from the root, and `memory` the state of each
    pattern on the way. `branches` is set where a pattern itself waits for members, each with
    its task. `allowed` is set where a packet narrowed the agent's tools.
    """

    path: tuple[str, ...]
    memory: tuple[Any, ...] = ()
    branches: tuple[tuple[str, str | None], ...] = ()
    allowed: tuple[str, ...] | None = None


class Call(Record):
    """One call of a model's reply, as the engine read it.

    `arguments` is what the model wrote, or empty with the text in `raw` if that was no JSON
    object. `changed` replaces it when validation or a hook altered it. A call with a `problem`
    is refused, and a `gated` one needs approval. `value` is a transfer's task, a question for
    the user or an action's argument.
    """

    id: str
    name: str
    arguments: FrozenObject
    kind: Literal["tool", "transfer", "question", "action"] = "tool"
    raw: str | None = None
    changed: FrozenObject | None = None
    problem: str | None = None
    gated: bool = False
    target: str | None = None
    value: str | None = None
    packet: FrozenObject | None = None

    @property
    def effective(self) -> dict[str, Any]:
        """The arguments that the call runs with."""
        return self.arguments if self.changed is None else self.changed


class Approval(Record):
    """A request for a person's decision, bound to one call and its arguments."""

    id: str
    agent: str
    tool: str
    arguments: FrozenObject
    expires: float | None = None


class BaseEvent(Record):
    """`seq` and `turn` count from 1; `at` is Unix time. `message_id` marks a turn's first event."""

    seq: int
    turn: int
    agent: str
    frame: int
    at: float
    message_id: str | None = None


class UserMessage(BaseEvent):
    """The user wrote to `agent`. With a `position`, this opens that agent's visit."""

    type: Literal["user_message"] = "user_message"
    text: str
    attachments: tuple[Attachment, ...] = ()
    position: Position | None = None


class Resumed(BaseEvent):
    """`Resume()` was accepted. With a `position`, the agents try again from there."""

    type: Literal["resumed"] = "resumed"
    position: Position | None = None


class ModelCalled(BaseEvent):
    """The agent's model is being asked."""

    type: Literal["model_called"] = "model_called"


class ModelEvent(BaseEvent):
    """How a model call ended. `usage` and `cost` are None when unknown."""

    model: str = ""
    usage: Tokens | None = None
    cost: float | None = None


class ModelReplied(ModelEvent):
    """The model answered. With a `fault`, the answer is not accepted, and `problem` says why."""

    type: Literal["model_replied"] = "model_replied"
    text: str = ""
    calls: tuple[Call, ...] = ()
    native: Native | None = None
    fault: Literal["invalid", "refused"] | None = None
    problem: str = ""


class ModelFailed(ModelEvent):
    """The model gave no reply: it `failed`, or a hook or a deadline `stopped` the call."""

    type: Literal["model_failed"] = "model_failed"
    status: Literal["failed", "stopped"] = "failed"
    error: str


class Summarised(ModelEvent):
    """From here on, `text` stands in the agent's view for the events up to seq `through`."""

    type: Literal["summarised"] = "summarised"
    text: str
    through: int


class Retried(BaseEvent):
    """The agent's answer was not delivered. It is asked again, with `note`."""

    type: Literal["retried"] = "retried"
    cause: Literal["empty", "invalid", "refused", "pattern"]
    note: str


class ToolStarted(BaseEvent):
    """A tool is about to run. This is stored first."""

    type: Literal["tool_started"] = "tool_started"
    call: str
    tool: str
    arguments: FrozenObject


class ToolFinished(BaseEvent):
    """A call got its result. A `refused` or `skipped` call never started.

    `rule` names the rule that refused it. `transfer` is the transfer that the tool asked for.
    """

    type: Literal["tool_finished"] = "tool_finished"
    call: str
    tool: str
    status: CallStatus
    result: str
    rule: str | None = None
    transfer: Call | None = None

    @property
    def ok(self) -> bool:
        """Whether the tool ran and succeeded."""
        return self.status == "ok"


class Acted(BaseEvent):
    """The agent ended its visit with an action that a pattern offers, such as `exit_loop`."""

    type: Literal["acted"] = "acted"
    call: str
    action: str
    value: str


class Transferred(BaseEvent):
    """Control moved from `source` to `target`, who is a person if `position` is None.

    A `delegation` or a `branch` will return; the pattern that made it lies `depth` levels below
    the root. `answer` is what the step before produced. An `isolated` visit starts a context of
    its own, and a `parallel` one has siblings that run beside it.
    """

    type: Literal["transferred"] = "transferred"
    source: str
    target: str
    kind: TransferKind
    position: Position | None = None
    call: str | None = None
    task: str | None = None
    packet: FrozenObject | None = None
    answer: str | None = None
    depth: int = 0
    isolated: bool = False
    parallel: bool = False


class TransferRefused(BaseEvent):
    """A transfer that a tool or a pattern asked for did not happen."""

    type: Literal["transfer_refused"] = "transfer_refused"
    source: str
    target: str
    reason: str
    call: str | None = None
    rule: str | None = None


class Returned(BaseEvent):
    """Control came back to the caller, `target`, with `author`'s answer or why there is none."""

    type: Literal["returned"] = "returned"
    source: str
    target: str
    status: VisitStatus
    text: str
    author: str
    call: str | None = None

    @property
    def ok(self) -> bool:
        """Whether the member finished with an answer."""
        return self.status == "ok"


class ApprovalRequested(BaseEvent):
    """A call waits for a person's decision."""

    type: Literal["approval_requested"] = "approval_requested"
    id: str
    call: str
    tool: str
    arguments: FrozenObject
    expires: float | None = None


class ApprovalDecided(BaseEvent):
    """A request was approved or rejected, or became void."""

    type: Literal["approval_decided"] = "approval_decided"
    id: str
    call: str
    decision: ApprovalDecision
    reason: str = ""


class Replied(BaseEvent):
    """`agent` replied to the user, in the words of `author`. With a `call`, it asks a question."""

    type: Literal["replied"] = "replied"
    text: str
    author: str
    call: str | None = None


class HumanReplied(BaseEvent):
    """The person who holds the conversation wrote to the user."""

    type: Literal["human_replied"] = "human_replied"
    text: str


class TurnEnded(BaseEvent):
    """The turn is over and `owner` gets the next message.

    `position` is where the next visit opens. It is None while frames stay open, for an approval
    or for the user's answer to a question.
    """

    type: Literal["turn_ended"] = "turn_ended"
    status: TurnStatus
    owner: str
    reason: str | None = None
    position: Position | None = None
    approvals: tuple[Approval, ...] = ()


class TextDelta(BaseEvent):
    """Text as it arrives; live only, never stored. `seq` is that of the last stored event.

    `to_user` is true when this agent's answer would be the reply.
    """

    type: Literal["text_delta"] = "text_delta"
    text: str
    to_user: bool


Event: TypeAlias = Annotated[
    UserMessage
    | Resumed
    | ModelCalled
    | ModelReplied
    | ModelFailed
    | Summarised
    | Retried
    | ToolStarted
    | ToolFinished
    | Acted
    | Transferred
    | TransferRefused
    | Returned
    | ApprovalRequested
    | ApprovalDecided
    | Replied
    | HumanReplied
    | TurnEnded
    | TextDelta,
    Field(discriminator="type"),
]
STORED_TYPES = tuple(
    kind.model_fields["type"].default
    for kind in get_args(get_args(Event)[0])
    if kind is not TextDelta
)
