"""From an input to events: record what came in, then settle all that follows from it."""

from collections.abc import Collection
from typing import NamedTuple, assert_never

from batonpass.core.compiled.team import CompiledTeam
from batonpass.core.errors import DataError
from batonpass.core.log import commands as cmd
from batonpass.core.log import events as ev
from batonpass.core.machine import approvals, commands, jobs
from batonpass.core.machine import effects as fx
from batonpass.core.machine.draft import Draft
from batonpass.core.machine.resuming import resume
from batonpass.core.machine.settle import settle
from batonpass.core.machine.state import State
from batonpass.core.machine.tool_calls import finish_tool


class Decision(NamedTuple):
    events: list[ev.Event]
    """The events to append."""
    state: State
    """The state after them."""
    cause: Exception | None
    """What a pattern raised on the way, if one did."""


def decide(
    team: CompiledTeam,
    state: State,
    input: fx.Input | fx.WindingDown | list[fx.EffectResult],
    at: float,
    message_id: str | None = None,
    not_begun: Collection[str] = (),
    user: str | None = None,
) -> Decision:
    """What `input` leads to at time `at`. Raises `CommandRefused` if it cannot be accepted.

    A list of reports leads to just what they would one by one, so a proof covers it too.
    `not_begun` names calls that are stored as started, but whose functions will never be called.
    A conversation's first message binds it to `user`.
    """
    draft = Draft(team, state, at)
    draft.message_id, draft.not_begun = message_id, not_begun
    if isinstance(input, fx.WindingDown):
        for report in input.reports:
            _record(draft, report, user)
        return Decision(draft.events, draft.state, draft.cause)
    first, others = (input[0], input[1:]) if isinstance(input, list) else (input, ())
    if state.call_queue and state.call_queue.team is team:
        draft.call_queue = state.call_queue.copy()
    _record(draft, first, user)
    draft.by_command = not isinstance(first, fx.EffectResult)
    if team.data and draft.by_command:
        _fail_if_data_misfits(draft)
    frames = draft.state.frames.to_read()
    queued = state.call_queue.waiting if state.call_queue else ()  # `settle` skips these quickly.
    draft.awake = {
        f.id for f in frames if f.id in queued or not (f.model_call_seq or f.waits_for_calls)
    }
    settle(draft)
    for report in others:
        if draft.state.status == "running":
            _record(draft, report, user)
            draft.awake.add(report.frame)
            settle(draft)
    draft.state.call_queue = draft.call_queue if draft.state.frames else None
    return Decision(draft.events, draft.state, draft.cause)


def _record(draft: Draft, input: fx.Input, user: str | None) -> None:
    match input:
        case fx.ModelAnswered():
            _model_answered(draft, input)
        case fx.ToolReturned() if input.call in draft.not_begun:
            frame = draft.state.frames[input.frame]
            draft.interrupt(frame, frame.calls[input.call])
        case fx.ToolReturned():
            finish_tool(draft, input)
        case cmd.Send():
            commands.send(draft, input, user)
        case fx.ModelErred():
            _model_erred(draft, input)
        case fx.SummaryWritten():
            _summary_written(draft, input)
        case fx.Interrupted():
            draft.end_turn("cancelled", "the turn was cancelled")
        case fx.StepChecked():
            draft.store_verdict(draft.state.frames[input.frame], input.call)
        case fx.MessageChanged():
            commands.send(draft, input.message, user, by_hook=True)
        case fx.MessageBlocked():
            commands.block(draft, input, user)
        case cmd.Approve():
            approvals.approve(draft, input)
        case cmd.Reject() if jobs.is_for_a_job(input, draft.state):
            jobs.reject(draft, input)
        case fx.JobAnswered():
            jobs.answer(draft, input)
        case cmd.Reject():
            approvals.reject(draft, input)
        case fx.CallEdited():
            approvals.approve_edited(draft, input)
        case fx.CallOutdated():
            approvals.void(draft, input)
        case fx.CallAnswered():
            approvals.answer(draft, input)
        case cmd.Resume():
            resume(draft)
        case cmd.TakeOver():
            commands.take_over(draft, input.by)
        case cmd.HumanReply():
            commands.human_reply(draft, input)
        case cmd.GiveBack():
            commands.give_back(draft, input.to, input.by)
        case fx.GiveUp():
            commands.give_up(draft, input.status, input.reason)
        case _:
            assert_never(input)


def _model_answered(draft: Draft, answer: fx.ModelAnswered) -> None:
    draft.add(
        ev.ModelReplied(
            **draft.head(draft.state.frames[answer.frame]),
            **answer.spent,
            text=answer.text,
            calls=answer.calls,
            native=answer.native,
            fault=answer.fault,
            problem=answer.problem,
            uses=answer.uses,
            citations=answer.citations,
        )
    )


def _model_erred(draft: Draft, failure: fx.ModelErred) -> None:
    draft.add(
        ev.ModelFailed(
            **draft.head(draft.state.frames[failure.frame]),
            **failure.spent,
            status=failure.status,
            error=failure.error,
            error_type=failure.error_type,
        )
    )


def _summary_written(draft: Draft, summary: fx.SummaryWritten) -> None:
    draft.add(
        ev.Summarised(
            **draft.head(draft.state.frames[summary.frame]),
            **summary.spent,
            text=summary.text,
            through=summary.through,
            error=summary.error,
        )
    )


def _fail_if_data_misfits(draft: Draft) -> None:
    """The model of the data may have changed since it was stored. Then no agent can work."""
    state, data = draft.state, draft.team.data
    if data and state.data and state.status == "running" and not (state.human or state.closing):
        try:
            data.check(state.data)
        except DataError as error:
            draft.end_turn("failed", str(error))
