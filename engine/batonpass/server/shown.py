"""What an agent was shown in one model call: as sent if that is remembered, or else rebuilt."""

import math
import time
from collections import deque
from collections.abc import Sequence
from typing import Any, NamedTuple

from starlette.exceptions import HTTPException

from batonpass.core.log.events import Event
from batonpass.core.machine.decide import initial
from batonpass.core.machine.menu import menu_for
from batonpass.core.machine.state import Frame, apply
from batonpass.core.messages import Message, Request
from batonpass.core.team.compiled import CompiledTeam
from batonpass.core.team.context import Summary
from batonpass.core.team.tools import ToolContext
from batonpass.runtime.hooks import Hooks
from batonpass.runtime.model_call import _output_instructions
from batonpass.views.view import Views

MAX_CALLS = 500
MAX_CHARACTERS = 50_000_000
COMPUTED = "[These instructions come from a function, so they cannot be rebuilt.]"


class Sent(NamedTuple):
    visit: tuple[str, str, str | None]  # conversation, agent and task
    at: float
    size: int
    request: Request


class RecentRequests(Hooks):
    """Remembers the latest requests. As the last hook, it sees them as the model does."""

    def __init__(self) -> None:
        self._sent: deque[Sent] = deque()
        self._size = 0

    def before_model(self, ctx: ToolContext[Any], request: Request) -> None:
        size = sum(map(_size, request.messages))
        self._sent.append(Sent((ctx.conversation, ctx.agent, ctx.task), time.time(), size, request))
        self._size += size
        while len(self._sent) > MAX_CALLS or self._size > MAX_CHARACTERS:
            self._size -= self._sent.popleft().size

    def find(self, conversation: str, frame: Frame, start: float, end: float) -> Request | None:
        """A hook is not told its call's `seq`, so this goes by time, and never guesses."""
        visit = (conversation, frame.agent, frame.task)
        found = [s.request for s in self._sent if s.visit == visit and start <= s.at <= end]
        return found[0] if found and all(other == found[0] for other in found) else None


def shown(
    team: CompiledTeam, recent: RecentRequests, conversation: str, log: Sequence[Event], seq: int
) -> dict[str, Any]:
    if not 0 < seq <= len(log) or (called := log[seq - 1]).type != "model_called":
        raise HTTPException(404, f"Event {seq} of this conversation is not a model call.")
    frame = apply(initial(team), *log[:seq]).frames[called.frame]
    ends = (e.at for e in log[seq:] if e.frame == frame.id or e.type in ("resumed", "turn_ended"))
    sent = recent.find(conversation, frame, called.at, next(ends, math.inf))
    request = sent or _rebuild(team, frame, log[:seq])
    return {
        "agent": frame.agent,
        "rebuilt": sent is None,
        "messages": [
            {
                "role": message.role,
                "text": message.text,
                "calls": message.calls,
                "call_id": message.call_id,
                "attachments": [file.model_dump(exclude={"url"}) for file in message.attachments],
            }
            for message in request.messages
        ],
        "tools": request.tools,
    }


def _rebuild(team: CompiledTeam, frame: Frame, log: Sequence[Event]) -> Request:
    """None of the user's hooks or instruction functions runs for this: they may have effects."""
    seat = team.seats.get(frame.position.path)
    if seat is None or (agent := seat.agent) is None or agent.name != frame.agent:
        raise HTTPException(410, f"The team no longer has {frame.agent!r} in that place.")
    views = Views()
    for event in log:
        views.add(event)
    policy = agent.context
    if isinstance(policy, Summary) and (overflow := views.overflow(agent, policy, frame.id)):
        asked = [Message("system", policy.instructions), Message("user", overflow.text)]
        return Request(agent.name, asked)
    text = agent.instructions if isinstance(agent.instructions, str) else COMPUTED
    if agent.output:
        text = f"{text}\n\n{_output_instructions(agent.output)}".strip()
    system = [Message("system", text)] if text else []
    messages = [*system, *views.show(agent, frame.id)[0]]
    return Request(agent.name, messages, list(menu_for(seat, frame).specs))


def _size(message: Message) -> int:
    size = len(message.text)
    for call in message.calls:
        size += len(call.arguments)
    for file in message.attachments:
        size += len(file.url)
    return size
