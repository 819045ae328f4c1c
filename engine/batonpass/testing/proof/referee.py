"""The search's hold on the machine: a referee whose answers are choices."""

from collections.abc import Sequence

from batonpass.core.team.pattern import Move, Outcome, Pattern, Predicate, Visit
from batonpass.core.team.referee import LimitName, Referee
from batonpass.testing.proof.pattern_probe import PatternProbes
from batonpass.testing.proof.plan import Plan

# A turn's spending only rises, so these stay reached for the rest of a decision. `transfers` is
# chosen afresh each time, since it also stands for a cycle and for `visits_per_agent`.
LASTING = ("model_calls", "tool_calls", "turn")


class SearchReferee(Referee):
    """Lets any limit be reached at any time or never, and any predicate hold or not."""

    def __init__(self, plan: Plan, patterns: PatternProbes) -> None:
        self._plan = plan
        self._patterns = patterns
        self._choices = patterns.choices

    def reached(self, limit: LimitName, spent: float, most: float) -> bool:
        if self._plan.exact:
            return spent >= most
        if limit in ("cycle", "visits_per_agent"):
            return False
        if self._plan.plain and limit != "visit":
            return False  # A cancellation stands for these; see `plan`.
        if limit in self._choices.struck:
            return True
        reached = bool(self._choices.guess(2))
        if reached and limit in LASTING:
            self._choices.struck.add(limit)
        return reached

    def holds(self, predicate: Predicate, outcome: Outcome) -> bool:
        return self._choices.test()

    def finished(self, pattern: Pattern, visit: Visit, outcome: Outcome) -> Move | None:
        return self._patterns.probe(pattern).finished(visit, outcome)

    def joined(
        self, pattern: Pattern, visit: Visit, outcomes: Sequence[tuple[str, Outcome]]
    ) -> Move | None:
        return self._patterns.probe(pattern).joined(visit, outcomes)
