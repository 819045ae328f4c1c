"""What of a state can matter to a rule later. States with one fingerprint are explored once.

Ids, text, arguments and counters are dropped. Counters come back as limits that may be reached
at any time, and earlier returns as guesses; see `choices` and `pattern_probe`.
"""

from collections.abc import Hashable
from typing import Any

from pydantic_core import to_json

from batonpass.core.log.events import Position
from batonpass.core.machine.state import Ending, Frame, State
from batonpass.testing.proof.pattern_probe import PatternProbes
from batonpass.testing.proof.plan import Plan


def fingerprint(state: State, plan: Plan, patterns: PatternProbes) -> Hashable:
    frames = list(state.frames.values())
    if plan.plain:
        frames.sort(key=lambda frame: frame.position.path)  # Their order only orders events.
    running = state.status == "running"
    return (
        state.status,
        None if running else state.owner,  # The end of the turn sets it afresh.
        state.human,
        state.rules,
        None if frames or not state.home else _position(state.home, patterns),
        *[_frame(frame, frames, plan, patterns) for frame in frames],
        plan.exact and bool(frames) and (state.model_calls, state.transfers, state.tool_calls),
    )


def _position(position: Position, patterns: PatternProbes) -> Hashable:
    memory = position.memory
    kept = memory.count(None) < len(memory) and to_json(patterns.masked(memory, "\0"))
    return position.path, kept, *[name for name, _ in position.branches]


def _frame(frame: Frame, frames: list[Frame], plan: Plan, patterns: PatternProbes) -> Hashable:
    caller = None
    if frame.parent:
        index, parent = next((i, f) for i, f in enumerate(frames) if f.id == frame.parent)
        call = frame.call and [*parent.calls].index(frame.call)
        caller = index, call, frame.caller_level, frame.parallel
    retries = frame.retries
    return (
        _position(frame.position, patterns),
        caller,
        bool(frame.model_call_seq),
        frame.asking,
        len(frame.queue),
        frame.steps if plan.exact else not plan.plain and bool(frame.steps),
        # No cause is counted past two.
        retries and frozenset((cause, min(retries.count(cause), 2)) for cause in retries),
        frame.ending and _ending(frame.ending, patterns),
        frame.returns and _returns(frame, frames, plan, patterns),
        frame.children > 1 and plan.joins and _order(frame, frames),
        *[
            (
                (o.call.name, o.call.kind, o.call.target, o.call.problem is None, o.call.gated),
                (o.phase, o.by_tool, o.approval and o.approval.expires),
                o.call.name in patterns.chosen and o.call.value,
            )
            for o in frame.calls.values()
        ],
    )


def _ending(ending: Ending, patterns: PatternProbes) -> Hashable:
    chosen = ending.action in patterns.chosen and ending.text
    return ending.status, ending.author, ending.action, chosen


def _returns(frame: Frame, frames: list[Frame], plan: Plan, patterns: PatternProbes) -> Hashable:
    unread = frame.returns[len(frame.returns) - frame.unread :]
    found: list[Any] = []
    if plan.exact:
        found.append(frozenset({r.member: r.ending.status for r in frame.returns}.items()))
    if unread and plan.joins:
        sent = [f.delegated_seq for f in frames if f.parent == frame.id]
        for r in sorted(unread):
            place = sum(other < r.delegated_seq for other in sent)
            found.append((place, r.level, r.member, _ending(r.ending, patterns)))
        # Of a member that was sent twice, `Visit.returns` has what came back last.
        found.append(frozenset({r.member: _ending(r.ending, patterns) for r in unread}.items()))
    elif unread:
        # All that the core asks of outcomes that no pattern looks at.
        statuses = {r.ending.status for r in unread}
        found += ["ok" in statuses, statuses == {"stopped"}, frozenset(r.level for r in unread)]
    return tuple(found)


def _order(frame: Frame, frames: list[Frame]) -> Hashable:
    """The order in which the frame's children were sent, which is that of their outcomes."""
    children = [index for index, child in enumerate(frames) if child.parent == frame.id]
    return tuple(sorted(children, key=lambda index: frames[index].delegated_seq))
