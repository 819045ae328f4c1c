"""Passes live text to a turn's readers, and stored events to the observing hooks."""

import time
from collections.abc import Callable, Sequence

import anyio

from batonpass.core.log import events as ev
from batonpass.core.machine.draft import Head
from batonpass.core.machine.state import Frame
from batonpass.core.machine.streaming import speaks
from batonpass.core.text import clean
from batonpass.runtime.effects.turn_context import TurnContext, logger


def live_head(turn: TurnContext, frame: Frame) -> Head:
    """How an event begins that is not stored. Its `seq` is that of the last one that was."""
    state = turn.conversation.state
    return Head(
        seq=state.seq,
        turn=state.turn,
        agent=frame.agent,
        frame=frame.id,
        at=time.time(),
        message_id=None,
    )


def streamer(turn: TurnContext, frame: Frame) -> Callable[[str], None]:
    to_user = speaks(turn.config.team, turn.conversation.state, frame)
    turn.streamed, offset = [], 0

    def on_text(text: str) -> None:
        nonlocal offset
        text = clean(text)
        if to_user:
            turn.streamed.append(text)
        head = live_head(turn, frame)
        turn.publish(ev.TextDelta(**head, text=text, to_user=to_user, offset=offset))
        offset += len(text)

    return on_text


def reasoning_streamer(turn: TurnContext, frame: Frame) -> Callable[[str], None]:
    return lambda text: turn.publish(ev.ReasoningDelta(**live_head(turn, frame), text=clean(text)))


async def observe(turn: TurnContext, events: Sequence[ev.Event]) -> None:
    """A hook cannot break the turn. What a cancellation keeps from it, it sees at the next call."""
    for event in events:
        hooks = turn.config.hooks_of(event.agent)
        due = hooks.on_event + (hooks.after_transfer if event.type == "transferred" else [])
        turn.unobserved += ((hook, event) for hook in due)
    with anyio.CancelScope(shield=True):
        while turn.unobserved:
            hook, event = turn.unobserved.popleft()
            try:
                await hook(turn.context_for(event.agent, turn.conversation.state.data), event)
            except Exception:
                logger.exception("A hook raised on event %d.", event.seq)
