"""Which entries an agent is shown: the conversation, or only what it was given."""

from __future__ import annotations

from collections.abc import Iterable
from itertools import chain
from typing import NamedTuple

from batonpass.core.log import events as ev
from batonpass.core.log import sight
from batonpass.core.messages import Message
from batonpass.core.team.agent import Agent
from batonpass.core.team.context import Packet, view_kind
from batonpass.views import wording
from batonpass.views.entries import NOWHERE, Entry, FrameInfo
from batonpass.views.transcript import Transcript


class Block(NamedTuple):
    """Messages that are kept or dropped together, such as a reply's calls and their results."""

    seq: int
    messages: tuple[Message, ...]
    entry: Entry | None = None
    """None for what opens a view: a summary, or what an isolated visit was given."""

    def is_apart_from(self, info: FrameInfo) -> bool:
        return self.entry is not None and self.entry.info.is_apart_from(info)


def flatten(blocks: Iterable[Block]) -> list[Message]:
    return [message for block in blocks for message in block.messages]


class Selection:
    """Appended to until the user edits a message, so successive requests share a prefix."""

    __slots__ = ("agent", "blocks", "cursor", "holds_messages", "info", "messages", "user_text")

    def __init__(
        self, agent: Agent, info: FrameInfo, start: int, head: tuple[Message, ...], user_text: str
    ) -> None:
        self.agent = agent
        self.info = info
        self.cursor = start
        self.messages = list(head)
        self.user_text = user_text
        self.blocks: list[Block] = []
        self.holds_messages = bool(head) and head[0] in _message(agent, info)
        """Whether it shows what the user writes, and so also how jobs end."""

    def pick(self, entry: Entry) -> tuple[Message, ...]:
        raise NotImplementedError

    def catch_up(self, entries: list[Entry], unseen: Iterable[int]) -> None:
        """Go through the entries at the indexes `unseen`."""
        if self.messages and not self.blocks:
            self.blocks.append(Block(entries[self.cursor - 1].seq, tuple(self.messages)))
        for index in unseen:
            entry = entries[index]
            if messages := self.pick(entry):
                self.messages += messages
                self.blocks.append(Block(entry.seq, messages, entry))
                if entry.from_user:
                    self.user_text, self.holds_messages = messages[0].text, True
            self.cursor = index + 1

    def go_on_from(self, other: Selection) -> None:
        """Take what `other` has picked so far, in place of reading those entries."""
        self.messages, self.blocks = other.messages.copy(), other.blocks.copy()
        self.cursor, self.user_text = other.cursor, other.user_text
        self.holds_messages = other.holds_messages

    def rewind(self, entries: list[Entry], start: int) -> bool:
        """Forget the entries from `start` on, to read them anew. False if no message is left."""
        self.cursor = min(self.cursor, start)
        # The blocks of one event go together, since they share its `seq`.
        while self.cursor and entries[self.cursor - 1].seq == entries[self.cursor].seq:
            self.cursor -= 1
        while self.blocks and self.blocks[-1].seq >= entries[self.cursor].seq:
            del self.messages[-len(self.blocks.pop().messages) :]
        for block in reversed(self.blocks):
            if block.entry and block.entry.from_user:
                self.user_text = block.messages[0].text
                return True
        return False


class SharedSelection(Selection):
    """All that was said in the agent's scope: the conversation, or else one isolated call."""

    __slots__ = ("view",)

    def __init__(self, agent: Agent, info: FrameInfo) -> None:
        self.view = view_kind(agent.context)
        if sight.is_confined(self.view, info.room):
            head = _task_or_message(agent, info.scope, info)
            super().__init__(agent, info, info.scope_start, head, head[0].text)
        else:
            super().__init__(agent, info, 0, (), "")

    def pick(self, entry: Entry) -> tuple[Message, ...]:
        policy = self.agent.context
        if entry.events[0].type == "job_ended":
            is_told = self.holds_messages or entry.info is self.info
            return _end_of_job(self.agent, entry) if is_told else ()
        if callable(policy) and not all(map(policy, entry.events)):
            return ()
        if entry.events[0].type == "user_message":  # It counts even if it was taken back.
            self.holds_messages |= not sight.is_confined(self.view, self.info.room)
        match sight.reading(self.view, self.agent.name, self.info.room, entry.audience):
            case "own":
                return entry.own
            case "calls":
                return wording.traffic(entry.events[0].agent, entry.own)
            case "words":
                return entry.others
        return ()


class IsolatedSelection(Selection):
    """What the visit was given, then its own work.

    It is `sticky` when a packet's receiver owns the conversation, and so keeps its earlier view.
    """

    __slots__ = ("sticky",)

    def __init__(self, agent: Agent, info: FrameInfo, transcript: Transcript) -> None:
        self.sticky = isinstance(agent.context, Packet) and info.transfer is None
        origin = (transcript.received.get(agent.name) or [NOWHERE])[-1] if self.sticky else info
        message = info.message
        start = message.start if message.retried and not self.sticky else origin.start
        super().__init__(agent, info, start, *_opening(agent, origin))

    def pick(self, entry: Entry) -> tuple[Message, ...]:
        first, name = entry.events[0], self.agent.name
        if first.type == "job_ended":
            return _end_of_job(self.agent, entry) if self.sticky or self.holds_messages else ()
        if first.type == "user_message" or first.type == "human_replied":
            if self.sticky:
                # Frame 0 is what passed while a person held the conversation.
                mine = first.agent == name or not first.frame
            else:
                mine = entry.info is self.info
            return entry.others if mine else ()
        if entry.audience.agent != name or (
            entry.info is self.info and first is self.info.transfer
        ):
            return ()
        # On a second try it must know which calls it has already made.
        tried = entry.seq < self.info.message.retried and first.type == "model_replied"
        return entry.own if self.sticky or tried or entry.info is self.info else ()


def _task(transfer: ev.Transferred) -> tuple[Message, ...]:
    if transfer.task:
        return (Message("user", transfer.task),)
    return wording.packet(transfer) if transfer.packet else ()


def _end_of_job(agent: Agent, entry: Entry) -> tuple[Message, ...]:
    """Its arguments are part of a call, which other agents see only if they see tools."""
    sees_call = agent.name == entry.audience.agent or view_kind(agent.context) == "tools"
    return entry.own if sees_call else entry.others


def _message(agent: Agent, info: FrameInfo) -> tuple[Message, ...]:
    ends = (_end_of_job(agent, entry) for entry in info.message.ended_jobs)
    return (*info.message.said, *chain.from_iterable(ends))


def _task_or_message(
    agent: Agent, transfer: ev.Transferred | None, info: FrameInfo
) -> tuple[Message, ...]:
    task = _task(transfer) if transfer else ()
    return task + wording.files_of_user(info.message.files) if task else _message(agent, info)


def _opening(agent: Agent, info: FrameInfo) -> tuple[tuple[Message, ...], str]:
    """The first messages of an isolated view, and the text that stands for the user's."""
    transfer = info.transfer
    if transfer and transfer.packet is not None:
        head = wording.packet(transfer) + wording.files_of_user(info.message.files)
        return head, str(transfer.packet.get("goal") or transfer.task or head[0].text)
    giver = transfer if transfer and transfer.task else info.scope
    head = _task_or_message(agent, giver, info)
    if transfer and transfer.kind == "branch" and info.caller and not transfer.isolated:
        transfer = info.caller.transfer
    handed = (
        wording.words(f"{transfer.author or transfer.source} answered", transfer.answer or "")
        if transfer
        else ()
    )
    return head + handed, head[0].text if head else ""
