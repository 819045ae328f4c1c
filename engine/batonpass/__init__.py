"""batonpass decides which agent holds a conversation, and records it."""

from collections.abc import Callable
from importlib import import_module

from batonpass.core.errors import (
    BatonpassError,
    CommandRefused,
    ConversationBusy,
    ModelError,
    StoreError,
    TeamError,
    ToolError,
)
from batonpass.core.log.commands import (
    Approve,
    Command,
    GiveBack,
    HumanReply,
    Reject,
    Resume,
    Send,
    TakeOver,
)
from batonpass.core.log.events import (
    Acted,
    Approval,
    ApprovalDecided,
    ApprovalRequested,
    Event,
    HumanReplied,
    ModelCalled,
    ModelFailed,
    ModelReplied,
    Replied,
    Resumed,
    Retried,
    Returned,
    Summarised,
    TextDelta,
    ToolFinished,
    ToolStarted,
    Transferred,
    TransferRefused,
    TurnEnded,
    UserMessage,
)
from batonpass.core.messages import (
    Attachment,
    Message,
    Model,
    Reply,
    Request,
    Tokens,
    ToolCall,
    ToolSpec,
    call,
    say,
    transfer,
)
from batonpass.core.team.agent import Agent, Evidence, Finding, Human
from batonpass.core.team.context import Brief, Isolated, Packet, Shared, Summary, Window
from batonpass.core.team.limits import Budget, Limits, Price
from batonpass.core.team.pattern import (
    Action,
    Fork,
    Member,
    Move,
    Outcome,
    Pattern,
    Pop,
    Push,
    Replace,
    Retry,
    Teammate,
    Visit,
)
from batonpass.core.team.tools import Tool, ToolContext, tool
from batonpass.models.function import FunctionModel
from batonpass.models.intent import IntentModel
from batonpass.models.openai import OpenAIModel
from batonpass.runtime.conversation import ConversationState
from batonpass.runtime.hooks import Hooks, Refuse
from batonpass.runtime.result import Result, RunFailed, Usage
from batonpass.runtime.runner import Runner
from batonpass.runtime.stream import Stream
from batonpass.stores.memory import MemoryStore
from batonpass.stores.sql.postgres import PostgresStore
from batonpass.stores.sql.sqlite import SQLiteStore


def _drawn_by(function: str) -> Callable[[object], str]:
    return lambda self: str(getattr(import_module("batonpass.diagrams.notebook"), function)(self))


# Notebooks look for this method. It is attached here so that the core knows nothing of drawing.
for _kind, _function in {Agent: "team", Pattern: "team", Runner: "team", Result: "result"}.items():
    setattr(_kind, "_repr_html_", _drawn_by(f"{_function}_html"))  # noqa: B010

__all__ = [
    "Acted",
    "Action",
    "Agent",
    "Approval",
    "ApprovalDecided",
    "ApprovalRequested",
    "Approve",
    "Attachment",
    "BatonpassError",
    "Brief",
    "Budget",
    "Command",
    "CommandRefused",
    "ConversationBusy",
    "ConversationState",
    "Event",
    "Evidence",
    "Finding",
    "Fork",
    "FunctionModel",
    "GiveBack",
    "Hooks",
    "Human",
    "HumanReplied",
    "HumanReply",
    "IntentModel",
    "Isolated",
    "Limits",
    "Member",
    "MemoryStore",
    "Message",
    "Model",
    "ModelCalled",
    "ModelError",
    "ModelFailed",
    "ModelReplied",
    "Move",
    "OpenAIModel",
    "Outcome",
    "Packet",
    "Pattern",
    "Pop",
    "PostgresStore",
    "Price",
    "Push",
    "Refuse",
    "Reject",
    "Replace",
    "Replied",
    "Reply",
    "Request",
    "Result",
    "Resume",
    "Resumed",
    "Retried",
    "Retry",
    "Returned",
    "RunFailed",
    "Runner",
    "SQLiteStore",
    "Send",
    "Shared",
    "StoreError",
    "Stream",
    "Summarised",
    "Summary",
    "TakeOver",
    "TeamError",
    "Teammate",
    "TextDelta",
    "Tokens",
    "Tool",
    "ToolCall",
    "ToolContext",
    "ToolError",
    "ToolFinished",
    "ToolSpec",
    "ToolStarted",
    "TransferRefused",
    "Transferred",
    "TurnEnded",
    "Usage",
    "UserMessage",
    "Visit",
    "Window",
    "call",
    "say",
    "tool",
    "transfer",
]
