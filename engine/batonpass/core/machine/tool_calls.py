"""Starting a tool, and recording its result."""

from batonpass.core.compiled.team import ASK_TOOL
from batonpass.core.errors import DataError
from batonpass.core.log import events as ev
from batonpass.core.machine.admission import admit, request_approval
from batonpass.core.machine.draft import UNKNOWN, Draft
from batonpass.core.machine.effects import ToolReturned
from batonpass.core.machine.fold import steps
from batonpass.core.machine.jobs import job_for
from batonpass.core.machine.menu import menu_for
from batonpass.core.machine.repeats import judge_repeat
from batonpass.core.machine.spending import may_spend
from batonpass.core.machine.state import Frame, OpenCall

CANNOT_ASK = "It has a question for the user, which cannot be asked from here:"


def start_tool(draft: Draft, frame: Frame, open_call: OpenCall) -> None:
    """Start the call if its turn has come and all allow it. An external one is then listed."""
    if draft.call_queue and draft.call_queue.must_wait(open_call.call):
        return
    if not may_spend(draft, frame, "tool_calls"):
        return
    repeat = judge_repeat(draft, frame, open_call)
    event = started(draft, frame, open_call, repeat.work)
    if admit(draft, frame, open_call, event, refusal=repeat.refusal):
        draft.add(event)
        if draft.seat(frame).tools[event.tool].external:
            request_approval(draft, frame, frame.calls[event.call], external=True)


def answer_tool(draft: Draft, frame: Frame, returned: ToolReturned) -> None:
    """Record the result of an external call. It has been done, so no rule or limit can stop it."""
    open_call = frame.calls[returned.call]
    if not open_call.work:  # Format 2 listed a call without starting it.
        draft.add(started(draft, frame, open_call))
    finish_tool(draft, returned)


def close_unanswered(draft: Draft, frame: Frame, open_call: OpenCall) -> None:
    """End an external call that is no longer listed. Only a rejection says that it was not done."""
    if open_call.rejected:
        draft.close(
            frame, open_call, "error", f"Not run: it was declined. {open_call.denial}".strip()
        )
    elif open_call.call.id in draft.not_begun:
        draft.interrupt(frame, open_call)
    else:
        draft.close(frame, open_call, "unknown", f"{open_call.denial} {UNKNOWN}".strip())


def started(
    draft: Draft, frame: Frame, open_call: OpenCall, repeats: str | None = None
) -> ev.ToolStarted:
    call = open_call.call
    return ev.ToolStarted(
        **draft.head(frame),
        call=call.id,
        tool=call.name,
        arguments=call.effective,
        lifted=open_call.lifted,
        repeats=repeats,
        job=job_for(draft, frame.agent, call, repeats),
        surroundings=steps.surroundings(draft.team, frame),
    )


def finish_tool(draft: Draft, returned: ToolReturned) -> None:
    frame = draft.state.frames[returned.frame]
    open_call = frame.calls[returned.call]
    try:
        is_done_again = open_call.work in draft.state.past.committed
        writes = () if is_done_again else draft.commit(returned.changes, returned.built_on)
    except DataError as error:
        # They fitted when they were made, but a call beside this one has written since.
        words = f"Outcome unknown: the tool ran, but its writes were dropped. {error}"
        draft.close(frame, open_call, "unknown", words)
        return
    status, result = returned.status, returned.result
    effect_possible = open_call.rerun or returned.effect_possible
    if status == "asked" and ASK_TOOL not in menu_for(draft.seat(frame), frame).actions:
        status, result = "error", f"{CANNOT_ASK} {result}"
    draft.add(
        ev.ToolFinished(
            **draft.head(frame),
            writes=writes,
            call=returned.call,
            tool=open_call.call.name,
            status=status,
            result=result,
            transfer=returned.transfer,
            attachments=returned.attachments,
            final=returned.final,
            original=returned.original,
            plain_text=returned.plain_text,
            memo=returned.memo,
            foreign=returned.foreign,
            error=returned.error,
            hook=returned.hook,
            effect_possible=effect_possible,
            job=draft.job_left_open(open_call, bool(effect_possible)),
            read_data=returned.read_data,
            for_reply=returned.for_reply,
            returned_false=returned.returned_false,
        )
    )
