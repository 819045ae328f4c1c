"""Builds what a model is sent. The inspector rebuilds old requests with the same function."""

from functools import cache

from pydantic import BaseModel
from pydantic_core import to_json

from batonpass.core.machine.menu import Menu
from batonpass.core.machine.state import Frame
from batonpass.core.messages import Message, Request
from batonpass.core.team.agent import Agent
from batonpass.core.team.context import Summary
from batonpass.core.team.signature import schema_of
from batonpass.runtime.conversation import Conversation
from batonpass.views.trimming import Overflow


def system_text(agent: Agent, instructions: str) -> str:
    if agent.output:
        return f"{instructions}\n\n{_output_instructions(agent.output)}".strip()
    return instructions


def agent_request(
    conversation: Conversation, agent: Agent, frame: Frame, menu: Menu, system: Message
) -> Request:
    shown, user_text = conversation.views.show(agent, frame.id)
    return Request(
        agent=agent.name,
        messages=[system, *shown] if system.text else [*shown],
        tools=list(menu.specs),
        targets=list(menu.targets),
        user_text=user_text,
        task=frame.task,
        output=agent.output,
        conversation=conversation.id,
    )


def summary_request(
    conversation: Conversation, agent: Agent, frame: Frame, policy: Summary, overflow: Overflow
) -> Request:
    return Request(
        agent=agent.name,
        messages=[Message("system", policy.instructions), Message("user", overflow.text)],
        user_text=conversation.views.show(agent, frame.id)[1],
        conversation=conversation.id,
    )


@cache
def _output_instructions(output: type[BaseModel]) -> str:
    schema = to_json(schema_of(output)).decode()
    return f"Your final answer must be only a JSON object that fits this schema:\n{schema}"
