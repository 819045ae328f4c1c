"""Moves every frame on until all that is left waits for a model, a tool or a person.

A frame is looked at afresh each time, by its state alone. So the same code serves a running
turn, an approval that comes days later and a turn that crashed between any two events.
"""

from batonpass.core.log import events as ev
from batonpass.core.machine.calls import settle_calls
from batonpass.core.machine.draft import Draft
from batonpass.core.machine.moves import deliver, finish, join, may_spend, start_branches
from batonpass.core.machine.spending import reached
from batonpass.core.machine.state import Answer, Frame, pending
from batonpass.core.team.pattern import Outcome

# How often an answer with each fault is asked for again, in one visit.
RETRIES = {"refused": 1, "invalid": 2}


def settle(d: Draft) -> None:
    state = d.state
    while state.status == "running":
        if state.closing or state.human:
            return d.end_turn(state.closing or "with_human")
        seq, d.limit = state.seq, None
        busy = False
        for frame in list(state.frames.values()):
            if _is_busy(frame):
                busy = True
            elif frame.id in state.frames and not state.closing:
                _advance(d, frame)
        if state.seq == seq:
            # Work in flight ends before a limit or a pause does, so that its results are kept.
            if not busy and not pending(state):
                d.end_turn("stopped" if d.limit else "paused", d.limit)
            return None
    return None


def _is_busy(frame: Frame) -> bool:
    """Whether the frame only waits for its model, or for tools that all run."""
    for open in frame.calls.values():
        if open.phase != "running":
            return False
    return bool(frame.asked or frame.calls)


def _advance(d: Draft, frame: Frame) -> None:
    if frame.calls:
        if len(frame.calls) > frame.children:  # Else they are all delegations under way.
            settle_calls(d, frame)
    elif frame.queue:
        start_branches(d, frame)
    elif frame.answer:
        _answered(d, frame, frame.answer)
    elif not frame.children and not (frame.unread and join(d, frame)):
        _call_model(d, frame)


def _call_model(d: Draft, frame: Frame) -> None:
    limits = d.team.limits
    if frame.steps >= limits.steps_per_visit:
        reason = f"{reached(f'steps_per_visit={limits.steps_per_visit}')} for {frame.agent}"
        deliver(d, frame, Outcome(reason, "stopped", frame.agent))
    elif may_spend(d, frame, "model_calls"):
        d.add(d.event(ev.ModelCalled, frame))


def _answered(d: Draft, frame: Frame, answer: Answer) -> None:
    name = frame.agent
    match answer.status:
        case "empty" if not {"empty", "pattern"} & set(frame.retries):
            note = "Your reply was empty. Answer, or call a tool."
            d.add(d.event(ev.Retried, frame, cause="empty", note=note))
        case "invalid" | "refused" if frame.retries.count(answer.status) < RETRIES[answer.status]:
            d.add(d.event(ev.Retried, frame, cause=answer.status, note=answer.text))
        case "empty":
            finish(d, frame, Outcome(f"{name} gave an empty reply", "empty", name))
        case "invalid":
            finish(d, frame, Outcome(f"{name} gave no valid output. {answer.text}", "failed", name))
        case "refused":
            deliver(d, frame, Outcome(answer.text, "stopped", name))
        case "stopped":
            # A deadline may be the turn's or a caller's; then that is what ends.
            if may_spend(d, frame):
                deliver(d, frame, Outcome(answer.text, "stopped", name))
        case _:
            finish(d, frame, d.team.outcome(answer))
