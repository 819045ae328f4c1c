"""A pattern's parallel branches: starting them, and making one outcome of theirs."""

from collections.abc import Sequence

from batonpass.core.log import events as ev
from batonpass.core.log.frozen import build
from batonpass.core.machine.draft import Draft
from batonpass.core.machine.state import Frame
from batonpass.core.machine.transfers import arrival, transfer_for_pattern
from batonpass.core.machine.visits import no_answer
from batonpass.core.team.pattern import Outcome


def start_branches(draft: Draft, frame: Frame) -> None:
    path = frame.position.path
    while frame.queue:
        name, task = frame.queue[0]
        target = draft.team.seats[(*path, name)]
        event = build(
            ev.Transferred,
            **draft.head(frame),
            source=frame.agent,
            target=target.entry.name,
            kind="branch",
            position=arrival(frame, len(path), target),
            task=task or frame.task,
            depth=len(path),
            parallel=len(frame.position.branches) > 1,
        )
        if not transfer_for_pattern(draft, frame, event):
            return


def combine(name: str, outcomes: Sequence[tuple[str, Outcome]]) -> Outcome:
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
