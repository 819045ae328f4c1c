"""What the core asks the runtime to do, and the results that it takes back."""

from dataclasses import dataclass
from typing import Literal, NamedTuple, TypeAlias, TypedDict

from batonpass.core.log.events import Call, CallStatus
from batonpass.core.log.records import Attachment, Native, Tokens


class Effect(NamedTuple):
    """Work that is due in `frame`: the tool `call` with this id, or else the model call `seq`."""

    frame: int
    seq: int
    call: str | None = None


class Bill(TypedDict, total=False):
    model: str
    usage: Tokens | None
    cost: float | None
    cut_to: int | None
    provider: str | None


@dataclass(slots=True)
class ModelAnswered:
    frame: int
    bill: Bill
    text: str = ""
    calls: tuple[Call, ...] = ()
    native: Native | None = None
    fault: Literal["invalid", "refused"] | None = None
    problem: str = ""


@dataclass(slots=True)
class ModelErred:
    frame: int
    bill: Bill
    error: str
    status: Literal["failed", "stopped"] = "failed"
    error_type: str | None = None


@dataclass(slots=True)
class SummaryWritten:
    frame: int
    bill: Bill
    text: str
    through: int
    error: str | None = None


@dataclass(slots=True)
class ToolReturned:
    frame: int
    call: str
    status: CallStatus
    result: str
    transfer: Call | None = None
    attachments: tuple[Attachment, ...] = ()


@dataclass(slots=True)
class Interrupted:
    """The turn was cancelled, and nothing of it runs any more."""


EffectResult: TypeAlias = ModelAnswered | ModelErred | SummaryWritten | ToolReturned | Interrupted
