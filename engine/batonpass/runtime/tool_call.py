"""Performs a tool call whose `tool_started` is stored."""

import inspect
from collections.abc import AsyncIterable, Callable
from functools import partial
from typing import Any

import anyio
from pydantic_core import to_json

from batonpass.core.errors import OutcomeUnknown, ToolError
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
from batonpass.runtime.threads import Start, in_thread
from batonpass.runtime.tool_results import Converted, convert, convert_async
from batonpass.runtime.turn_context import TurnContext, is_failure, logger


async def call_tool(turn: TurnContext, frame: Frame, call: Call) -> ToolReturned:
    """Never raises an ordinary exception: whatever goes wrong is the call's result."""
    tool = turn.config.team.tools_of(frame.agent)[call.name]
    report = ToolReturned(frame.id, call.id, "unknown", UNKNOWN)
    if tool.timeout is None:
        await _run(turn, frame, tool, call, report, None)
    else:
        with anyio.CancelScope() as timer:
            await _run(turn, frame, tool, call, report, timer)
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
        report.attachments = ()
    report.result = clip(report.result)
    return report


async def _run(
    turn: TurnContext,
    frame: Frame,
    tool: Tool[..., Any],
    call: Call,
    report: ToolReturned,
    timer: anyio.CancelScope | None,
) -> None:
    try:
        value = await _invoke(turn, frame, tool, call, timer)
        # Else a forgotten `await` would pass for a success, and could satisfy a rule.
        while not isinstance(value, str) and inspect.isawaitable(value):
            value = await value
        if isinstance(value, Reply):
            report.transfer = await check_tool_transfer(turn, frame, tool, call, value)
            report.status, report.result = "transferred", f"Transfer to {report.transfer.target}."
            return
        if isinstance(value, AsyncIterable):
            value = await convert_async(value)
        elif not isinstance(value, Converted):
            value = convert(value)
        report.status, report.result, report.attachments = "ok", value.text, value.attachments
    except OutcomeUnknown as error:
        report.result = str(error)
    except ToolError as error:
        report.status, report.result = "error", str(error) or "The tool failed."
    except BaseException as error:
        if not is_failure(error):
            raise
        logger.exception("Tool %r of %r failed.", call.name, frame.agent)
        report.status, report.result = "error", "The tool failed."


async def _invoke(
    turn: TurnContext,
    frame: Frame,
    tool: Tool[..., Any],
    call: Call,
    timer: anyio.CancelScope | None,
) -> Any:
    """Call the tool's function. Its timeout counts from when it has a thread, if it needs one."""
    arguments = tool.bind(to_json(call.effective).decode())
    if tool.context_parameter:
        arguments[tool.context_parameter] = turn.context(frame, call.id)
    function = partial(tool.function, **arguments)
    if tool._is_async:
        _start_timer(timer, tool)
        return await function()
    start = turn.starts.get(call.id) or Start()
    try:
        async with turn.config.threads:
            _start_timer(timer, tool)
            return await in_thread(partial(_call_and_convert, function, start))
    finally:
        start.call_off()


def _start_timer(timer: anyio.CancelScope | None, tool: Tool[..., Any]) -> None:
    if timer and tool.timeout:
        timer.deadline = anyio.current_time() + tool.timeout


def _call_and_convert(function: Callable[[], object], start: Start) -> object:
    """A cursor may work only in the thread that made it, and reading it may block."""
    value = function() if start.begin() else None
    needs_loop = inspect.isawaitable(value) or isinstance(value, Reply | AsyncIterable)
    return value if needs_loop else convert(value)
