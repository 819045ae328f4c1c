"""What a caller can send to a conversation. Commands are data, so they cross any boundary."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal, TypeAlias

from batonpass.core.errors import CommandRefused
from batonpass.core.messages import Attachment


@dataclass(frozen=True, slots=True)
class Send:
    """A user message, with any images or files. A plain string means `Send(text)`."""

    text: str
    attachments: Sequence[Attachment] = ()
    type: Literal["send"] = field(default="send", kw_only=True, repr=False)


@dataclass(frozen=True, slots=True)
class Approve:
    """Let the call that approval `id` names run."""

    id: str
    type: Literal["approve"] = field(default="approve", kw_only=True, repr=False)


@dataclass(frozen=True, slots=True)
class Reject:
    """Refuse the call that approval `id` names. The model is told `reason`."""

    id: str
    reason: str = ""
    type: Literal["reject"] = field(default="reject", kw_only=True, repr=False)


@dataclass(frozen=True, slots=True)
class Resume:
    """Continue a crashed turn, try again after one that did not finish, or repeat a pause."""

    type: Literal["resume"] = field(default="resume", kw_only=True, repr=False)


@dataclass(frozen=True, slots=True)
class TakeOver:
    """Make the person named `by` the owner."""

    by: str
    type: Literal["take_over"] = field(default="take_over", kw_only=True, repr=False)


@dataclass(frozen=True, slots=True)
class HumanReply:
    """Write to the user, as the person who holds the conversation."""

    text: str
    type: Literal["human_reply"] = field(default="human_reply", kw_only=True, repr=False)


@dataclass(frozen=True, slots=True)
class GiveBack:
    """Give the conversation to the agent `to`; by default, to whoever would have been owner."""

    to: str | None = None
    type: Literal["give_back"] = field(default="give_back", kw_only=True, repr=False)


Command: TypeAlias = Send | Approve | Reject | Resume | TakeOver | HumanReply | GiveBack


def as_command(input: str | Command) -> Command:
    command = Send(input) if isinstance(input, str) else input
    if not isinstance(command, Command):
        raise CommandRefused(f"{input!r} is neither text nor a command such as Resume().")
    return command
