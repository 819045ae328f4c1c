"""What follows when a visit ends: patterns are asked from the inside out, and their moves made.

A pattern's *level* is how far it lies below the root, and so its index in a seat's `patterns`.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, assert_never, get_args

from pydantic_core import from_json, to_json

from batonpass.core.compiled.team import CompiledTeam, branches, fork_position
from batonpass.core.errors import TeamError
from batonpass.core.log import events as ev
from batonpass.core.log.writes import after_writes
from batonpass.core.machine.draft import Draft
from batonpass.core.machine.forks import combine
from batonpass.core.machine.state import Ending, Frame
from batonpass.core.machine.transfers import arrival, memory_with, transfer_for_pattern
from batonpass.core.machine.visits import ask_again, deliver
from batonpass.core.team.outcome import Outcome
from batonpass.core.team.pattern import Fork, Move, Pattern, Pop, Replace, Retry, Visit
from batonpass.core.text import clean

VISIT_STATUSES = get_args(ev.VisitStatus)
REPLACE_KINDS = ("step", "handoff", "route", "fallback")


def finish(draft: Draft, frame: Frame, outcome: Outcome, level: int | None = None) -> None:
    """Ask each pattern from `level` out to the caller, until one makes a move of its own."""
    if level is None:
        seat = draft.seat(frame)
        offered = seat.actions.get(outcome.action or "")
        level = offered.level if offered else len(seat.path) - 1
    if level <= frame.address.caller_level:
        deliver(draft, frame, outcome)
        return
    finished = draft.team.environment.finished
    move = _ask(draft, frame, level, lambda pattern, visit: finished(pattern, visit, outcome))
    _make(draft, frame, level, move or Pop(outcome), outcome)


def join(draft: Draft, frame: Frame) -> bool:
    """Ask the pattern about what has just returned. Returns False if the agent is to go on."""
    unread = sorted(frame.returns[-frame.unread :])
    level = unread[-1].level
    outcomes = [(found.member, outcome_of(draft.team, found.ending)) for found in unread]
    joined = draft.team.environment.joined
    move = _ask(draft, frame, level, lambda pattern, visit: joined(pattern, visit, outcomes))
    if move is None and not frame.position.branches:
        return False
    combined = combine(frame.agent, outcomes)
    draft.made_at[combined.text] = level
    _make(draft, frame, level, move or Pop(combined), combined)
    return True


def outcome_of(team: CompiledTeam, ending: Ending) -> Outcome:
    """An ending as patterns see it."""
    assert ending.status != "invalid" and ending.status != "refused"
    typed = ending.status == "ok" and not ending.action and not ending.plain_text
    output = team.output(ending.author, ending.text) if typed else None
    return Outcome(ending.text, ending.status, ending.author, output, ending.action)


def visit_for(
    team: CompiledTeam, frame: Frame, level: int, read_data: Callable[[], Any] | None = None
) -> Visit:
    """What the pattern at `level` is told of `frame`. It gets a copy of its state."""
    path, memory = frame.position.path, frame.position.memory
    state = memory[level] if level < len(memory) else None
    latest = {found.member: found.ending for found in frame.returns}
    return Visit(
        member=path[level] if level < len(path) else frame.agent,
        state=None if state is None else from_json(to_json(state)),
        retried="pattern" in frame.retries or bool(frame.position.branches),
        returns={member: outcome_of(team, ending) for member, ending in latest.items()},
        _reader=team.environment,
        _read_data=read_data,
    )


def _ask(
    draft: Draft, frame: Frame, level: int, question: Callable[[Pattern, Visit], Move | None]
) -> Move | None:
    """A pattern's move. If it raises, or the move is not allowed, the pattern has failed."""
    pattern = draft.seat(frame).patterns[level]
    try:
        visit = visit_for(draft.team, frame, level, _data_reader(draft, frame))
        move = question(pattern, visit)
        if move is not None:
            _check(pattern, visit, move, frame, level)
    except Exception as error:
        draft.cause = error
        return Pop(Outcome(f"{pattern!r} raised {type(error).__name__}: {error}", "failed"))
    return move


def _data_reader(draft: Draft, frame: Frame) -> Callable[[], Any] | None:
    """Gives the data as it will be if the frame's answer is accepted."""
    data = draft.team.data
    if data is None:
        return None
    return lambda: data.read(after_writes(draft.state.data, draft.answer_writes(frame)))


def _check(pattern: Pattern, visit: Visit, move: object, frame: Frame, level: int) -> None:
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
    after_fork = level == len(frame.position.path)
    allowed = pattern.members if after_fork else pattern.successors(visit.member)
    if not named:
        raise TeamError("a Fork needs one or more members.")
    for name, task in named:
        if name not in allowed:
            raise TeamError(f"{name!r} is not among successors({visit.member!r}).")
        member = pattern.members[name]
        if member.approval or member.enabled or not isinstance(task, str | None):
            raise TeamError(f"{name!r} needs a task that is text, and no approval= or enabled=.")
    to_json(move.state)  # This raises if the state cannot be stored.


def _make(draft: Draft, frame: Frame, level: int, move: Move, outcome: Outcome) -> None:
    match move:
        case Pop():
            # A pattern that kept an answer in its state has only the text, and who wrote it.
            kept = move.outcome
            if kept.text != outcome.text:
                draft.made_at[kept.text] = level
            if kept is not outcome and kept.ok and kept.output is None:
                kept = replace(kept, output=draft.team.output(kept.author, kept.text))
            finish(draft, frame, kept, level - 1)
        case Retry() if not frame.has_model:
            reason = f"{frame.agent} is a step, so it cannot be asked again"
            deliver(draft, frame, Outcome(reason, "stopped", frame.agent))
        case Retry():
            ask_again(draft, frame, "pattern", clean(move.note))
        case Replace() | Fork():
            transfer_for_pattern(draft, frame, _transfer(draft, frame, level, move, outcome))
        case _:
            assert_never(move)


def _transfer(
    draft: Draft, frame: Frame, level: int, move: Replace | Fork, outcome: Outcome
) -> ev.Transferred:
    """The event for a move. A fork is a step to the pattern itself, which then starts branches."""
    seats, path = draft.team.seats, frame.position.path[:level]
    position: ev.Position | None
    kind: ev.TransferKind
    if isinstance(move, Fork):
        target, kind, task = seats[path], "step", frame.address.caller_task
        position = fork_position(path, memory_with(frame, level, move.state), move)
    else:
        seat = seats[(*path, move.member)]
        target, kind = seat.entry, move.kind
        inherited = frame.address.caller_task if kind == "step" else frame.assignment.task
        task = clean(move.task) if move.task else inherited
        position = arrival(frame, level, seat, move.state)
    hands_on = outcome.ok and kind == "step"
    return ev.Transferred(
        **draft.head(frame),
        source=frame.agent,
        target=target.name,
        kind=kind,
        position=position,
        task=task,
        answer=clean(outcome.text) if hands_on else None,
        author=clean(outcome.author) if hands_on and outcome.author != frame.agent else None,
        made_at=draft.made_at.get(outcome.text) if hands_on else None,
        depth=level,
        plain_text=hands_on and draft.is_plain_text(outcome),
        writes=draft.answer_writes(frame) if kind != "fallback" else (),
    )
