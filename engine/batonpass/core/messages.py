"""What passes between the engine and a model: a request, a reply and their parts."""

from __future__ import annotations

import base64
import mimetypes
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any, Literal, Protocol

from pydantic import BaseModel, ConfigDict
from pydantic_core import to_json

TRANSFER_TOOL = "transfer_to_agent"


class Record(BaseModel):
    """Frozen data that is stored in the log or crosses a process boundary."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class Tokens(Record):
    """What one model call used. The last three are parts of the first two, not additions."""

    input: int
    output: int
    cached: int = 0
    cache_write: int = 0
    reasoning: int = 0


class Native(Record):
    """A provider's opaque state, such as reasoning or signatures. Only `origin` gets it back."""

    origin: str
    data: Any


class Attachment(Record):
    """An image or a file in a user message. `url` is a `data:` URL or a web address."""

    url: str
    media_type: str
    name: str = "attachment"

    @classmethod
    def from_bytes(cls, data: bytes, media_type: str, name: str = "attachment") -> Attachment:
        """Attach `data`, which is stored in the log."""
        url = f"data:{media_type};base64,{base64.b64encode(data).decode()}"
        return cls(url=url, media_type=media_type, name=name)

    @classmethod
    def from_file(cls, path: str | PathLike[str]) -> Attachment:
        """Attach a file. Its ending gives the media type."""
        file = Path(path)
        media_type = mimetypes.guess_type(file.name)[0] or "application/octet-stream"
        return cls.from_bytes(file.read_bytes(), media_type, file.name)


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
    """

    agent: str
    messages: Sequence[Message]
    tools: Sequence[ToolSpec] = ()
    targets: Sequence[str] = ()
    user_text: str = ""
    task: str | None = None
    output: type[BaseModel] | None = None
    conversation: str = ""


@dataclass(frozen=True, slots=True)
class Reply:
    """A model's reply. Build one with `say`, `call` and `transfer`, joined with `+`.

    `usage` is None when unknown. `model` names the model that answered, if it is not the one
    that was asked.
    """

    text: str = ""
    calls: tuple[ToolCall, ...] = ()
    usage: Tokens | None = None
    native: Native | None = None
    model: str | None = None

    def __add__(self, other: Reply) -> Reply:
        return Reply(
            self.text + other.text,
            self.calls + other.calls,
            other.usage or self.usage,
            other.native or self.native,
            other.model or self.model,
        )


class Model(Protocol):
    """What the runner needs of a model. If it has `async aclose()`, the runner calls that too."""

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
