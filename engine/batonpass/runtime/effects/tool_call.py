"""Performs a tool call whose `tool_started` is stored."""

import inspect
import traceback
from collections.abc import AsyncIterable, Callable
from contextvars import ContextVar
from dataclasses import replace
from functools import partial
from typing import Any

import anyio

from batonpass.core.errors import DataError, FailedMidway, OutcomeUnknown, ToolError
from batonpass.core.fences import unfenced
from batonpass.core.log.events import Call
from batonpass.core.log.frozen import freeze
from batonpass.core.machine.draft import UNKNOWN
from batonpass.core.machine.effects import ToolReturned
from batonpass.core.machine.state import Frame
from batonpass.core.messages import Reply
from batonpass.core.team.hooks import Refuse
from batonpass.core.team.steps import CodeStep, Question
from batonpass.core.team.tool_context import (
    ToolContext,
    attached_by,
    check_data_unchanged,
    has_read_data,
    memo_of,
    take_changes,
    withhold_data,
)
from batonpass.core.team.tools import Tool
from batonpass.core.text import MAX_ERROR, MAX_MESSAGE, MAX_RESULT, clip, explain
from batonpass.runtime.effects.answers import final_answer
from batonpass.runtime.effects.call_checks import check_tool_transfer
from batonpass.runtime.effects.progress import Progress
from batonpass.runtime.effects.threads import Start, in_thread
from batonpass.runtime.effects.tool_results import (
    Converted,
    convert,
    convert_async,
    convert_step_value,
)
from batonpass.runtime.effects.turn_context import TurnContext, is_failure, logger

# The most characters of a result that are stored for the rules alone.
MAX_ORIGINAL = 10_000_000

running_call: ContextVar[tuple[str, str] | None] = ContextVar("running_call", default=None)
"""Inside a tool, its conversation and its call's id. A turn begun there is traced under it."""


async def call_tool(turn: TurnContext, frame: Frame, call: Call) -> ToolReturned:
    """Never raises an ordinary exception: whatever goes wrong is the call's result."""
    tool = turn.config.team.tools_of(frame.agent)[call.name]
    report = ToolReturned(frame.id, call.id, "unknown", UNKNOWN)
    outer = running_call.get()
    running_call.set((turn.conversation.id, call.id))
    try:
        if tool.timeout is None:
            await _run(turn, frame, tool, call, report, None)
        else:
            with anyio.CancelScope() as timer:
                await _run(turn, frame, tool, call, report, timer)
            if timer.cancelled_caught:
                report.result = f"Timed out after {tool.timeout:g} s. {UNKNOWN}"
    finally:
        running_call.set(outer)
    await review_result(turn, frame, tool, report)
    return report


async def review_result(
    turn: TurnContext, frame: Frame, tool: Tool[..., Any], report: ToolReturned
) -> None:
    """Let the hooks and the size limit have their say, and judge a final tool's answer."""
    ctx = partial(turn.context, frame, report.call)
    limit = MAX_MESSAGE if frame.position.step else MAX_RESULT
    await screen_result(turn, frame.agent, ctx, frame.calls[report.call].call, report, limit)
    if tool.final and report.status == "ok":
        report.final = await final_answer(turn, frame, report.result)
        if not report.final.fault and report.final.text not in (None, unfenced(report.result)):
            report.hook = "changed"


async def screen_result(
    turn: TurnContext,
    agent: str,
    context: Callable[[], ToolContext[Any]],
    call: Call,
    report: ToolReturned,
    limit: int = MAX_RESULT,
) -> None:
    """Let `agent`'s `after_tool` hooks judge a result or a job's answer, and cut it to `limit`."""
    own, succeeded = report.result, report.status in ("ok", "transferred")
    try:
        for hook in turn.config.hooks_of(agent).after_tool:
            changed = await hook(context(), call.name, report.result)
            report.result = report.result if changed is None else str(changed)
    except Exception as error:
        if not isinstance(error, Refuse):
            logger.exception("A hook raised after %r, so its result is withheld.", call.name)
            report.error = report.error or _error_text(error)
        why = error if isinstance(error, Refuse) else "it could not be checked"
        report.result = f"The tool ran, but its result is withheld: {why}"
        if report.status != "unknown":
            report.status = "error"
        report.transfer = None
        report.attachments = report.for_reply = ()
    report.hook = "changed" if report.result != own else None
    report.result = clip(report.result, limit)
    if succeeded and report.result != own and turn.config.team.rules.keeps_result(call):
        report.original = clip(own, MAX_ORIGINAL)


async def _run(
    turn: TurnContext,
    frame: Frame,
    tool: Tool[..., Any],
    call: Call,
    report: ToolReturned,
    timer: anyio.CancelScope | None,
) -> None:
    ctx = _context(turn, frame, call) if tool.context_parameter else None
    agent = turn.config.team.agents[frame.agent]
    to_text = partial(convert_step_value, agent) if isinstance(agent, CodeStep) else convert
    report.foreign = isinstance(agent, CodeStep) and agent.foreign
    try:
        function = partial(tool.function, **_arguments(turn, tool, call, ctx))
        if tool._is_async:
            _start_timer(timer, tool)
            value = await function()
        else:
            value = await _in_thread(turn, tool, call, timer, function, to_text)
        # Else a forgotten `await` would pass for a success, and could satisfy a rule.
        while not isinstance(value, str) and inspect.isawaitable(value):
            value = await value
        if isinstance(value, AsyncIterable):
            value = await convert_async(value)
        elif not isinstance(value, Converted | Reply | Question):
            value = to_text(value)
        if ctx:
            _fail_if_changed_in_place(ctx, report)
        if isinstance(value, Reply):
            report.transfer = await check_tool_transfer(turn, frame, tool, call, value)
            report.status, report.result = "transferred", f"Transfer to {report.transfer.target}."
        elif isinstance(value, Question):
            report.status, report.result = "asked", value.text
        else:
            report.status, report.result, report.attachments = "ok", value.text, value.attachments
            report.plain_text, report.returned_false = value.plain_text, value.is_false
    except OutcomeUnknown as error:
        report.result = str(error)
    except ToolError as error:
        report.status, report.result = "error", str(error) or "The tool failed."
        report.effect_possible = isinstance(error, FailedMidway)
    except BaseException as error:
        if not is_failure(error):
            raise
        logger.exception("Tool %r of %r failed.", call.name, frame.agent)
        report.status, report.result = "error", "The tool failed."
        report.error = _error_text(error)
        if frame.position.step and isinstance(error, Exception):
            turn.cause = error  # No model can recover from it, so it may be why the turn fails.
    finally:
        changes, built_on = take_changes(ctx) if ctx else ((), {})
        report.read_data = ctx is not None and has_read_data(ctx)
        if ctx and memo_of(ctx):
            report.memo = freeze(memo_of(ctx))
    if report.status in ("ok", "transferred"):
        report.changes, report.built_on = changes, built_on
        report.for_reply = attached_by(ctx) if ctx else ()


def _fail_if_changed_in_place(ctx: ToolContext[Any], report: ToolReturned) -> None:
    try:
        check_data_unchanged(ctx)
    except DataError as error:
        logger.error("A call of %r failed: %s", ctx.agent, error)
        report.error = _error_text(error)
        raise FailedMidway(f"The tool ran, but failed: {error}") from None


def _error_text(error: BaseException) -> str:
    """Its type and message. `traceback` copes with an exception whose `__str__` raises."""
    words = "".join(traceback.format_exception_only(error)).strip()
    return clip(words.removeprefix(f"{type(error).__module__}."), MAX_ERROR)


def _context(turn: TurnContext, frame: Frame, call: Call) -> ToolContext[Any]:
    ctx = turn.context(frame, call.id, writable=True)
    state = turn.conversation.state
    if state.data:
        lifted = frame.calls[call.id].lifted
        withhold_data(ctx, turn.config.team.rules.withholds_data(state.rules, call.name, lifted))
    progress = Progress(turn, frame, call) if turn.caller.reader else None
    return replace(ctx, _progress=progress, _for_reply=[], _last_success=turn.last_success)


def _arguments(
    turn: TurnContext, tool: Tool[..., Any], call: Call, ctx: ToolContext[Any] | None
) -> dict[str, Any]:
    try:
        values = turn.conversation.take_arguments(tool, call)
    except ValueError as error:
        raise ToolError(f"Not run. Bad arguments for {call.name}: {explain(error)}") from None
    return {**values, tool.context_parameter: ctx} if tool.context_parameter else values


async def _in_thread(
    turn: TurnContext,
    tool: Tool[..., Any],
    call: Call,
    timer: anyio.CancelScope | None,
    function: Callable[[], object],
    to_text: Callable[[object], Converted],
) -> Any:
    """Call a sync tool. Its timeout counts from when it has a thread."""
    start = turn.starts.get(call.id) or Start()
    try:
        async with turn.config.threads:
            _start_timer(timer, tool)
            return await in_thread(partial(_call_and_convert, function, start, to_text))
    finally:
        start.call_off()


def _start_timer(timer: anyio.CancelScope | None, tool: Tool[..., Any]) -> None:
    if timer and tool.timeout:
        timer.deadline = anyio.current_time() + tool.timeout


def _call_and_convert(
    function: Callable[[], object], start: Start, to_text: Callable[[object], Converted]
) -> object:
    """A cursor may work only in the thread that made it, and reading it may block."""
    value = function() if start.begin() else None
    needs_loop = inspect.isawaitable(value) or isinstance(value, Reply | Question | AsyncIterable)
    return value if needs_loop else to_text(value)
