"""Runs the user's code that has a say over a call: `enabled`, hooks and `approval`.

Its verdicts go in the log with the call, so the core never runs any of it.
"""

import inspect
from collections.abc import Callable
from typing import Any

from pydantic_core import to_json

from batonpass.core.errors import listed
from batonpass.core.log.events import Call
from batonpass.core.log.frozen import freeze
from batonpass.core.machine.menu import Menu, read_transfer
from batonpass.core.machine.state import Frame
from batonpass.core.messages import TRANSFER_TOOL, Reply, ToolCall
from batonpass.core.team.hooks import Refuse
from batonpass.core.team.seats import Edge, Seat
from batonpass.core.team.tools import Tool
from batonpass.core.text import clip, explain, parse_object
from batonpass.runtime.hooks import resolved
from batonpass.runtime.turn_context import TurnContext, logger


async def disabled_targets(turn: TurnContext, seat: Seat, frame: Frame) -> tuple[str, ...]:
    return tuple([n for n, e in seat.edges.items() if not await _enabled(turn, frame, e)])


async def check_call(
    turn: TurnContext, frame: Frame, menu: Menu, id: str, written: ToolCall
) -> Call:
    """A model's call as the log will hold it. If the user's code raises, the call is refused."""
    call = None
    try:
        call, bound = menu.read(id, written)
        if call.problem is None and call.kind == "tool":
            return await _check_tool(turn, frame, menu, call, bound)
        if call.problem is None and call.kind == "transfer":
            return await _check_transfer(turn, frame, call, menu.edges.get)
    except Exception as error:
        return _refused(call or Call(id=id, name=clip(written.name, 200), arguments={}), error)
    return call


async def check_tool_transfer(
    turn: TurnContext, frame: Frame, tool: Tool[..., Any], origin: Call, reply: Reply
) -> Call:
    """The transfer that a tool returned, as a call under the id of the tool's own."""
    arguments = _transfer_arguments(reply)
    name = arguments["agent_name"]
    if name not in tool.transfers:
        raise ValueError(f"It returned transfer({name!r}), but declares {listed(tool.transfers)}.")
    seat = turn.config.team.seats[frame.position.path]
    call = Call(id=origin.id, name=TRANSFER_TOOL, arguments=arguments, kind="transfer", target=name)

    def find(name: str) -> Edge | None:
        return turn.config.team.edge(seat, name, by_tool=True)

    try:
        call = await _along(turn, frame, call, find(name), arguments)
        return call if call.problem else await _check_transfer(turn, frame, call, find)
    except Exception as error:
        return _refused(call, error)


async def _check_tool(
    turn: TurnContext, frame: Frame, menu: Menu, call: Call, bound: dict[str, Any]
) -> Call:
    tool = menu.tools[call.name]
    for hook in turn.config.hooks.before_tool:
        given = parse_object(to_json(call.effective).decode())
        changed = await resolved(hook(turn.context(frame, call.id), call.name, given))
        if changed is not None:
            again, bound = menu.read(call.id, ToolCall(call.name, to_json(changed).decode()))
            call = call.model_copy(update={"changed": again.effective, "problem": again.problem})
            if call.problem:
                return call
    gated = tool.approval
    if callable(gated):
        if tool.context_parameter:
            bound[tool.context_parameter] = turn.context(frame, call.id)
        try:
            gated = bool(await resolved(gated(**_accepted(gated, bound))))
        except Exception:
            logger.exception("approval= of %r raised, so the call needs approval.", call.name)
            gated = True
    return call.model_copy(update={"gated": True}) if gated else call


async def _check_transfer(
    turn: TurnContext, frame: Frame, call: Call, find: Callable[[str], Edge | None]
) -> Call:
    for hook in turn.config.hooks.before_transfer:
        changed = await resolved(hook(turn.context(frame, call.id), call.target, call.value))
        if changed is not None and not call.problem:
            arguments = {**call.effective, "task": None, **_transfer_arguments(changed)}
            call = call.model_copy(update={"changed": freeze(arguments)})
            call = await _along(turn, frame, call, find(arguments["agent_name"]), arguments)
    return call


async def _along(
    turn: TurnContext, frame: Frame, call: Call, edge: Edge | None, arguments: dict[str, Any]
) -> Call:
    """`call`, aimed by code along `edge`."""
    update: dict[str, Any]
    if edge is None or not await _enabled(turn, frame, edge):
        update = {"problem": f"{arguments['agent_name']} is not available here."}
    else:
        try:
            update = dict(read_transfer(edge, arguments))
        except ValueError as error:
            update = {"problem": f"Bad arguments for the transfer: {explain(error)}"}
    return call.model_copy(update=update)


async def _enabled(turn: TurnContext, frame: Frame, edge: Edge) -> bool:
    enabled = edge.target.member.enabled
    referee = turn.config.team.referee
    return enabled is None or bool(await resolved(referee.enabled(enabled, turn.context(frame))))


def _transfer_arguments(reply: Reply) -> dict[str, Any]:
    if [call.name for call in reply.calls] != [TRANSFER_TOOL]:
        raise ValueError("Only a single transfer(name) can be returned here.")
    return parse_object(reply.calls[0].arguments)


def _accepted(function: Callable[..., object], arguments: dict[str, Any]) -> dict[str, Any]:
    """Those of `arguments` that `function` has a parameter for."""
    parameters = inspect.signature(function).parameters
    if any(p.kind is p.VAR_KEYWORD for p in parameters.values()):
        return arguments
    return {name: value for name, value in arguments.items() if name in parameters}


def _refused(call: Call, error: Exception) -> Call:
    if isinstance(error, Refuse):
        return call.model_copy(update={"problem": clip(f"Refused: {error}")})
    logger.error("Checking a call to %r raised, so it is refused.", call.name, exc_info=error)
    return call.model_copy(update={"problem": "Refused: the call could not be checked."})
