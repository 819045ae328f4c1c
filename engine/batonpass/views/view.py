"""One agent's view of the transcript, under its context policy, kept up to date as it grows."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Callable, Sequence
from typing import NamedTuple

from batonpass.core import events as ev
from batonpass.core.agent import Agent
from batonpass.core.context import Isolated, Packet, Shared, Summary, Window
from batonpass.core.messages import Message
from batonpass.views import wording
from batonpass.views.transcript import Entry, Place, Transcript

Pick = Callable[[Entry], tuple[Message, ...]]


class Block(NamedTuple):
    entry: Entry
    messages: tuple[Message, ...]


class Overflow(NamedTuple):
    """What a `Summary` must now condense: `text`, which tells of the log up to `through`."""

    text: str
    through: int


class View:
    """Only ever appended to, so successive requests share a prefix."""

    def __init__(
        self, pick: Pick, start: int = 0, head: tuple[Message, ...] = (), user_text: str = ""
    ) -> None:
        self._pick = pick
        self._cursor = start
        self.messages = list(head)
        self.blocks: list[Block] = []
        self.user: Block | None = None
        self.user_text = user_text

    def catch_up(self, entries: list[Entry]) -> None:
        for entry in entries[self._cursor :]:
            if messages := self._pick(entry):
                self.blocks.append(Block(entry, messages))
                self.messages += messages
                if entry.from_user:
                    self.user, self.user_text = self.blocks[-1], messages[0].text
            self._cursor += 1


class Views:
    """Every agent's view of one conversation."""

    def __init__(self) -> None:
        self._transcript = Transcript()
        self._lasting: dict[str, View] = {}
        self._passing: dict[object, View] = {}  # those of isolated and parallel visits

    def add(self, event: ev.Event) -> None:
        self._transcript.add(event)
        if event.type == "turn_ended":
            self._passing.clear()

    def show(self, agent: Agent, frame: int) -> tuple[Sequence[Message], str]:
        """The messages for `agent`'s model call in `frame`, and the latest user text in them."""
        view, policy = self._view(agent, frame), agent.context
        messages = view.messages
        if isinstance(policy, Window):
            messages = _window(view, policy.n, self._transcript.places[frame])
        elif isinstance(policy, Summary):
            summary, blocks = self._since_summary(agent, view)
            messages = [*summary, *_flatten(blocks)]
        if not messages or messages[0].role != "user":
            messages = [wording.OPENING, *messages]
        if messages[-1].role == "assistant":
            messages = [*messages, wording.GO_ON]
        return messages, view.user_text

    def overflow(self, agent: Agent, policy: Summary, frame: int) -> Overflow | None:
        view = self._view(agent, frame)
        summary, blocks = self._since_summary(agent, view)
        left = sum(len(block.messages) for block in blocks)
        through = 0
        for block in blocks if left > policy.after and view.user else ():
            left -= len(block.messages)
            if block is view.user or left < policy.keep:
                break
            through = block.entry.seq
        old = [block for block in blocks if block.entry.seq <= through]
        return Overflow(wording.narrate([*summary, *_flatten(old)]), through) if old else None

    def _since_summary(self, agent: Agent, view: View) -> tuple[Sequence[Message], list[Block]]:
        made = self._transcript.summaries.get(agent.name)
        if made is None:
            return (), view.blocks
        start = bisect_right(view.blocks, made.through, key=lambda block: block.entry.seq)
        return wording.words("A summary of earlier messages", made.text), view.blocks[start:]

    def _view(self, agent: Agent, frame: int) -> View:
        transcript = self._transcript
        place = transcript.places[frame]
        if isinstance(agent.context, Isolated | Packet):
            view = self._passing.get(frame) or _alone(transcript, agent, place)
            self._passing[frame] = view
        elif place.scope or place.lanes:
            key = (agent.name, place.scope and place.scope.seq, place.lanes)
            view = self._passing[key] = self._passing.get(key) or _shared(agent, place)
        else:
            view = self._lasting.get(agent.name) or _shared(agent, place)
            self._lasting[agent.name] = view
        view.catch_up(transcript.entries)
        return view


def _shared(agent: Agent, place: Place) -> View:
    """All that was said in the agent's scope: the conversation, or else one isolated call."""
    name, policy, scope, lanes = agent.name, agent.context, place.scope, place.lanes
    sees_tools = isinstance(policy, Shared) and policy.tools
    confined = scope is not None and policy is None
    turn = place.user.seq if place.user else 0

    def pick(entry: Entry) -> tuple[Message, ...]:
        where = entry.place
        if lanes and entry.seq > turn and any(map(int.__ne__, lanes, where.lanes)):
            return ()  # Parallel branches do not see one another.
        if callable(policy) and not all(map(policy, entry.events)):
            return ()
        inside = where.scope is scope
        if entry.agent == name:
            if confined and entry.events[0] is scope:
                return ()  # That is the task, which heads the view.
            return entry.own if inside or policy is not None else ()
        if sees_tools and entry.agent and entry.own and entry.own[0].calls:
            return wording.traffic(entry.agent, entry.own)
        visible = inside or (not confined and (entry.public or where.scope is None))
        return entry.others if visible and name not in entry.hidden else ()

    if not (scope and confined):
        return View(pick)
    first = place
    while first.caller and first.caller.scope is scope:
        first = first.caller
    start = first.caller.start if first.caller else 0
    return View(pick, start, (Message("user", scope.task or ""),), scope.task or "")


def _alone(transcript: Transcript, agent: Agent, place: Place) -> View:
    """What the visit was given, then its own work. A packet's receiver keeps that as owner."""
    origin = place
    sticky = isinstance(agent.context, Packet) and not isinstance(place.opener, ev.Transferred)
    if sticky:
        origin = transcript.received.get(agent.name) or Place(None, 0, None)

    def pick(entry: Entry) -> tuple[Message, ...]:
        if not sticky and entry.place is not place:
            return ()
        return entry.others if entry.from_user else entry.own if entry.agent == agent.name else ()

    return View(pick, origin.start, *_given(origin))


def _given(place: Place) -> tuple[tuple[Message, ...], str]:
    """The opening of an isolated view, and the text that stands for the user's message."""
    opener = place.opener if isinstance(place.opener, ev.Transferred) else None
    if opener and opener.packet is not None:
        head = wording.packet(opener)
        return head, str(opener.packet.get("goal") or opener.task or head[0].text)
    task = (opener and opener.task) or (place.scope and place.scope.task)
    head = (Message("user", task),) if task else place.user.others if place.user else ()
    if opener and opener.kind == "branch" and place.caller:
        opener = place.caller.opener if isinstance(place.caller.opener, ev.Transferred) else None
    handed = wording.words(f"{opener.source} answered", opener.answer or "") if opener else ()
    return head + handed, head[0].text if head else ""


def _window(view: View, n: int, place: Place) -> list[Message]:
    """The newest blocks that fit in `n` messages, after those that the agent cannot do without."""
    kept = {id(view.user): view.user} if view.user else {}
    last = view.blocks[-1] if view.blocks else None
    if last and last.entry.place is place and last.messages[-1].role == "tool":
        kept[id(last)] = last
    if isinstance(place.opener, ev.Transferred) and place.opener.task:
        first = bisect_right(view.blocks, place.opener.seq - 1, key=lambda b: b.entry.seq)
        kept.update((id(b), b) for b in view.blocks[first:] if b.entry.events[0] is place.opener)
    room = n - sum(len(block.messages) for block in kept.values())
    index = len(view.blocks)
    while index and (id(block := view.blocks[index - 1]) in kept or len(block.messages) <= room):
        room -= 0 if kept.pop(id(block), None) else len(block.messages)
        index -= 1
    blocks = sorted(kept.values(), key=lambda block: block.entry.seq) + view.blocks[index:]
    while blocks and blocks[0].messages[0].role != "user" and blocks[0] is not last:
        del blocks[0]
    return _flatten(blocks)


def _flatten(blocks: Sequence[Block]) -> list[Message]:
    return [message for block in blocks for message in block.messages]
