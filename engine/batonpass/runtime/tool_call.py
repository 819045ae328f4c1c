"""Performs a tool call whose `tool_started` is stored."""

import inspect
from functools import partial
from typing import Any

import anyio
from pydantic_core import to_json

from batonpass.core.errors import ToolError
from batonpass.core.log.events import Call
from batonpass.core.machine.draft import UNKNOWN
from batonpass.core.machine.effects import ToolReturned
from batonpass.core.machine.state import Frame
from batonpass.core.messages import Reply
from batonpass.core.team.hooks import Refuse
from batonpass.core.team.tools import Tool
from batonpass.core.text import clip
from batonpass.runtime.call_checks import check_tool_transfer
from batonpass.runtime.hooks import resolved
from batonpass.runtime.turn_context import TurnContext, is_failure, logger


async def call_tool(turn: TurnContext, frame: Frame, call: Call) -> ToolReturned:
    """Never raises an ordinary exception: whatever goes wrong is the call's result."""
    tool = turn.config.team.tools_of(frame.agent)[call.name]
    report = ToolReturned(frame.id, call.id, "unknown", UNKNOWN)
    if tool.timeout is None:
        await _run(turn, frame, tool, call, report)
    else:
        with anyio.move_on_after(tool.timeout) as timer:
            await _run(turn, frame, tool, call, report)
        if timer.cancelled_caught:
            report.result = f"Timed out after {tool.timeout:g} s. {UNKNOWN}"
    try:
        for hook in turn.config.hooks.after_tool:
            changed = await resolved(hook(turn.context(frame, call.id), call.name, report.result))
            report.result = report.result if changed is None else str(changed)
    except Exception as error:
        if not isinstance(error, Refuse):
            logger.exception("A hook raised after %r, so its result is withheld.", call.name)
        why = error if isinstance(error, Refuse) else "it could not be checked"
        report.result = f"The tool ran, but its result is withheld: {why}"
        report.status, report.transfer = "unknown" if report.status == "unknown" else "error", None
    report.result = clip(report.result)
    return report


async def _run(
    turn: TurnContext, frame: Frame, tool: Tool[..., Any], call: Call, report: ToolReturned
) -> None:
    try:
        arguments = tool.bind(to_json(call.effective).decode())
        if tool.context_parameter:
            arguments[tool.context_parameter] = turn.context(frame, call.id)
        if tool._is_async:
            value = await tool.function(**arguments)
        else:
            # A thread cannot be stopped, so a cancelled call is left to run: outcome unknown.
            function = partial(tool.function, **arguments)
            value = await anyio.to_thread.run_sync(function, abandon_on_cancel=True)
        # Else a forgotten `await` would pass for a success, and could satisfy a rule.
        while not isinstance(value, str) and inspect.isawaitable(value):
            value = await value
        if isinstance(value, Reply):
            report.transfer = await check_tool_transfer(turn, frame, tool, call, value)
            report.status, report.result = "transferred", f"Transfer to {report.transfer.target}."
        else:
            report.status, report.result = "ok", _as_text(value)
    except ToolError as error:
        report.status, report.result = "error", str(error) or "The tool failed."
    except BaseException as error:
        if not is_failure(error):
            raise
        logger.exception("Tool %r of %r failed.", call.name, frame.agent)
        report.status, report.result = "error", "The tool failed."


def _as_text(value: object) -> str:
    if isinstance(value, str):
        return value
    try:
        return "Done." if value is None else to_json(value, fallback=str).decode()
    except ValueError:
        # The tool has had its effect, so an awkward value must not read as a failure.
        return repr(value)
