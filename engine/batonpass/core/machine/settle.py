"""Moves every frame on until all that is left waits for a model, a tool or a person."""

from collections.abc import Callable

from batonpass.core.errors import DataError
from batonpass.core.log import events as ev
from batonpass.core.machine.calls import settle_calls
from batonpass.core.machine.draft import Draft
from batonpass.core.machine.fold.unstored import void_answer
from batonpass.core.machine.forks import start_branches
from batonpass.core.machine.moves import finish, join, outcome_of
from batonpass.core.machine.spending import may_spend, out_of_steps
from batonpass.core.machine.state import Frame, effects_due
from batonpass.core.machine.visits import ask_again, deliver
from batonpass.core.team.outcome import Outcome

# How often an answer with each fault is asked for again, in one visit.
RETRIES = {"refused": 1, "invalid": 2}


def settle(draft: Draft) -> None:
    state, awake = draft.state, draft.awake
    while state.status == "running":
        if state.closing or state.human:
            draft.end_turn(state.closing or "with_human")
            return
        seq, draft.limit = state.seq, None
        for id in draft.call_queue.to_ask(sorted(awake)) if draft.call_queue else sorted(awake):
            frame = state.frames.get(id)
            if frame is None or state.closing or not _advance(draft, frame):
                awake.remove(id)
        if state.seq == seq:
            # Work in flight ends before a limit or a pause does, so that its results are kept.
            asks_a_model = any(each.model_call_seq for each in state.frames.to_read())
            if asks_a_model or any(effects_due(state)):
                return
            draft.end_turn("stopped" if draft.limit else "paused", draft.limit)
            return
        if len(state.frames) == 1 and frame and frame.model_call_seq and not state.closing:
            return  # Another round would only find that the one frame waits.
        awake.update(range(seq + 1, state.seq + 1))  # A new frame's id is among these.


def _advance(draft: Draft, frame: Frame) -> bool:
    """Returns False if the frame can do nothing until a report, a return or a command comes."""
    for field, act in ORDER:
        if getattr(frame, field):
            if act is None or frame.waits_for_calls:
                return False
            act(draft, frame)
            return True
    _call_model(draft, frame)
    return True


def _call_model(draft: Draft, frame: Frame) -> None:
    if reason := out_of_steps(draft.team, frame):
        deliver(draft, frame, Outcome(reason, "stopped", frame.agent))
    elif may_spend(draft, frame, "model_calls"):
        draft.add(ev.ModelCalled(**draft.head(frame)))


def _read_returns(draft: Draft, frame: Frame) -> None:
    if join(draft, frame):
        return
    if frame.has_model:
        _call_model(draft, frame)
        return
    # A step cannot go on after its delegation, so the member's outcome becomes its own.
    outcome = outcome_of(draft.team, frame.returns[-1].ending)
    (deliver if outcome.status == "stopped" else finish)(draft, frame, outcome)


def _end_visit(draft: Draft, frame: Frame) -> None:
    try:
        draft.answer_writes(frame)
    except DataError as error:
        void_answer(frame, f"Your answer cannot be kept. {error}")
    ending, name = frame.ending, frame.agent
    assert ending
    match ending.status:
        case "empty" if not {"empty", "pattern"} & set(frame.retries):
            ask_again(draft, frame, "empty", "Your reply was empty. Answer, or call a tool.")
        case "invalid" | "refused" if frame.retries.count(ending.status) < RETRIES[ending.status]:
            ask_again(draft, frame, ending.status, ending.text)
        case "empty":
            finish(draft, frame, Outcome(f"{name} gave an empty reply", "empty", name))
        case "invalid":
            reason = f"{name} gave no valid output. {ending.text}"
            finish(draft, frame, Outcome(reason, "failed", name))
        case "refused":
            deliver(draft, frame, Outcome(ending.text, "stopped", name))
        case "stopped":
            # The deadline that stopped it may be the turn's or a caller's. Then that is what ends.
            if may_spend(draft, frame):
                deliver(draft, frame, Outcome(ending.text, "stopped", name))
        case "failed" if not frame.has_model:
            if may_spend(draft, frame):  # A deadline may be why its outcome is unknown.
                finish(draft, frame, Outcome(f"{name}: {ending.text}", "failed", name))
        case _:
            finish(draft, frame, outcome_of(draft.team, ending))


# What a frame does next: the first row whose field is set. None means that it waits. If no field
# is set, its model is called.
ORDER: tuple[tuple[str, Callable[[Draft, Frame], None] | None], ...] = (
    ("model_call_seq", None),
    ("calls", settle_calls),
    ("queue", start_branches),
    ("ending", _end_visit),
    ("children", None),
    ("unread", _read_returns),
)
