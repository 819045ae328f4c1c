"""Rules as a runner enforces them."""

import pytest

from batonpass import (
    Agent,
    Approve,
    GiveBack,
    Human,
    Resume,
    Runner,
    TakeOver,
    TeamError,
    ToolError,
    call,
    tool,
    transfer,
)
from batonpass.rules import Broken, Rule, at_most, never_transfer, only_after, only_replies
from batonpass.testing import ScriptedModel, Step, audit, replay
from batonpass_patterns import Handoff, Parallel, Router, Supervisor

VERIFIED = only_after("refund", "verify")
VERIFY, REFUND = call("verify"), call("refund")


async def verify(right: bool = True):
    if not right:
        raise ToolError("That is not the customer.")


async def look_up(): ...


async def refund(amount: float = 1): ...


billing = Agent("billing", tools=[verify, look_up, refund])
gated = Agent("billing", tools=[verify, tool(approval=True)(refund)])
lead = Agent("lead")


def run(team, rule, **script):
    runner = Runner(team, model=ScriptedModel(script), rules=[rule])
    return runner, say_to(runner)


def say_to(runner, input="Hello."):
    return runner.run_sync(input, conversation="c")


def started(result):
    return [event.tool for event in result.events if event.type == "tool_started"]


def refused(result):
    return [event.rule for event in result.events if getattr(event, "rule", None)]


def test_refused_call_never_starts_and_the_model_is_told_why():
    runner, result = run(billing, VERIFIED, billing=[REFUND, VERIFY, REFUND, "Done."])
    assert started(result) == ["verify", "refund"] and refused(result) == [VERIFIED.name]
    assert "only after verify has succeeded" in runner.model.requests[1].messages[-1].text
    assert audit(result.events, [VERIFIED]) == []


@pytest.mark.parametrize("attempt", [call("verify", right=False), call("verify", right="maybe")])
def test_earlier_tool_must_succeed(attempt):
    _, result = run(billing, VERIFIED, billing=[attempt, REFUND, "Sorry."])
    assert "refund" not in started(result)


def test_any_earlier_tool_unlocks_all_the_later_ones():
    rule = only_after(["refund"], ["verify", "look_up"])
    _, result = run(billing, rule, billing=[call("look_up"), REFUND, "Done."])
    assert started(result) == ["look_up", "refund"]


def test_verifying_in_the_same_reply_is_too_late():
    _, result = run(billing, VERIFIED, billing=[VERIFY + REFUND, "Done."])
    assert started(result) == ["verify"]


def test_calls_of_one_reply_are_counted_one_by_one():
    _, result = run(billing, at_most(2, "refund"), billing=[REFUND + REFUND + REFUND, "Done."])
    assert started(result) == ["refund", "refund"] and len(refused(result)) == 1


def test_success_lasts_across_turns_and_restarts_but_not_conversations():
    runner, _ = run(billing, VERIFIED, billing=[VERIFY, "Thanks.", *[REFUND, "Done."] * 3])
    assert started(say_to(runner)) == ["refund"]
    assert started(say_to(runner.replace())) == ["refund"]
    assert started(runner.run_sync("Hello.", conversation="another")) == []


@pytest.mark.parametrize(("per", "later"), [("turn", ["refund"]), ("conversation", [])])
def test_count_starts_afresh_only_per_turn(per, later):
    runner, first = run(billing, at_most(1, "refund", per), billing=[REFUND, REFUND, "Done."] * 2)
    assert started(first) == ["refund"]
    assert started(say_to(runner.replace())) == later


def test_rule_added_later_takes_the_whole_log_into_account():
    runner, _ = run(billing, at_most(9, "refund"), billing=[REFUND, "Done."] * 2)
    assert started(say_to(runner.replace(rules=[at_most(1, "refund")]))) == []


def test_call_lost_in_a_crash_still_counts():
    runner = Runner(billing, model=ScriptedModel({}), rules=[at_most(1, "refund", per="turn")])
    answer = Step("answer", "billing")
    steps = ["Hello.", answer, Step("crash"), Step("resume"), answer]
    events = replay(runner, ScriptedModel({"billing": [REFUND, REFUND]}), steps)
    assert [e.status for e in events if e.type == "tool_finished"] == ["unknown", "refused"]


def test_parallel_branches_share_one_count():
    team = Parallel([Agent(name, tools=[refund]) for name in "abc"])
    _, result = run(team, at_most(2, "refund"), **{name: [REFUND, "Done."] for name in "abc"})
    assert len(started(result)) == 2 and len(refused(result)) == 1


def test_forbidden_call_is_not_put_to_a_person():
    _, result = run(gated, VERIFIED, billing=[REFUND, "Sorry."])
    assert result.status == "replied" and refused(result) == [VERIFIED.name]


@pytest.mark.parametrize("per", ["turn", "conversation"])
def test_approved_call_is_judged_again(per):
    runner, paused = run(gated, at_most(1, "refund", per), billing=[REFUND + REFUND, "Done."])
    first, second = paused.approvals
    assert started(say_to(runner, Approve(first.id))) == ["refund"]
    assert say_to(runner, Resume()).status == "paused"
    result = say_to(runner.replace(), Approve(second.id))
    assert started(result) == [] and len(refused(result)) == 1


def test_forbidden_transfer_gives_way_to_the_next_in_the_reply():
    team = Handoff(lead, [billing, Agent("other")])
    both = transfer("billing") + transfer("other")
    rule = never_transfer("lead", "billing")
    _, result = run(team, rule, lead=[both], other=[transfer("billing")], billing=["Done."])
    assert result.trace == "lead → other → billing → user" and refused(result) == [rule.name]


def test_transfers_by_a_tool_and_by_a_pattern_are_bound_too():
    @tool(transfers=["boss"])
    async def escalate():
        return transfer("boss")

    team = Router(Agent("lead", tools=[escalate]), [billing, Human("boss")], fallback="billing")
    rule = never_transfer("lead", ["boss", "billing"])
    _, result = run(team, rule, lead=[call("escalate"), "Hm.", "Hm."])
    assert [e.target for e in result.events if e.type == "transfer_refused"] == ["boss", "billing"]
    assert (result.status, result.owner) == ("stopped", "lead")


def test_a_persons_commands_are_no_forbidden_transfers():
    rule = never_transfer(["lead", "boss"], ["boss", "billing"])
    runner, _ = run(Handoff(lead, [billing, Human("boss")]), rule, lead=["Hello."])
    events = [*say_to(runner, TakeOver("boss")).events, *say_to(runner, GiveBack("billing")).events]
    assert events[-1].owner == "billing" and audit(events, [rule]) == []


@pytest.mark.parametrize(
    ("second", "status", "reply"),
    [(transfer("billing"), "replied", "Mine."), ("Still me.", "stopped", None)],
)
def test_forbidden_reply_is_asked_for_once_more(second, status, reply):
    team = Handoff(lead, [billing])
    _, result = run(team, only_replies("billing"), lead=["Me.", second], billing=["Mine."])
    assert (result.status, result.reply) == (status, reply)


def test_a_question_is_a_reply_too():
    team = Supervisor(lead, [Agent("m", asks_user=True)])
    script = {"lead": [transfer("m"), "Done."], "m": [call("ask_user", question="Why?"), "Oh."]}
    _, result = run(team, only_replies("lead"), **script)
    assert result.reply == "Done." and len(refused(result)) == 1


def test_own_rule_sees_the_arguments_as_the_tool_would_get_them():
    def step(total, event):
        total += event.arguments["amount"]
        return total if total <= 100 else Broken("refunds may total 100 at most")

    rule = Rule("cap", start=0, step=step, on=["tool_started"])
    asked = call("refund", amount=60) + call("refund", amount="60") + call("refund", amount=40)
    _, result = run(billing, rule, billing=[asked, "Done."])
    assert [e.arguments["amount"] for e in result.events if e.type == "tool_started"] == [60, 40]


def test_own_rule_that_raises_refuses():
    rule = Rule("faulty", start=0, step=lambda state, event: 1 / 0, on=["tool_started"])
    _, result = run(billing, rule, billing=[REFUND, "Sorry."])
    assert started(result) == [] and refused(result) == ["faulty"]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: only_after("refnd", "verify"), "no tool 'refnd'. Did you mean 'refund'"),
        (lambda: never_transfer("biling", "billing"), "Did you mean 'billing'"),
        (lambda: only_after(refund, "verify"), "as text"),
        (lambda: only_after("refund", []), "a name or a list of names"),
        (lambda: only_replies(), "a name or a list of names"),
        (lambda: at_most(-1, "refund"), "from 0 up"),
        (lambda: at_most(1, "refund", per="day"), "'conversation' or 'turn'"),
    ],
)
def test_rule_that_cannot_mean_anything_is_refused(make, message):
    with pytest.raises(TeamError, match=message):
        Runner(billing, model=ScriptedModel({}), rules=[make()])


def test_an_enforced_rule_that_listens_for_no_real_event_is_refused():
    deaf = Rule("deaf", start=0, step=lambda state, event: state, on="tool_start")
    with pytest.raises(TeamError, match="Did you mean 'tool_started'"):
        Runner(Agent("a"), model=ScriptedModel({}), rules=[deaf])
