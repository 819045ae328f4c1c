"""From an input to events: record what came in, then settle all that follows from it."""

from collections.abc import Collection
from typing import NamedTuple, assert_never

from batonpass.core.log import commands as cmd
from batonpass.core.log import events as ev
from batonpass.core.log.frozen import build
from batonpass.core.machine import commands
from batonpass.core.machine import effects as fx
from batonpass.core.machine.draft import NOT_BEGUN, Draft
from batonpass.core.machine.settle import settle
from batonpass.core.machine.state import State
from batonpass.core.team.compiled import CompiledTeam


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
    input: cmd.Command | fx.EffectResult,
    at: float,
    message_id: str | None = None,
    not_begun: Collection[str] = (),
) -> Decision:
    """What `input` leads to at time `at`. Raises `CommandRefused` if it cannot be accepted.

    `not_begun` names calls that are stored as started, but whose functions will never be called.
    """
    draft = Draft(team, state, at)
    draft.message_id, draft.not_begun = message_id, not_begun
    match input:
        case fx.ModelAnswered():
            _model_answered(draft, input)
        case fx.ToolReturned() if input.call in not_begun:
            _tool_returned(draft, fx.ToolReturned(input.frame, input.call, "error", NOT_BEGUN))
        case fx.ToolReturned():
            _tool_returned(draft, input)
        case cmd.Send():
            commands.send(draft, input)
        case fx.ModelErred():
            head, bill = draft.head(state.frames[input.frame]), input.bill
            draft.add(
                build(
                    ev.ModelFailed,
                    **head,
                    **bill,
                    status=input.status,
                    error=input.error,
                    error_type=input.error_type,
                )
            )
        case fx.SummaryWritten():
            head, bill = draft.head(state.frames[input.frame]), input.bill
            draft.add(
                build(
                    ev.Summarised,
                    **head,
                    **bill,
                    text=input.text,
                    through=input.through,
                    error=input.error,
                )
            )
        case fx.Interrupted():
            draft.end_turn("cancelled", "the turn was cancelled")
        case cmd.Approve() | cmd.Reject():
            commands.decide_approval(draft, input)
        case cmd.Resume():
            commands.resume(draft)
        case cmd.TakeOver():
            commands.take_over(draft, input.by)
        case cmd.HumanReply():
            commands.human_reply(draft, input.text)
        case cmd.GiveBack():
            commands.give_back(draft, input.to)
        case _:
            assert_never(input)
    settle(draft)
    return Decision(draft.events, draft.state, draft.cause)


def _model_answered(draft: Draft, answer: fx.ModelAnswered) -> None:
    draft.add(
        build(
            ev.ModelReplied,
            **draft.head(draft.state.frames[answer.frame]),
            **answer.bill,
            text=answer.text,
            calls=answer.calls,
            native=answer.native,
            fault=answer.fault,
            problem=answer.problem,
        )
    )


def _tool_returned(draft: Draft, returned: fx.ToolReturned) -> None:
    frame = draft.state.frames[returned.frame]
    draft.add(
        build(
            ev.ToolFinished,
            **draft.head(frame),
            call=returned.call,
            tool=frame.calls[returned.call].call.name,
            status=returned.status,
            result=returned.result,
            transfer=returned.transfer,
        )
    )
