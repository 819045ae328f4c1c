"""One pass over all that a plan leaves in, cheapest conversation first."""

from __future__ import annotations

import heapq
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import replace
from itertools import count
from typing import Any, NamedTuple

from batonpass.core.log.events import Event
from batonpass.core.machine.decide import decide
from batonpass.core.machine.fold import initial
from batonpass.core.machine.state import State
from batonpass.core.team.agent import tools_of
from batonpass.core.team.rules import Broken, Rule, step
from batonpass.runtime.runner import Runner, config_of
from batonpass.testing.auditing import Violation
from batonpass.testing.proof.choices import Tape
from batonpass.testing.proof.fingerprint import fingerprint
from batonpass.testing.proof.options import CRASH, GUESS, OVERRIDE, Expiry, Option, Options
from batonpass.testing.proof.pattern_probe import PatternProbes
from batonpass.testing.proof.plan import Plan
from batonpass.testing.proof.referee import SearchReferee
from batonpass.testing.simulation.standins import plain_agent
from batonpass.testing.simulation.steps import PlayedStep, Step


class Path(NamedTuple):
    """How a state was reached. It holds no state and no event, so that it is cheap to keep."""

    before: Path | None
    option: Option
    tape: Tape


class Found(NamedTuple):
    """A violation on paper. With `override`, it needs a person to choose the next owner."""

    history: list[PlayedStep]
    violation: Violation
    override: bool


class Search:
    """`tick` is called at every decision, and may raise to end the pass."""

    def __init__(
        self,
        runner: Runner,
        enforced: Sequence[Rule[Any]],
        watched: Sequence[Rule[Any]],
        plan: Plan,
        patterns: PatternProbes,
        give_back_to: bool,
        tick: Callable[[Search], None],
    ) -> None:
        self.plan, self._watched, self._patterns, self._tick = plan, watched, patterns, tick
        self._choices = patterns.choices
        patterns.guessing = not plan.exact
        self._team = config_of(runner).team.copy(
            referee=SearchReferee(plan, patterns),
            cast=lambda agent: plain_agent(agent, list(tools_of(agent).values())),
            rules=tuple(enforced),
        )
        self.options = Options(runner, self._team, plan, give_back_to)
        self.costs: dict[Hashable, int] = {}
        self.decisions = 0
        self.agents: set[str] = set()
        self.tools: set[str] = set()
        self.overriding = False  # All that needs no `GiveBack(to)` has been visited.

    def __iter__(self) -> Iterator[Found]:
        order = count()
        start = initial(self._team), tuple(rule.start for rule in self._watched)
        queue: list[tuple[int, int, Hashable, Any, Path | None]] = [(0, 0, (), start, None)]
        self.costs[()] = 0
        while queue:
            cost, _, key, node, path = heapq.heappop(queue)
            self.overriding = cost >= OVERRIDE
            if isinstance(node, Violation):
                yield Found(self._retrace(path), node, self.overriding)
            elif cost == self.costs[key]:
                for spent, key, after, way in self._successors(cost, node, path):
                    if spent < self.costs.get(key, spent + 1):
                        self.costs[key] = spent
                        heapq.heappush(queue, (spent, next(order) + 1, key, after, way))

    def _successors(
        self, cost: int, node: tuple[State, tuple[Any, ...]], path: Path | None
    ) -> Iterator[tuple[int, Hashable, Any, Path]]:
        state, watched = node
        for option in self.options(state):
            tapes: list[Tape] = [()]
            while tapes:
                tape = tapes.pop()
                events, after = self._decide(state, option, tape)
                tapes += self._choices.others()
                self.decisions += 1
                self._tick(self)
                spent = cost + option.cost + self._choices.guesses * GUESS
                if spent < OVERRIDE:
                    self._note(events)
                seen = self._watch(watched, events)
                if isinstance(seen, Violation):
                    yield spent, self.decisions, seen, Path(path, option, tape)
                else:
                    key = seen, fingerprint(after, self.plan, self._patterns)
                    yield spent, key, (after, seen), Path(path, option, tape)

    def _decide(self, state: State, option: Option, tape: Tape) -> tuple[list[Event], State]:
        self._choices.start(tape)
        if isinstance(option.input, Expiry):
            state = state.copy()
            calls, id = state.frames[option.input.frame].calls, option.input.call
            if approval := calls[id].approval:
                calls[id] = calls[id]._replace(approval=approval.model_copy(update={"expires": 0}))
            return [], state
        events, state, _ = decide(self._team, state, option.input, 0.0)
        return events, state

    def _watch(self, states: tuple[Any, ...], events: list[Event]) -> tuple[Any, ...] | Violation:
        after = list(states)
        for event in events:
            for index, rule in enumerate(self._watched):
                after[index] = verdict = step(rule, after[index], event)
                if isinstance(verdict, Broken):
                    return Violation(rule.name, event, verdict.message)
        return tuple(after)

    def _note(self, events: list[Event]) -> None:
        for event in events:
            if event.type == "tool_started":
                self.tools.add(event.tool)
            elif event.type == "model_called":
                self.agents.add(event.agent)
            elif event.type == "transferred" and event.kind != "takeover":
                self.agents.add(event.target)

    def _retrace(self, path: Path | None) -> list[PlayedStep]:
        way = []
        while path:
            way.append(path)
            path = path.before
        state, history = initial(self._team), []
        for _, option, tape in reversed(way):
            events, state = self._decide(state, option, tape)
            taken = option.step
            if option is CRASH:
                history.append(PlayedStep(taken, None, []))
                taken = Step("resume")
            tests = tuple(self._choices.tests)
            history.append(PlayedStep(replace(taken, tests=tests), option.reply, events))
        return history
