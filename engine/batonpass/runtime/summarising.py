"""Performs a model call that writes a summary."""

from batonpass.core.errors import ModelError
from batonpass.core.machine import effects as fx
from batonpass.core.machine.state import Frame
from batonpass.core.team.agent import Agent
from batonpass.core.team.context import Summary
from batonpass.core.text import clip
from batonpass.runtime.asking import ask, before_model
from batonpass.runtime.requests import summary_request
from batonpass.runtime.turn_context import TurnContext
from batonpass.views.trimming import Overflow


async def summarise(
    turn: TurnContext,
    frame: Frame,
    agent: Agent,
    policy: Summary,
    overflow: Overflow,
    bill: fx.Bill,
) -> fx.SummaryWritten:
    request = summary_request(turn.conversation, agent, frame, policy, overflow)
    # A hook's own reply is meant for the user, and must not replace the history.
    request, _ = await before_model(turn, frame, request)
    reply = await ask(turn, policy.model or turn.config.models[agent.name], request, bill, None)
    if not reply.text.strip():
        raise ModelError("The summary came back empty.")
    return fx.SummaryWritten(frame.id, bill, clip(reply.text), overflow.through)
