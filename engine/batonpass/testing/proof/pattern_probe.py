"""Learns what patterns depend on, by asking each question again with the answers' text hidden."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from pydantic_core import from_json, to_json

from batonpass.core.log.events import VisitStatus
from batonpass.core.team.compiled import CompiledTeam, branches
from batonpass.core.team.pattern import Fork, Move, Outcome, Pattern, Pop, Push, Replace, Visit
from batonpass.testing.proof.choices import Choices
from batonpass.testing.proof.spying import Spy, attempt
from batonpass.testing.simulation.samples import ANSWER, answer_for

MAX_QUESTIONS = 2000
STATUSES: tuple[VisitStatus, ...] = ("ok", "empty", "failed", "stopped")
# What code may raise and catch without having touched a spy.
HARMLESS = (StopIteration, GeneratorExit, KeyError, IndexError)


class Endless(BaseException):
    """Patterns keep moving with no model call, so that only a limit would stop them."""


class PatternProbes:
    """What is known so far of a team's patterns.

    `joins` is set once one looks at what its members returned together, or moves on it. `texts`
    and `outputs` hold every answer that a pattern was shown, and so may have kept in its state.
    """

    def __init__(self, team: CompiledTeam, choices: Choices) -> None:
        self.choices = choices
        self.joins = False
        self.guessing = True
        self.doubts: dict[str, None] = {}
        self.texts: set[str] = set()
        self.outputs: list[Any] = []  # as JSON data, which is how a state comes back
        seats = team.seats.values()
        actions = [action for seat in seats for _, action in seat.actions.values()]
        self.chosen = {action.name for action in actions if action.choices}
        self.names = {seat.name for seat in seats} | {c for a in actions for c in a.choices}
        self.forked = {name for seat in seats for name, _ in seat.position.branches}
        moves = (edge.move for seat in seats for edge in seat.edges.values())
        self.delegated = {move.member for move in moves if isinstance(move, Push)}
        self.outcomes: dict[str, dict[tuple[str, str], Outcome]] = {}
        for seat in seats:
            text = answer_for(seat.agent.output) if seat.agent else ANSWER
            for member in seat.path:
                for status in STATUSES:
                    output = team.output(seat.name, text) if status == "ok" else None
                    outcome = Outcome(text, status, seat.name, output)
                    self.outcomes.setdefault(member, {})[status, seat.name] = outcome

    def probe(self, pattern: Pattern) -> "_Probe":
        return _Probe(pattern, self)

    def masked(self, state: Any, mask: object) -> Any:
        """A pattern's state with `mask` for each answer in it."""
        if state in self.outputs:
            return mask
        if isinstance(state, str):
            return mask if state in self.texts else state
        if isinstance(state, dict):
            return {key: self.masked(value, mask) for key, value in state.items()}
        if isinstance(state, list | tuple):
            return [self.masked(item, mask) for item in state]
        return state

    def hidden(self, outcome: Outcome) -> Outcome:
        if outcome.action in self.chosen:
            return outcome  # The search tries each of the action's choices, and one other value.
        if outcome.text not in self.names:
            self.texts.add(outcome.text)
        spy: Any = Spy()
        if outcome.output is None:
            return replace(outcome, text=spy)
        if (output := from_json(to_json(outcome.output))) not in self.outputs:
            self.outputs.append(output)
        return replace(outcome, text=spy, output=spy)


class _Probe:
    def __init__(self, pattern: Pattern, known: PatternProbes) -> None:
        self._pattern, self._known = pattern, known

    def __repr__(self) -> str:
        return repr(self._pattern)

    def finished(self, visit: Visit, outcome: Outcome) -> Move | None:
        finished = self._pattern.finished
        if getattr(finished, "__func__", None) is Pattern.finished:
            return Pop(outcome)
        hidden = self._known.hidden(outcome)
        return self._ask(visit, lambda v: finished(v, outcome), lambda v: finished(v, hidden))

    def joined(self, visit: Visit, outcomes: Sequence[tuple[str, Outcome]]) -> Move | None:
        joined, known = self._pattern.joined, self._known
        if getattr(joined, "__func__", None) is Pattern.joined:
            return None
        # Until a pattern is known to look at the outcomes, it is shown none of them.
        hidden: Any = [(m, known.hidden(o)) for m, o in outcomes] if known.joins else Spy()
        joins, doubts = known.joins, dict(known.doubts)
        move = self._ask(visit, lambda v: joined(v, outcomes), lambda v: joined(v, hidden))
        if not joins and (move is not None or known.doubts != doubts):
            known.joins, known.doubts = True, doubts
        return move

    def _ask(
        self,
        visit: Visit,
        question: Callable[[Visit], Move | None],
        blindfolded: Callable[[Visit], Move | None],
    ) -> Move | None:
        known, choices = self._known, self._known.choices
        choices.questions += 1
        if choices.questions > MAX_QUESTIONS:
            raise Endless(repr(self))
        returns = _Returns(visit.returns, known)
        tested = len(choices.tests)
        try:
            move = question(replace(visit, returns=returns))
        except Exception as error:
            self._doubt(f"raises {type(error).__name__}, so its other moves are unknown")
            raise
        tests = iter(choices.tests[tested:])
        shadow = Visit(
            visit.member,
            known.masked(visit.state, Spy()),
            visit.retried,
            _Hidden(returns, known),
            lambda predicate, outcome: next(tests),
        )
        if any(
            not isinstance(error, HARMLESS) for error in attempt(lambda: blindfolded(shadow))[1]
        ):
            self._doubt("reads an answer's text or output. Branch on one with visit.test(...)")
        if returns.ordered:
            self._doubt("goes through visit.returns, whose order the search does not vary")
        if isinstance(move, Pop) and move.outcome.author not in ("", *known.names):
            self._doubt(f"names an author, {move.outcome.author!r}, who is not in the team")
        # A move can hold an answer unread, and a real answer may be a member's name.
        if any(name not in self._pattern.members for name in _targets(move)):
            self._doubt("moves to a name that is no member's, as if an answer chose it")
        if isinstance(move, Fork):
            known.joins = True  # Its branches are no part of the team's fixed shape.
        return move

    def _doubt(self, problem: str) -> None:
        self._known.doubts[f"{self!r} {problem}"] = None


def _targets(move: Move | None) -> list[str]:
    if isinstance(move, Fork):
        return [name for name, _ in branches(move)]
    return [move.member] if isinstance(move, Replace) else []


class _Returns(Mapping[str, Outcome]):
    """`Visit.returns`, where any outcome may be found for a member, or none.

    States do not remember returns: five possibilities for each member would multiply them. This
    makes up for that, at no cost while no pattern looks.
    """

    def __init__(self, actual: Mapping[str, Outcome], known: PatternProbes) -> None:
        self._found: dict[str, Outcome | None] = dict(actual)
        self._known = known
        self.ordered = False  # Whether the pattern has seen in what order they came.
        self._open = known.delegated | (set() if known.joins else known.forked)
        if not known.guessing:
            self._open = set()

    def __getitem__(self, member: str) -> Outcome:
        if member in self._open:
            self._open.remove(member)
            possible = [self._found.get(member), None, *self._known.outcomes[member].values()]
            self._found[member] = possible[self._known.choices.guess(len(possible))]
        if (outcome := self._found.get(member)) is None:
            raise KeyError(member)
        return outcome

    def __iter__(self) -> Iterator[str]:
        members = self._members()
        self.ordered |= len(members) > 1
        return iter(members)

    def __len__(self) -> int:
        return len(self._members())

    def _members(self) -> list[str]:
        return [
            name for name in {**self._found, **dict.fromkeys(sorted(self._open))} if name in self
        ]


class _Hidden(Mapping[str, Outcome]):
    def __init__(self, returns: _Returns, known: PatternProbes) -> None:
        self._returns, self._known = returns, known

    def __getitem__(self, member: str) -> Outcome:
        return self._known.hidden(self._returns[member])

    def __iter__(self) -> Iterator[str]:
        return iter(self._returns)

    def __len__(self) -> int:
        return len(self._returns)
