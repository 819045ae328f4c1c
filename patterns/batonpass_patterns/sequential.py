"""Sequential: each member works in turn, and the last one's answer is the reply."""

from collections.abc import Sequence
from itertools import pairwise

from batonpass import Move, Outcome, Pattern, Pop, Replace, Teammate, Visit


class Sequential(Pattern):
    """A pipeline of `members`. Each is handed the answer before it; a failure ends the pipeline."""

    def __init__(
        self,
        members: Sequence[Teammate],
        *,
        name: str | None = None,
        description: str | None = None,
    ) -> None:
        super().__init__(members, name=name, description=description)
        self._next = dict(pairwise(self.members))

    def successors(self, member: str) -> Sequence[str]:
        return [self._next[member]] if member in self._next else ()

    def finished(self, visit: Visit, outcome: Outcome) -> Move:
        if outcome.ok and visit.member in self._next:
            return Replace(self._next[visit.member])
        return Pop(outcome)

    def speaks(self, visit: Visit) -> bool:
        return visit.member not in self._next
