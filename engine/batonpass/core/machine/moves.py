"""What follows when a visit ends: patterns are asked from the inside out, and their moves made."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, Literal, assert_never, get_args

from pydantic_core import from_json, to_json

from batonpass.core.errors import TeamError
from batonpass.core.log import events as ev
from batonpass.core.machine.draft import Draft
from batonpass.core.machine.spending import (
    reached,
    transfer_barred,
    turn_overspent,
    visit_overspent,
)
from batonpass.core.machine.state import Frame, State, pending
from batonpass.core.team.compiled import CompiledTeam, Seat, branches
from batonpass.core.team.pattern import Fork, Move, Outcome, Pattern, Pop, Replace, Retry, Visit
from batonpass.core.text import clean

VISIT_STATUSES = get_args(ev.VisitStatus)
REPLACE_KINDS = ("step", "handoff", "route", "fallback")


def may_spend(
    d: Draft, frame: Frame, counter: Literal["model_calls", "transfers", "tool_calls"] | None = None
) -> bool:
    """Whether `frame` may start something. If not, a visit has ended or the turn is to stop."""
    team, state = d.team, d.state
    if reason := turn_overspent(team, state):
        d.limit = reason
    elif team.budgeted and (found := visit_overspent(team, state, frame)):
        visit, reason = found
        busy = (state.lineage(state.frames[effect.frame]) for effect in pending(state))
        if not any(caller is visit for lineage in busy for caller in lineage):
            d.unwind(visit, "stopped", reason)
            deliver(d, visit, Outcome(reason, "stopped", visit.agent))
    elif counter and getattr(state, counter) >= getattr(team.limits, counter):
        d.limit = reached(f"{counter}={getattr(team.limits, counter)}")
    else:
        return True
    return False


def finish(d: Draft, frame: Frame, outcome: Outcome, depth: int | None = None) -> None:
    """Ask each pattern from `depth` out to the caller, until one makes a move of its own."""
    seat = d.seat(frame)
    if depth is None:
        offered = seat.actions.get(outcome.action or "")
        depth = offered[0] if offered else len(seat.path) - 1
    if depth <= frame.depth:
        return deliver(d, frame, outcome)
    move = _ask(d, frame, depth, lambda pattern, visit: pattern.finished(visit, outcome))
    return _make(d, frame, depth, move or Pop(outcome), outcome)


def join(d: Draft, frame: Frame) -> bool:
    """Ask the pattern about what has just returned. Returns False if the agent is to go on."""
    unread = sorted(frame.returns[-frame.unread :])
    depth = unread[-1].depth
    outcomes = [(found.member, d.team.outcome(found.answer)) for found in unread]
    move = _ask(d, frame, depth, lambda pattern, visit: pattern.joined(visit, outcomes))
    if move is None and not frame.position.branches:
        return False
    combined = _combine(frame.agent, outcomes)
    _make(d, frame, depth, move or Pop(combined), combined)
    return True


def deliver(d: Draft, frame: Frame, outcome: Outcome) -> None:
    """Give an outcome to the caller, or with no caller to the user."""
    text, author = clean(outcome.text), clean(outcome.author) or frame.agent
    if frame.parent:
        return d.give_return(frame, outcome.status, text, author)
    if not outcome.ok:
        return d.end_turn("stopped" if outcome.status == "stopped" else "failed", text)
    event = d.event(ev.Replied, frame, text=text, author=author)
    objection = d.objection(event)
    if not objection:
        return d.add(event)
    if "refused" in frame.retries or frame.position.branches:
        return d.end_turn("stopped", f"{frame.agent}'s reply breaks the rule {objection[0]}")
    note = f"Your reply was not sent. {objection[1]}"
    return d.add(d.event(ev.Retried, frame, cause="refused", note=note))


def start_branches(d: Draft, frame: Frame) -> None:
    seat = d.seat(frame)
    while frame.queue:
        (name, task), depth = frame.queue[0], len(seat.path)
        target = d.team.seats[(*seat.path, name)]
        fields: dict[str, Any] = {"depth": depth, "parallel": len(frame.position.branches) > 1}
        position = arrival(frame, depth, target)
        if not _transfer(d, frame, "branch", target.entry, position, task or frame.task, **fields):
            return


def arrival(frame: Frame, depth: int, target: Seat, state: Any = None) -> ev.Position | None:
    """Where a move by the pattern at `depth` lands. Patterns down to that one keep their state."""
    if target.human:
        return None
    position = target.entry.position
    if state is None and not frame.position.memory:
        return position
    memory = _memory(frame, depth, state) + position.memory[depth + 1 :]
    return position.model_copy(update={"memory": memory})


def speaks(team: CompiledTeam, state: State, frame: Frame) -> bool:
    """Whether an answer from `frame` is sure to be the reply, so that it can stream to the user."""
    seat = team.seats[frame.position.path]
    if frame.parent or (seat.agent and seat.agent.output):
        return False
    if any(not rule._blind and "replied" in (rule.on or ["replied"]) for rule in team.rules):
        return False
    d = Draft(team, state, state.at)
    return not d.objection(d.event(ev.Replied, frame, text="", author=frame.agent)) and all(
        pattern.speaks(_visit(team, frame, depth)) for depth, pattern in enumerate(seat.patterns)
    )


def _visit(team: CompiledTeam, frame: Frame, depth: int) -> Visit:
    path, memory = frame.position.path, frame.position.memory
    state = memory[depth] if depth < len(memory) else None
    return Visit(
        path[depth] if depth < len(path) else frame.agent,
        None if state is None else from_json(to_json(state)),
        "pattern" in frame.retries or bool(frame.position.branches),
        {found.member: team.outcome(found.answer) for found in frame.returns},
        team.judge,
    )


def _ask(
    d: Draft, frame: Frame, depth: int, question: Callable[[Pattern, Visit], Move | None]
) -> Move | None:
    """A pattern's move. If it raises, or the move is not allowed, the pattern has failed."""
    pattern = d.seat(frame).patterns[depth]
    try:
        visit = _visit(d.team, frame, depth)
        move = question(pattern, visit)
        if move is not None:
            _check(pattern, visit, move, frame, depth)
    except Exception as error:
        d.cause = error
        return Pop(Outcome(f"{pattern!r} raised {type(error).__name__}: {error}", "failed"))
    return move


def _check(pattern: Pattern, visit: Visit, move: object, frame: Frame, depth: int) -> None:
    if isinstance(move, Pop):
        text, status, author = move.outcome.text, move.outcome.status, move.outcome.author
        if not (isinstance(text, str) and status in VISIT_STATUSES and isinstance(author, str)):
            raise TeamError(f"{move!r} is not a move: an outcome needs text and a known status.")
        return
    if isinstance(move, Retry) and isinstance(move.note, str) and not frame.position.branches:
        return
    if not (isinstance(move, Fork) or (isinstance(move, Replace) and move.kind in REPLACE_KINDS)):
        raise TeamError(f"{move!r} is not a move that can be made here.")
    named = branches(move) if isinstance(move, Fork) else ((move.member, move.task),)
    joining = depth == len(frame.position.path)
    allowed = pattern.members if joining else pattern.successors(visit.member)
    if not named:
        raise TeamError("a Fork needs one or more members.")
    for name, task in named:
        if name not in allowed:
            raise TeamError(f"{name!r} is not among successors({visit.member!r}).")
        member = pattern.members[name]
        if member.approval or member.enabled or not isinstance(task, str | None):
            raise TeamError(f"{name!r} needs a task that is text, and no approval= or enabled=.")
    to_json(move.state)


def _make(d: Draft, frame: Frame, depth: int, move: Move, outcome: Outcome) -> None:
    if isinstance(move, Pop):
        # A pattern that kept an answer in its state has only the text, and who wrote it.
        kept = move.outcome
        if kept is not outcome and kept.ok and kept.output is None:
            kept = replace(kept, output=d.team.output(kept.author, kept.text))
        return finish(d, frame, kept, depth - 1)
    around = d.team.seats[frame.position.path[:depth]]
    answer = clean(outcome.text) if outcome.ok else None
    match move:
        case Retry():
            d.add(d.event(ev.Retried, frame, cause="pattern", note=clean(move.note)))
        case Replace():
            target = d.team.seats[(*around.path, move.member)]
            position = arrival(frame, depth, target, move.state)
            step = move.kind == "step"
            task = clean(move.task) if move.task else frame.brief if step else frame.task
            _transfer(d, frame, move.kind, target.entry, position, task, answer if step else None)
        case Fork():
            memory = _memory(frame, depth, move.state)
            position = ev.Position(path=around.path, memory=memory, branches=branches(move))
            _transfer(d, frame, "step", around, position, frame.brief, answer)
        case _:
            assert_never(move)
    return None


def _transfer(
    d: Draft,
    frame: Frame,
    kind: ev.TransferKind,
    target: Seat,
    position: ev.Position | None,
    task: str | None,
    answer: str | None = None,
    **fields: Any,
) -> bool:
    """Make a pattern's own transfer, or record its refusal. Returns False at a limit."""
    if not may_spend(d, frame, "transfers"):
        return False
    ends = {"source": frame.agent, "target": target.name}
    event = d.event(
        ev.Transferred,
        frame,
        **ends,
        kind=kind,
        position=position,
        task=task,
        answer=answer,
        **fields,
    )
    if barred := transfer_barred(d.team, d.state, frame, event):
        d.limit = barred
        return False
    if position is None and (frame.parallel or kind == "branch"):
        reason = f"{target.name} is a person, whom a parallel branch cannot reach"
        d.add(d.event(ev.TransferRefused, frame, **ends, reason=reason))
    elif objection := d.objection(event):
        d.add(d.event(ev.TransferRefused, frame, **ends, reason=objection[1], rule=objection[0]))
    else:
        d.add(event)
    return True


def _memory(frame: Frame, depth: int, state: Any) -> tuple[Any, ...]:
    kept = (frame.position.memory + (None,) * (depth + 1))[: depth + 1]
    # Through JSON, so that a pattern gets the same state after a restart as before.
    return kept if state is None else (*kept[:depth], from_json(to_json(state)))


def _combine(name: str, outcomes: Sequence[tuple[str, Outcome]]) -> Outcome:
    """All the answers as one. It fails only if every member did."""
    if any(outcome.ok for _, outcome in outcomes):
        parts = (
            f"[{member}]\n{o.text if o.ok else no_answer(o.status, o.text)}"
            for member, o in outcomes
        )
        return Outcome("\n\n".join(parts), "ok", name)
    stopped = all(outcome.status == "stopped" for _, outcome in outcomes)
    reasons = "; ".join(f"{member}: {outcome.text}" for member, outcome in outcomes)
    return Outcome(reasons, "stopped" if stopped else "failed", name)


def no_answer(status: ev.VisitStatus, reason: str) -> str:
    """A failure as models and users are told of it. An error's own text stays in the log."""
    return "Failed: no answer was given." if status == "failed" else f"Failed: {reason}."
