"""What passes between the engine and a model: a request, a reply and their parts."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol

from pydantic_core import to_json

from batonpass.core.log.records import Attachment, Native, Tokens

TRANSFER_TOOL = "transfer_to_agent"


@dataclass(frozen=True, slots=True)
class ToolCall:
    """A call as a model writes it. In a request, `id` is set and `arguments` is a JSON object."""

    name: str
    arguments: str = "{}"
    id: str = ""


@dataclass(frozen=True, slots=True)
class ToolSpec:
    """A tool as a model is told of it. `parameters` is a JSON Schema."""

    name: str
    description: str
    parameters: dict[str, Any]


@dataclass(frozen=True, slots=True, weakref_slot=True)
class Message:
    """One message of an agent's view."""

    role: Literal["system", "user", "assistant", "tool"]
    text: str
    calls: tuple[ToolCall, ...] = ()
    call_id: str | None = None
    attachments: tuple[Attachment, ...] = ()
    native: Native | None = None


@dataclass(frozen=True, slots=True)
class Request:
    """Everything that one agent is shown for one model call.

    `messages` opens with the instructions, if there are any, as `system`. `user_text` is the
    latest user message in the view, or the task where the agent is isolated. `targets` names
    who the agent may transfer to. `output` is the type that its final answer must have.
    If `on_reasoning` is set, a model may pass it its reasoning as that arrives.
    """

    agent: str
    messages: Sequence[Message]
    tools: Sequence[ToolSpec] = ()
    targets: Sequence[str] = ()
    user_text: str = ""
    task: str | None = None
    output: Any = None
    conversation: str = ""
    on_reasoning: Callable[[str], None] | None = field(default=None, compare=False, repr=False)


@dataclass(frozen=True, slots=True)
class Reply:
    """A model's reply. Build one with `say`, `call` and `transfer`, joined with `+`.

    `usage` is None when unknown. `model` names the model that answered, if it is not the one
    that was asked, and `provider` then says whose that model is.
    """

    text: str = ""
    calls: tuple[ToolCall, ...] = ()
    usage: Tokens | None = None
    native: Native | None = None
    model: str | None = None
    provider: str | None = field(default=None, compare=False)

    def __add__(self, other: Reply) -> Reply:
        return Reply(
            self.text + other.text,
            self.calls + other.calls,
            other.usage or self.usage,
            other.native or self.native,
            other.model or self.model,
            other.provider or self.provider,
        )


class Model(Protocol):
    """What the runner needs of a model.

    If it has `async aclose()`, the runner calls that too. If it has a `provider`, such as
    `"anthropic"`, events and spans record it.
    """

    @property
    def name(self) -> str:
        """The name that events record and that prices are looked up by."""

    async def respond(self, request: Request, on_text: Callable[[str], None] | None) -> Reply:
        """Answer `request`, or raise. If `on_text` is given, pass it text as it arrives."""


def say(text: str) -> Reply:
    """A reply in words."""
    return Reply(text)


def call(tool: str, /, **arguments: Any) -> Reply:
    """A reply that calls a tool."""
    return Reply(calls=(ToolCall(tool, to_json(arguments).decode()),))


def transfer(agent_name: str, task: str | None = None, **packet: Any) -> Reply:
    """A reply that transfers to `agent_name`. A tool that declares `transfers` may return it too.

    Further keywords are the fields of the receiver's `Packet`.
    """
    if task is not None:
        packet["task"] = task
    return call(TRANSFER_TOOL, agent_name=agent_name, **packet)
