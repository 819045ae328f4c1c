"""What `check` found, and the words for it."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from batonpass.core.errors import listed
from batonpass.testing.simulation.story import Counterexample


@dataclass(frozen=True, repr=False)
class Report:
    """The result of `check`. It is true if `ok`, and printing it gives the verdict in words.

    Attributes:
        rules: The names of the rules that were watched.
        exhaustive: Whether the search covered every conversation.
        states: How many states it visited.
        doubts: Why the search was not exhaustive.
        counterexample: The shortest violation found. It has been replayed on a real runner.
        unconfirmed: A violation on paper that did not replay, most likely because of `Limits`.
        override: A violation that needs a person's `GiveBack(to=...)`; see `give_back_to`.
        unreached: The agents, people and tools that no conversation reached.
        missing: Those of `must_reach` that are unreached.
        vacuous: The rules that name something unreached, and may hold only for that reason.
        calls_per_reply: The most calls tried in one reply; None if the proof holds for any number.
        items_per_fork: The most items tried in a `Map`; None if the team has no such fan-out.
        stays_possible: The names that were to stay possible.
        dead_ends: For each of those that does not, the shortest way to a state from which it
            cannot be reached. A tool that `before_reply` can leave owed for ever is here too.
        assumed: The enforced rules that the search assumed some call can satisfy.
        steps: The team's steps. What happens inside one is not proved.
    """

    rules: tuple[str, ...]
    exhaustive: bool
    states: int
    doubts: tuple[str, ...]
    counterexample: Counterexample | None
    unconfirmed: Counterexample | None
    override: Counterexample | None
    unreached: tuple[str, ...]
    missing: tuple[str, ...]
    vacuous: tuple[str, ...]
    calls_per_reply: int | None
    items_per_fork: int | None = None
    stays_possible: tuple[str, ...] = ()
    dead_ends: Mapping[str, Counterexample] = field(default_factory=dict, hash=False)
    assumed: tuple[str, ...] = ()
    steps: tuple[str, ...] = ()

    @property
    def ok(self) -> bool:
        """Exhaustive, with no counterexample and no dead end, and all of `must_reach` reached."""
        return self.exhaustive and not (self.counterexample or self.missing or self.dead_ends)

    def __bool__(self) -> bool:
        return self.ok

    def __repr__(self) -> str:
        return f"<Report: {self}>"

    def __str__(self) -> str:
        dead_ends = [f"Dead end for {name}:\n{way}" for name, way in self.dead_ends.items()]
        parts = (
            [self._verdict(), *dead_ends] if self.counterexample else [*dead_ends, self._verdict()]
        )
        if self.unconfirmed:
            parts.append(f"On paper only:\n{self.unconfirmed}")
        if self.override:
            parts.append(
                "Left out: a person who gives the conversation to an agent of their choice can "
                f"break a rule. Enforce it to stop that too.\n{self.override}"
            )
        if self.unreached:
            lead = "Nothing can reach" if self.exhaustive else "The search did not reach"
            parts.append(f"{lead}: {listed(self.unreached)}.")
        if self.missing:
            parts.append(f"Must be reached, but is not: {listed(self.missing)}.")
        parts += (
            f"{rule} may hold only because it names what is unreachable." for rule in self.vacuous
        )
        if self.assumed and self.exhaustive:
            parts.append("This assumes that some call can satisfy each of these rules:")
            parts += (f"  {rule}" for rule in self.assumed)
        if self.steps and self.exhaustive:
            parts.append(f"The inside of a step is not proved: {listed(self.steps)}.")
        return "\n".join(parts)

    def _verdict(self) -> str:
        if found := self.counterexample:
            forced = any(step.passes or step.fails for step in found.steps)
            given = ", given tests and totals that answer as the story needs" if forced else ""
            return (
                f"Broken: {found.violation.rule}. This replays on the real runner{given}:\n{found}"
            )
        if not self.exhaustive:
            head = f"Not proved: no violation confirmed in {self.states:,} states, but the search "
            return "\n".join([f"{head}is not exhaustive:", *(f"  - {d}." for d in self.doubts)])
        calls = f"up to {self.calls_per_reply}" if self.calls_per_reply else "any number of"
        scope = f"{self.states:,} states, any number of turns, {calls} calls in a reply"
        if self.items_per_fork:
            fewer = ", ".join(map(str, range(self.items_per_fork)))
            scope += f", {fewer} and {self.items_per_fork} items in a Map"
        kept = [
            f"{name} stays possible" for name in self.stays_possible if name not in self.dead_ends
        ]
        if not self.rules and not kept:
            return f"No rules were watched, so none is proved. The search was exhaustive ({scope})."
        claims = (f"  {claim}" for claim in (*self.rules, *kept))
        proved = "The rest is proved" if self.dead_ends else "Proved"
        return "\n".join([f"{proved} for every model ({scope}):", *claims])
