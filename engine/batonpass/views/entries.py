"""The parts of a transcript, and what a view needs to know of the visits that made them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from batonpass.core.log import events as ev
from batonpass.core.log.nesting import Delegations
from batonpass.core.log.records import Attachment
from batonpass.core.log.sight import OPEN_ROOM, Audience, Room
from batonpass.core.messages import Message
from batonpass.views import wording


class CurrentMessage(NamedTuple):
    """The user's message that the agents are working on."""

    said: tuple[Message, ...] = ()
    seq: int = 0
    start: int = 0
    """The index of the first entry after it."""
    retried: int = 0
    """The `seq` of the `resumed` by which they try again, or 0."""
    files: tuple[Attachment, ...] = ()
    """Those of the user's latest message."""
    first_seq: int = 0
    """The `seq` of the message, or of an earlier one of `ended_jobs`, which was only stored."""
    ended_jobs: tuple[Entry, ...] = ()
    """The ends of jobs that stand beside it, or in its place."""


@dataclass(slots=True, eq=False)
class FrameInfo:
    """What a view needs to know of a frame."""

    start: int
    """The index of the first entry made after it opened."""
    message: CurrentMessage
    transfer: ev.Transferred | None = None
    """What opened it, unless a turn began with it."""
    delegations: Delegations = ()
    caller: FrameInfo | None = None
    room: Room = OPEN_ROOM
    scope: ev.Transferred | None = None
    """The isolated call that it lies in."""
    scope_start: int = 0
    """The index of that call's first entry."""

    def is_apart_from(self, other: FrameInfo) -> bool:
        return self.room.is_apart_from(other.room)


NOWHERE = FrameInfo(0, CurrentMessage())


@dataclass(slots=True, eq=False)
class Entry:
    events: Sequence[ev.Event]
    info: FrameInfo
    audience: Audience
    _own: tuple[Message, ...] = ()
    others: tuple[Message, ...] = ()
    """How it reads to the other agents in its audience."""
    from_user: bool = False
    batch: Batch | None = None

    @property
    def own(self) -> tuple[Message, ...]:
        # Calls are rendered on demand, since an agent that has transferred may never be back.
        if self.batch and not self._own:
            batch = self.batch
            self._own = wording.batch(batch.reply, batch.results, batch.attachments, batch.failed)
        return self._own

    @property
    def seq(self) -> int:
        return self.events[-1].seq


@dataclass(slots=True)
class Batch:
    reply: ev.ModelReplied
    events: list[ev.Event]
    results: dict[str, str] = field(default_factory=dict)
    attachments: dict[str, tuple[Attachment, ...]] = field(default_factory=dict)
    edits: dict[str, str] = field(default_factory=dict)
    """By call, the words that say how an approver changed its arguments."""
    final: bool = False
    """Whether a final tool's result has become the agent's answer."""
    failed: set[str] = field(default_factory=set)
    """The calls that did not succeed."""
