"""Every agent's view of one conversation, brought up to date when one is asked for."""

from collections.abc import Sequence

from batonpass.core.log.events import Event
from batonpass.core.messages import Message
from batonpass.core.team.agent import Agent
from batonpass.core.team.context import Isolated, Packet, Summary, Window
from batonpass.views import trimming, wording
from batonpass.views.selection import IsolatedSelection, Selection, SharedSelection
from batonpass.views.transcript import Transcript


class Views:
    def __init__(self) -> None:
        self._backlog: list[Event] = []
        self._transcript = Transcript()
        self._lasting: dict[str, Selection] = {}
        self._passing: dict[object, Selection] = {}  # those of isolated and parallel visits

    def add(self, *events: Event) -> None:
        self._backlog += events

    def show(self, agent: Agent, frame: int) -> tuple[Sequence[Message], str]:
        """The messages for `agent`'s model call in `frame`, and the latest user text in them."""
        chosen, policy, transcript = self._select(agent, frame), agent.context, self._transcript
        messages = chosen.messages
        if isinstance(policy, Window):
            messages = trimming.window(chosen.blocks, policy.n, transcript.frames[frame])
        elif isinstance(policy, Summary):
            messages = trimming.summarised(chosen.blocks, transcript.summaries.get(agent.name))
        if not messages or messages[0].role != "user":
            messages = [wording.OPENING, *messages]
        if messages[-1].role == "assistant":
            messages = [*messages, wording.GO_ON]
        return messages, chosen.user_text

    def overflow(self, agent: Agent, policy: Summary, frame: int) -> trimming.Overflow | None:
        blocks = self._select(agent, frame).blocks
        return trimming.overflow(blocks, self._transcript.summaries.get(agent.name), policy)

    def _select(self, agent: Agent, frame: int) -> Selection:
        transcript = self._transcript
        for event in self._backlog:
            transcript.add(event)
            if self._passing and event.type == "turn_ended":
                self._passing.clear()
        self._backlog.clear()

        info = transcript.frames[frame]
        if isinstance(agent.context, (Isolated, Packet)):
            chosen = self._passing.get(frame) or IsolatedSelection(agent, info, transcript)
            self._passing[frame] = chosen
        elif info.scope or info.lanes:
            key = (agent.name, info.scope_start, info.lanes)
            chosen = self._passing[key] = self._passing.get(key) or SharedSelection(agent, info)
        else:
            chosen = self._lasting.get(agent.name) or SharedSelection(agent, info)
            self._lasting[agent.name] = chosen
        chosen.catch_up(transcript.entries)
        return chosen
