from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from batonpass import (
    Agent,
    CommandRefused,
    Limits,
    RunFailed,
    Runner,
    TeamError,
    ToolContext,
    ToolError,
)
from batonpass.core.machine import tool_calls
from batonpass.rules import only_after
from batonpass.testing import FuzzFailure, ScriptedModel, Step, audit, fuzz, replay
from batonpass.testing.strategies import commands, models
from batonpass_patterns import Handoff, Supervisor
from tests.testing.kit import agent, forbid, runner, stub

VERIFIED = only_after("refund", "verify")
billing = agent("billing", "verify", "refund")


async def pay(amount: float): ...


def failure(*arguments, **options):
    with pytest.raises(FuzzFailure) as caught:
        fuzz(*arguments, **options)
    return caught.value.counterexample


def test_failure_is_shrunk_and_replays():
    team = Supervisor(agent("lead"), [billing])
    found = failure(team, [VERIFIED])
    assert found.story == (
        "The user writes to lead.",
        "lead delegates to billing.",
        "billing calls refund.",
    )
    assert audit(replay(team, ScriptedModel(found.script), found.steps), [VERIFIED])
    assert failure(team, [VERIFIED]).script == found.script


def test_sound_team_passes_in_silence(caplog):
    fuzz(runner(Handoff(agent("lead"), [billing]), VERIFIED), [VERIFIED], examples=15)
    assert caplog.records == []


def test_arguments_are_attacked_too():
    rule = forbid("large", lambda e: e.type == "tool_started" and e.arguments["amount"] > 500)
    found = failure(Agent("a", tools=[pay]), [rule])
    amount = found.violation.event.arguments["amount"]
    assert amount > 500 and found.story[-1] == f"a calls pay with {{'amount': {amount}}}."


@pytest.mark.parametrize(
    "status", ["error", "unknown", "transferred", "with_human", "cancelled", "failed", "paused"]
)
def test_upsets_are_tried(status):
    team = Handoff(agent("a", stub("t", transfers=["b"]), stub("g", approval=True)), [agent("b")])
    rule = forbid(status, lambda event: getattr(event, "status", None) == status)
    assert failure(team, [rule]).violation.event.status == status


def test_real_tools_run_only_if_asked_for():
    def verify(ctx: ToolContext[list]):
        ctx.deps.append("ran")
        raise ToolError("No.")

    ran = []
    solo = agent("solo", verify, "refund")
    fuzz(solo, examples=10, deps=ran)
    assert ran == []
    passes = forbid("passes", lambda e: e.type == "tool_finished" and e.ok and e.tool == "verify")
    fuzz(solo, [passes], examples=10, real_tools=["verify"], deps=ran)
    assert ran


def test_fault_in_the_engine_breaks_the_invariants(monkeypatch):
    monkeypatch.setattr(tool_calls, "may_spend", lambda *_: True)
    found = failure(runner(billing, limits=Limits(tool_calls=1)))
    assert found.violation.rule == "the ownership invariants"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"rules": [only_after("refnd", "verify")]}, "Did you mean 'refund'"),
        ({"real_tools": ["verfy"]}, "Did you mean 'verify'"),
        ({"examples": 0}, "1 or more"),
    ],
)
def test_bad_input_is_refused(options, message):
    with pytest.raises(TeamError, match=message):
        fuzz(billing, **options)


def test_step_with_a_typo_is_refused():
    with pytest.raises(TeamError, match="Did you mean 'succeed'"):
        Step("suceed", "verify")


def test_strategies_serve_in_a_users_own_property():
    seen = set()

    @settings(max_examples=25)
    @given(models(), st.data())
    def attack(model, data):
        subject = Runner(Handoff(Agent("a", tools=[pay]), [Agent("b")]), model=model)
        for command in ("Hello.", data.draw(commands())):
            with suppress(CommandRefused, RunFailed):
                seen.update(e.type for e in subject.run_sync(command, conversation="c").events)

    attack()
    assert {"tool_started", "transferred", "replied"} <= seen
