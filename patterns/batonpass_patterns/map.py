"""Map: the lead names some items, and a worker runs once for each."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from batonpass import Agent, Fork, Move, Outcome, Pattern, Pop, Teammate, Visit


class Map(Pattern):
    """`lead` answers, and `worker` gets each item of that answer as its only task.

    The outcome's `output` lists the workers' outputs, or their texts, in the items' order, with
    None for a failure. It fails only if every item does.

    Args:
        over: Gives the items from the lead's outcome; by default they are its `output`.
        concurrency: How many items are worked on at once.
    """

    def __init__(
        self,
        lead: Teammate,
        worker: Teammate,
        *,
        over: Callable[[Outcome], Iterable[Any]] | None = None,
        concurrency: int = 8,
        name: str | None = None,
        description: str | None = None,
    ) -> None:
        super().__init__([worker], lead=lead, name=name, description=description)
        if not isinstance(concurrency, int) or concurrency < 1:
            self.refuse(f"concurrency must be 1 or more, not {concurrency!r}.")
        if over is not None and not callable(over):
            self.refuse("over takes a function of the lead's outcome, which gives the items.")
        planner = self.members[self.lead].who
        if over is None and isinstance(planner, Agent) and planner.output is None:
            self.refuse(
                f"{self.lead!r} answers in plain text, so there are no items. Give it an output "
                "such as list[str], or pass over=."
            )
        _, self.worker = self.members
        self.over = over or _output
        self.concurrency = concurrency

    def successors(self, member: str) -> Sequence[str]:
        return [self.worker] if member == self.lead else ()

    def finished(self, visit: Visit, outcome: Outcome) -> Move:
        if not outcome.ok:
            return Pop(outcome)
        branches = [(self.worker, task) for task in visit.tasks(self.over, outcome)]
        if not branches:
            return Pop(visit.collect([]))
        return Fork(branches, concurrency=self.concurrency, isolated=True)

    def joined(self, visit: Visit, outcomes: Sequence[tuple[str, Outcome]]) -> Move:
        return Pop(visit.collect(outcomes))

    def speaks(self, visit: Visit) -> bool:
        return False


def _output(outcome: Outcome) -> Any:
    return outcome.output
