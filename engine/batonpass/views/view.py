"""Every agent's view of one conversation, brought up to date when one is asked for."""

from bisect import bisect_left
from collections.abc import Sequence
from itertools import takewhile

from batonpass.core.log.events import Event
from batonpass.core.messages import Message
from batonpass.core.team.agent import Agent
from batonpass.core.team.context import Summary, Window, view_kind
from batonpass.views import fitting, trimming, wording
from batonpass.views.entries import NOWHERE, FrameInfo
from batonpass.views.lanes import LaneIndex
from batonpass.views.selection import Block, IsolatedSelection, Selection, SharedSelection, flatten
from batonpass.views.transcript import Transcript


class Views:
    def __init__(self) -> None:
        self._unread: list[Event] = []
        self._transcript = Transcript()
        self._lanes: LaneIndex | None = None
        self._lasting: dict[str, Selection] = {}  # by agent, kept from turn to turn
        self._passing: dict[object, Selection] = {}  # for one turn: isolated and parallel visits

    def add(self, *events: Event) -> None:
        self._unread += events

    def show(
        self, agent: Agent, frame: int, room: int | None = None, cut_to: int | None = None
    ) -> tuple[Sequence[Message], str]:
        """The messages for `agent`'s model call in `frame`, and the latest user text in them.

        `room` is the characters that the agent's policy allows them. `cut_to` is a smaller size,
        for when the model has just refused them.
        """
        chosen = self._select(agent, frame)
        messages = chosen.messages
        trims = isinstance(agent.context, (Window, Summary))
        if trims or cut_to or agent.name in self._transcript.cuts:
            messages = flatten(self._trimmed(chosen, self._transcript.frames[frame], room, cut_to))
        if not messages or messages[0].role != "user":
            messages = [wording.OPENING, *messages]
        if messages[-1].role == "assistant":
            messages = [*messages, wording.GO_ON]
        return messages, chosen.user_text

    def summarised(self, agent: Agent, frame: int) -> trimming.SummarisedView:
        return self._summarised(self._select(agent, frame), self._transcript.frames[frame])

    def user_text(self, agent: Agent, frame: int) -> str:
        return self._select(agent, frame).user_text

    def _trimmed(
        self, chosen: Selection, info: FrameInfo, room: int | None, cut_to: int | None
    ) -> list[Block]:
        blocks, policy = chosen.blocks, chosen.agent.context
        if isinstance(policy, Window):
            blocks = trimming.window(blocks, policy.n, info)
        elif isinstance(policy, Summary):
            blocks = self._summarised(chosen, info).blocks
        if cut_to:
            return trimming.fitted(blocks, cut_to, info)
        shown = self._as_last_cut(chosen.agent, blocks, info)
        if room and not fitting.fits(shown, room):
            return trimming.fitted(blocks, room, info)
        return shown

    def _as_last_cut(self, agent: Agent, blocks: list[Block], info: FrameInfo) -> list[Block]:
        """What had to be cut for the model stays cut. What has come since is whole."""
        for reply, visit in reversed(self._transcript.cuts.get(agent.name, ())):
            if reply.cut_to and not visit.is_apart_from(info):
                end = trimming.after(blocks, reply.seq - 1)
                return trimming.fitted(blocks[:end], reply.cut_to, info) + blocks[end:]
        return blocks

    def _summarised(self, chosen: Selection, info: FrameInfo) -> trimming.SummarisedView:
        isolated = isinstance(chosen, IsolatedSelection)
        attempts = reversed(self._transcript.summaries.get(chosen.agent.name, ()))
        if isolated:
            since = takewhile(lambda attempt: attempt[0].seq > info.message.seq, attempts)
            own = (attempt for attempt in since if attempt[1] is info)
        else:
            own = (attempt for attempt in attempts if not attempt[1].is_apart_from(info))
        return trimming.SummarisedView(chosen.blocks, own, info)

    def _select(self, agent: Agent, frame: int) -> Selection:
        transcript = self._transcript
        for event in self._unread:
            transcript.add(event)
            if self._passing and event.type == "turn_ended":
                self._passing.clear()
            elif event.type == "user_message" and event.replaces:
                start, lasting = transcript.changed_from, self._lasting.items()
                self._lasting = {n: s for n, s in lasting if s.rewind(transcript.entries, start)}
                self._passing.clear()
        self._unread.clear()

        info, policy = transcript.frames[frame], agent.context
        if view_kind(policy) in ("isolated", "packet"):
            chosen = self._passing.get(frame) or IsolatedSelection(agent, info, transcript)
            self._passing[frame] = chosen
        elif info.scope or info.room.lanes:
            key = (agent.name, info.scope_start, info.room.lanes)
            chosen = self._passing[key] = self._passing.get(key) or self._set_apart(agent, info)
        else:
            chosen = self._lasting.get(agent.name) or SharedSelection(agent, info)
            self._lasting[agent.name] = chosen
        unseen: Sequence[int] = range(chosen.cursor, len(transcript.entries))
        if info.room.lanes:
            self._lanes = self._lanes or LaneIndex(transcript.entries)
            unseen = self._lanes.visible(info.room.lanes, chosen.cursor)
        chosen.catch_up(transcript.entries, unseen)
        return chosen

    def _set_apart(self, agent: Agent, info: FrameInfo) -> Selection:
        """For a branch or an isolated call. What came before it reads as it does outside."""
        chosen, entries = SharedSelection(agent, info), self._transcript.entries
        if chosen.cursor:  # It is confined to its call.
            return chosen
        began = min(seq for seq in (info.room.scope, *dict(info.room.lanes)) if seq)
        end = bisect_left(entries, began, key=lambda entry: entry.seq)
        outside = self._lasting.get(agent.name) or SharedSelection(agent, NOWHERE)
        if outside.cursor <= end:
            self._lasting[agent.name] = outside
            outside.catch_up(entries, range(outside.cursor, end))
            chosen.go_on_from(outside)
        return chosen
