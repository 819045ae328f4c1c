"""The questions that the machine cannot answer from the log alone."""

from collections.abc import Callable, Sequence
from typing import Any, Literal, TypeAlias

from batonpass.core.team.pattern import Move, Outcome, Pattern, Predicate, Visit

# `turn` and `visit` stand for the bounds on seconds, tokens and cost.
LimitName: TypeAlias = Literal[
    "model_calls",
    "transfers",
    "tool_calls",
    "steps_per_visit",
    "visits_per_agent",
    "cycle",
    "turn",
    "visit",
]


class Referee:
    """Gives the true answers. `check` and `replay` bring a referee that tries other ones."""

    def reached(self, limit: LimitName, spent: float, most: float) -> bool:
        return spent >= most

    def holds(self, predicate: Predicate, outcome: Outcome) -> bool:
        return bool(predicate(outcome))

    def enabled(self, function: Callable[[Any], object], ctx: object) -> object:
        """What an `enabled=` function says. Only the runtime asks this, and awaits the answer."""
        return function(ctx)

    def finished(self, pattern: Pattern, visit: Visit, outcome: Outcome) -> Move | None:
        return pattern.finished(visit, outcome)

    def joined(
        self, pattern: Pattern, visit: Visit, outcomes: Sequence[tuple[str, Outcome]]
    ) -> Move | None:
        return pattern.joined(visit, outcomes)
