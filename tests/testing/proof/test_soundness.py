"""Holds `check` against `fuzz`, and its reductions against a search that makes none.

PROOF_SEEDS=500 tries that many teams.
"""

import os
import random
from dataclasses import fields, replace
from itertools import count, islice

import pytest

from batonpass import Human, Limits, Member, TeamError
from batonpass.core.machine.state import (
    Assignment,
    Frame,
    MessageCounts,
    OpenCall,
    PastWork,
    ReturnAddress,
    State,
    StepProgress,
    VisitCounts,
)
from batonpass.rules import Broken, Rule, at_most, never_transfer, only_after, only_replies
from batonpass.runtime.runner import conversations_of
from batonpass.testing import FuzzFailure, check, fuzz
from batonpass.testing.proof import passes
from batonpass.testing.proof.options import Options
from batonpass.testing.proof.replies import Replies
from batonpass.testing.proof.slices import Slicer
from batonpass_patterns import Handoff, Loop, Parallel, RoundRobin, Router, Sequential, Supervisor
from tests.testing.kit import agent, fuzz_finds_nothing, never_called, runner, stub

SEEDS = int(os.environ.get("PROOF_SEEDS", "0"))
TOOLS = ("x", "y", "z")


def make_team(rng, size):
    numbers = count()

    def leaf():
        tools = [
            stub(name, approval=rng.random() < 0.15, idempotent=rng.random() < 0.3)
            for name in rng.sample(TOOLS, rng.choice([0, 1, 1, 2]))
        ]
        return agent(f"a{next(numbers)}", *tools, asks_user=rng.random() < 0.15)

    def build(size):
        if size == 1:
            return leaf()
        cuts = sorted(rng.sample(range(1, size), rng.randint(1, size - 1)))
        members = [build(b - a) for a, b in zip([0, *cuts], [*cuts, size], strict=True)]
        first, *rest = members
        names = [member.name for member in members]
        until = rng.choice([None, never_called])
        staff = [Member(member, approval=rng.random() < 0.1) for member in rest]
        staff += [Human("boss")] * (rng.random() < 0.2)
        edges = {a: [b for b in names if b != a and rng.random() < 0.6] for a in names}
        forward = rng.choice(["never", "never", "choice", "always"])
        return rng.choice(
            [
                lambda: Handoff(first, staff, edges=rng.choice([None, edges])),
                lambda: Router(first, rest, fallback=rng.choice([None, names[-1]])),
                lambda: Supervisor(first, staff, forward=forward),
                lambda: Supervisor(first, staff, mode="tool"),
                lambda: Sequential(members),
                lambda: Parallel(members),
                lambda: Loop(members, max_rounds=2, until=until, exit_by=rng.choice(names)),
                lambda: RoundRobin(members, until=until),
            ]
        )()

    return build(size)


def built_in_rule(rng, team):
    agents = list(team.agents)
    tools = sorted({tool.name for member in team.agents.values() for tool in member.tools})
    makers = [
        lambda: never_transfer(rng.choice(agents), rng.choice(agents)),
        lambda: only_replies(*rng.sample(agents, max(len(agents) - 1, 1))),
    ]
    if tools:
        per = rng.choice(["turn", "conversation"])
        makers += 2 * [
            lambda: only_after(rng.choice(tools), rng.choices(tools, k=rng.randint(1, 2))),
            lambda: at_most(rng.randint(0, 2), rng.choices(tools, k=rng.randint(1, 2)), per),
        ]
    return rng.choice(makers)()


def own_rule(rng, team):
    """After one kind of event, never a second, unless a third has come between."""

    def kind():
        type_, status = rng.choice(
            [
                *(("tool_finished", s) for s in ("ok", "error", "refused", "skipped", "unknown")),
                *(("turn_ended", s) for s in ("replied", "paused", "stopped", "cancelled")),
                *(("returned", s) for s in ("ok", "empty", "stopped", "cancelled")),
                *((t, None) for t in ("tool_started", "transferred", "replied", "resumed")),
                *((t, None) for t in ("model_called", "model_replied", "retried", "user_message")),
            ]
        )
        who = rng.choice([None, *team.agents])
        return lambda e: (
            e.type == type_ and who in (None, e.agent) and (not status or e.status == status)
        )

    this, that, disarm = kind(), kind(), rng.choice([lambda e: True, kind()])

    def step(armed, event):
        if armed and that(event):
            return Broken("that follows this")
        return this(event) or (armed and not disarm(event))

    return Rule("own", start=False, step=step)


def make_runner(rng, size):
    while True:
        try:
            subject = runner(make_team(rng, size))
        except TeamError:
            continue
        return subject.replace(
            rules=[
                built_in_rule(rng, conversations_of(subject).team) for _ in range(rng.randint(0, 2))
            ],
            limits=rng.choice([Limits(), Limits(5, 3, 4, 3)]),
        )


def holds(report):
    return report.proved or report.enforced


def test_whatever_fuzz_can_break_check_never_calls_proved():
    proofs = [fuzz_what_is_proved(seed) for seed in range(SEEDS or 5)]
    assert sum(proofs) >= len(proofs)


def fuzz_what_is_proved(seed):
    rng = random.Random(seed)
    subject = make_runner(rng, rng.randint(2, 4))
    rules = [built_in_rule(rng, conversations_of(subject).team) for _ in range(6)]
    rules += [own_rule(rng, conversations_of(subject).team) for _ in range(3 if SEEDS else 1)]
    options = {"give_back_to": rng.random() < 0.3}
    proved = [
        rule
        for rule in rules
        if holds(check(subject, [rule], max_states=600 if SEEDS else 300, **options))
    ]
    fuzz_finds_nothing(subject, proved, examples=60 if SEEDS else 10, seed=seed, **options)
    return len(proved)


def test_fuzz_is_strong_enough_to_catch_a_false_proof():
    caught = 0
    for seed in range(6):
        rng = random.Random(seed)
        subject = make_runner(rng, 2)
        rules = [built_in_rule(rng, conversations_of(subject).team) for _ in range(6)]
        if broken := [rule for rule in rules if check(subject, [rule]).counterexample]:
            caught += 1
            with pytest.raises(FuzzFailure, match="This breaks"):
                fuzz(subject, broken, seed=seed)
    assert caught >= 4


def unreduced(subject, rule, monkeypatch):
    """`check` with no pass plain, every call and order tried, and all returns told apart."""
    disguised = replace(rule, step=lambda state, event: rule.step(state, event))
    with monkeypatch.context() as patch:
        patch.setattr(Replies, "_distinct", lambda self: self._tools + self._mistakes[:1])
        patch.setattr(Slicer, "around", lambda self, *_: self.whole)
        patch.setattr(Options, "_first", lambda self, state, effects: effects)
        made = passes.PatternProbes

        def telling_apart(*arguments):
            probes = made(*arguments)
            probes.joins = True
            return probes

        patch.setattr(passes, "PatternProbes", telling_apart)
        return check(subject, [disguised], max_states=2500 if SEEDS else 500)


def test_reductions_lose_no_violation_and_reach_the_same(monkeypatch):
    compared = [compare_with_unreduced(seed, monkeypatch) for seed in range(SEEDS or 5)]
    assert sum(compared) >= 0.8 * len(compared)


def compare_with_unreduced(seed, monkeypatch):
    rng = random.Random(seed)
    subject = make_runner(rng, rng.randint(2, 3)).replace(limits=Limits())
    candidates = [
        rng.choice([built_in_rule, own_rule])(rng, conversations_of(subject).team) for _ in range(8)
    ]
    reports = ((rule, check(subject, [rule], max_states=600)) for rule in candidates)
    proofs = ((rule, report) for rule, report in reports if holds(report) and report.exhaustive)
    chosen = list(islice(proofs, 2 if SEEDS else 1))
    for rule, reduced in chosen:
        full = unreduced(subject, rule, monkeypatch)
        assert not full.counterexample and not full.unconfirmed
        assert set(reduced.unreached) <= set(full.unreached)
        assert full.unreached == reduced.unreached or not full.exhaustive
    return len(chosen)


def test_every_part_of_the_state_is_accounted_for():
    """A new field must go in `fingerprint`, or be shown not to matter, before it is listed here."""
    kept = """status owner human home frames rules position queue parent call parallel
        delegated_seq caller_level model_call_seq calls returns unread ending retries asking
        phase by_tool approval lifted entered_by final_call senders steps_started last_visit
        rerun doubts narrowed receivers jobs"""
    follows_from_those = "agent children closing delegations work rejected job last_status"
    ids_and_text = """seq turn at id task caller_task denial previous key user_text data user team
        files"""
    for_limits = """clock began model_calls transfers tool_calls tokens cost idle visits
        handoffs last_delegation repeats moves asked_in"""
    # The search's environment judges a step at once, and no rule sees a turn that a hook blocked.
    never_set = "unchecked blocked"
    known = {*f"{kept} {follows_from_those} {ids_and_text} {for_limits}".split()}
    # The search has no writes and no idempotency keys, and edits no team.
    known.update(["committed", "step_work", "step_starts", "forks"])
    # See `test_the_index_of_waiting_calls_changes_no_decision`.
    known.add("call_queue")
    only_a_steps_code_reads = "answered memo memos shares_memo"
    known.update(never_set.split(), only_a_steps_code_reads.split())
    groups = {"past", "counts", "assignment", "address", "step"}
    for kind in (State, PastWork, MessageCounts, Frame, VisitCounts):
        assert {field.name for field in fields(kind)} - groups <= known
    for kind in (Assignment, ReturnAddress, StepProgress, OpenCall):
        assert set(kind._fields) <= known
