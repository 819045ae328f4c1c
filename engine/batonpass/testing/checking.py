"""Proves rules for every model, or finds the shortest conversation that breaks one."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import Any

from batonpass.core.errors import TeamError, suggest
from batonpass.core.team.rules import Rule
from batonpass.runtime.runner import Runner, config_of
from batonpass.testing.auditing import Rules, as_rules, audit
from batonpass.testing.proof.choices import Choices
from batonpass.testing.proof.pattern_probe import Endless, PatternProbes
from batonpass.testing.proof.plan import Plan, plan_for
from batonpass.testing.proof.rule_probe import RuleProbe
from batonpass.testing.proof.search import Found, Search
from batonpass.testing.proof.verdict import Report
from batonpass.testing.simulation.standins import Subject, as_runner
from batonpass.testing.simulation.stepped_runner import SteppedRunner, outside_loop
from batonpass.testing.simulation.story import Counterexample, counterexample_of

MAX_STATES = 50_000
DECISIONS_PER_STATE = 20
MAX_RULE_STATES = 100
MAX_REPLAYS = 10
HUNT_DECISIONS = 20_000


def check(
    runner: Subject,
    rules: Rules = (),
    *,
    must_reach: Iterable[str] = (),
    give_back_to: bool = False,
    calls_per_reply: int | None = None,
    max_states: int = MAX_STATES,
    progress: Callable[[int], None] | None = None,
) -> Report:
    """Try every conversation that `runner` could have, with its own rules enforced.

    No model, tool or hook is called, and nothing is stored.

    Args:
        runner: A runner, or a bare team.
        rules: The rules to prove. They are watched, not enforced.
        must_reach: Agents, people and tools that some conversation must reach.
        give_back_to: Whether a person's `GiveBack(to=...)` can make a counterexample. By default
            such a violation is only noted, since that command ignores the team's edges.
        calls_per_reply: Raises the bound on calls in one reply, where there has to be one.
        max_states: Where to give up.
        progress: Called now and then with the number of states so far.
    """
    runner, watched = as_runner(runner), as_rules(rules)
    team = config_of(runner).team
    team.check_rules(watched)
    agents = [*team.agents, *team.humans]
    tools = list(team.tools)
    needed = (must_reach,) if isinstance(must_reach, str) else tuple(must_reach)
    for name in needed:
        if name not in agents + tools:
            hint = suggest(name, agents + tools)
            raise TeamError(f"must_reach: the team has no agent or tool {name!r}. {hint}")
    for name, value, least in (
        ("max_states", max_states, 1),
        ("calls_per_reply", calls_per_reply, 2),
    ):
        if value is not None and not (isinstance(value, int) and value >= least):
            raise TeamError(f"{name} must be a whole number from {least} up, not {value!r}.")

    make = partial(_Proof, runner, give_back_to, calls_per_reply, max_states, progress)
    proof = survey = make(watched).run()
    if proof.counterexample or proof.unconfirmed:
        survey = make(()).run()  # The first search stopped short, so cannot say what is unreached.
    unreached = [name for name in agents if name not in survey.agents]
    unreached += [name for name in tools if name not in survey.tools]
    doubts = tuple(dict.fromkeys(proof.doubts + survey.doubts))
    holds = not doubts and not proof.counterexample
    return Report(
        rules=tuple(rule.name for rule in watched),
        exhaustive=not doubts,
        states=max(proof.states, survey.states),
        doubts=doubts,
        counterexample=proof.counterexample,
        unconfirmed=proof.unconfirmed,
        override=proof.override,
        unreached=tuple(unreached),
        missing=tuple(name for name in needed if name in unreached),
        vacuous=tuple(r.name for r in watched if holds and {*r.tools, *r.agents} & {*unreached}),
        calls_per_reply=proof.calls_per_reply,
    )


class _Cut(Exception):
    """Ends a pass: at a bound, or with no words when its plan is out of date."""


class _Proof:
    def __init__(
        self,
        runner: Runner,
        give_back_to: bool,
        least_calls: int | None,
        max_states: int,
        progress: Callable[[int], None] | None,
        rules: Sequence[Rule[Any]],
    ) -> None:
        self._runner, self._rules, self._give_back_to = runner, rules, give_back_to
        self._least_calls, self._max_states, self._progress = least_calls, max_states, progress
        self._probes = {rule: RuleProbe(rule) for rule in (*runner.rules, *self._rules)}
        self._custom = [probe for probe in self._probes.values() if not probe.built_in]
        self._patterns = PatternProbes(config_of(runner).team, Choices())
        self.doubts: list[str] = []
        self.counterexample: Counterexample | None = None
        self.unconfirmed: Counterexample | None = None
        self.override: Counterexample | None = None
        self.agents: set[str] = set()
        self.tools: set[str] = set()
        self.states = 0
        self.calls_per_reply: int | None = None

    def run(self) -> "_Proof":
        try:
            # A plain pass proves nothing of a user's rule, but is a quick way to break one.
            self._until_settled(plain=True)
            if self._custom and not self.counterexample and not self._unsound():
                self._until_settled(plain=False)
        except _Cut as cut:
            self.doubts.append(str(cut))
        except Endless as pattern:
            self.doubts.append(f"{pattern} keeps moving with no model call, until a limit stops it")
        if self.counterexample:
            self.unconfirmed, self.doubts = None, []
        elif self.unconfirmed:
            self.doubts.append(
                f"{self.unconfirmed.violation.rule} breaks on paper, but that does not replay on "
                "the real runner. It may hold only thanks to Limits, which no proof relies on"
            )
        self.doubts += self._unsound()
        return self

    def _unsound(self) -> list[str]:
        return [*(probe.doubt for probe in self._custom if probe.doubt), *self._patterns.doubts]

    def _plan(self, plain: bool) -> Plan:
        probes = list(self._probes.values())
        return plan_for(
            config_of(self._runner).team, probes, plain, self._patterns.joins, self._least_calls
        )

    def _until_settled(self, plain: bool) -> None:
        done = None
        while not self.counterexample and (plan := self._plan(plain)) != done:
            search, done = self._search(plan), plan
            try:
                self._judge(search)
            except _Cut as cut:
                if cut.args:
                    raise
            finally:
                self.agents |= search.agents
                self.tools |= search.tools
                self.states = max(self.states, len(search.costs))
            self.calls_per_reply = plan.calls if search.options.bounded else None

    def _search(self, plan: Plan) -> Search:
        def probed(rules: Sequence[Rule[Any]]) -> Sequence[Rule[Any]]:
            return [self._probes[rule].rule for rule in rules] if self._custom else rules

        enforced, watched = probed(self._runner.rules), probed(self._rules)
        args = plan, self._patterns, self._give_back_to, self._tick
        return Search(self._runner, enforced, watched, *args)

    def _judge(self, search: Search) -> None:
        first = None
        for found in islice(search, MAX_REPLAYS):
            confirmed = self._replayed(found)
            if found.override:
                self.override = confirmed or counterexample_of(found.history, found.violation)
                break
            if confirmed:
                self.counterexample = confirmed
                return
            first = first or found
        if first:
            self.unconfirmed = counterexample_of(first.history, first.violation)
            self._hunt(search.plan, first)

    def _hunt(self, plan: Plan, paper: Found) -> None:
        """Look for a way within the real limits, such as all the calls in a single reply."""
        calls = sum(len(getattr(played.reply, "calls", ())) for played in paper.history)
        search = self._search(replace(plan, exact=True, calls=max(calls, 2)))
        with suppress(_Cut):
            founds = islice((found for found in search if not found.override), MAX_REPLAYS)
            self.counterexample = next(filter(None, map(self._replayed, founds)), None)

    def _replayed(self, found: Found) -> Counterexample | None:
        def play() -> SteppedRunner:
            with SteppedRunner(self._runner) as stepped:
                stepped.repeat(found.history)
                return stepped

        stepped = outside_loop(play)
        for violation in audit(stepped.events, self._rules):
            if violation.rule == found.violation.rule:
                return counterexample_of(stepped.history, violation)
        return None

    def _tick(self, search: Search) -> None:
        states, decisions = len(search.costs), search.decisions
        if search.plan.joins != self._patterns.joins:
            raise _Cut
        if search.plan.exact and decisions > min(HUNT_DECISIONS, self._max_states):
            raise _Cut
        for probe in self._custom:
            if len(probe.states) > MAX_RULE_STATES:
                raise _Cut(
                    f"the rule {probe.original.name} has over {MAX_RULE_STATES} states, the "
                    "bound for one rule, and may have no end of them. Cap its counters, and keep "
                    "no ids or text"
                )
        if states > self._max_states or decisions > self._max_states * DECISIONS_PER_STATE:
            raise _Cut(f"it stopped at the bound that max_states={self._max_states} sets")
        if self._progress and decisions % 500 == 0:
            self._progress(states)
