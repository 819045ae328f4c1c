"""Copies of a user's runner and team in which none of the user's code is left to call."""

from dataclasses import replace
from typing import Any, TypeAlias

from pydantic import JsonValue, RootModel
from pydantic_core import to_json

from batonpass.core.team.agent import Agent
from batonpass.core.team.context import Summary
from batonpass.core.team.pattern import Pattern
from batonpass.core.team.tools import Tool
from batonpass.core.text import parse_object
from batonpass.models.function import FunctionModel
from batonpass.runtime.runner import Runner
from batonpass.testing.simulation.samples import answer_for, sample

Subject: TypeAlias = Runner | Agent | Pattern
SUMMARISER = FunctionModel(lambda request: "A summary.", name="stand-in")


def as_runner(subject: Subject) -> Runner:
    return subject if isinstance(subject, Runner) else Runner(subject, model=SUMMARISER)


def plain_agent(agent: Agent, tools: list[Tool[..., Any]]) -> Agent:
    """`agent` with `tools`, and without functions for its instructions or its context."""
    context = None if callable(agent.context) else agent.context
    output = agent.output
    try:
        if output:
            output.model_validate_json(answer_for(output))
    except ValueError:
        output = RootModel[JsonValue]  # Some answer fits, though we cannot make one up.
    return replace(
        agent,
        instructions=agent.instructions if isinstance(agent.instructions, str) else "",
        tools=tools,
        context=replace(context, model=SUMMARISER) if isinstance(context, Summary) else context,
        output=output,
    )


def lenient(tool: Tool[..., Any]) -> Tool[..., Any]:
    """`tool`, taking its sample for arguments that pass its validators, as some must."""
    accepted = to_json(sample(tool.spec.parameters)).decode()
    return replace(
        tool, bind=lambda given: parse_object(given) if given == accepted else tool.bind(given)
    )
