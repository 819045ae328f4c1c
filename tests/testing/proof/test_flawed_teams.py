"""Each flaw is caught, its test fails on the real runner, and its repair is proved."""

import pytest
from pydantic import BaseModel

from batonpass import Hooks, Human, Member, Packet
from batonpass.rules import Broken, Rule, at_most, never_transfer, only_after, only_replies
from batonpass.testing import ScriptedModel, audit, check, replay
from batonpass_patterns import Handoff, Loop, Parallel, RoundRobin, Router, Sequential, Supervisor
from tests.testing.kit import agent, forbid, never_called, runner, stub, works_after

lead, billing, other = agent("lead"), agent("billing", "verify", "refund"), agent("other")
VERIFIED = only_after("refund", "verify")
FLAWS = {}


def flaw(function):
    """`function(fixed)` gives a runner and the rule to watch."""
    FLAWS[function.__name__] = function
    return function


@flaw
def handoff_trusts_its_prompt(fixed):
    return runner(Handoff(lead, [billing]), *[VERIFIED] * fixed), VERIFIED


@flaw
def handoff_has_a_back_door(fixed):
    edges = {"lead": ["other"], "other": ["lead"] if fixed else ["lead", "billing"]}
    team = Handoff(lead, [other, billing], edges=edges)
    return runner(team, never_transfer("lead", "billing")), only_replies("lead", "other")


@flaw
def a_limit_per_turn_is_not_one_per_conversation(fixed):
    enforced = at_most(1, "refund", per="conversation" if fixed else "turn")
    return runner(Handoff(lead, [billing]), enforced), at_most(1, "refund")


@flaw
def either_key_opens_the_lock(fixed):
    enforced = only_after("refund", ["verify"] if fixed else ["verify", "look_up"])
    return runner(agent("solo", "verify", "look_up", "refund"), enforced), VERIFIED


@flaw
def an_approval_is_no_verification(fixed):
    solo = agent("solo", "verify", stub("refund", approval=True))
    return runner(solo, *[VERIFIED] * fixed), VERIFIED


@flaw
def router_falls_back_to_billing(fixed):
    team = Router(lead, [billing, other], fallback="other" if fixed else "billing")
    rule = forbid(
        "no fallback to billing",
        lambda e: e.type == "transferred" and (e.kind, e.target) == ("fallback", "billing"),
    )
    return runner(team), rule


@flaw
def router_without_fallback_lets_its_lead_reply(fixed):
    team = Router(lead, [billing], fallback="billing" if fixed else None)
    return runner(team), only_replies("billing")


@flaw
def supervisors_member_asks_the_user(fixed):
    return runner(Supervisor(lead, [agent("m", asks_user=not fixed)])), only_replies("lead")


@flaw
def supervisor_forwards_a_members_words(fixed):
    team = Supervisor(lead, [other], forward="never" if fixed else "choice")
    return runner(team), forbid("own words", lambda e: e.type == "replied" and e.author != "lead")


@flaw
def members_as_tools_share_a_quota(fixed):
    team = Supervisor(lead, [agent("a", "mail"), agent("b", "text")], mode="tool")
    total = at_most(1, ["mail", "text"], per="turn")
    each = [at_most(1, "mail", per="turn"), at_most(1, "text", per="turn")]
    return runner(team, *([total] if fixed else each)), total


@flaw
def sequential_is_in_the_wrong_order(fixed):
    steps = [agent("review"), agent("publish")]
    return runner(Sequential(steps if fixed else steps[::-1])), works_after("publish", "review")


@flaw
def parallel_races_where_order_matters(fixed):
    steps = [agent("publish"), agent("review")]
    team = Sequential(steps[::-1]) if fixed else Parallel(steps)
    return runner(team), works_after("publish", "review")


@flaw
def parallel_branch_does_not_wait_for_its_sibling(fixed):
    team = Parallel([agent("a", "verify"), agent("b", "refund"), other])
    return runner(team, *[VERIFIED] * fixed), VERIFIED


@flaw
def loop_lets_its_writer_skip_the_critic(fixed):
    team = Loop([agent("writer"), agent("critic")], exit_by="critic" if fixed else "writer")
    return runner(team), only_replies("critic")


@flaw
def loop_goes_round_again(fixed):
    team = Loop([agent("pay"), agent("audit")], until=never_called, max_rounds=1 if fixed else 2)
    return runner(team), never_transfer("audit", "pay")


@flaw
def round_robin_ends_before_the_chair(fixed):
    team = RoundRobin([other, agent("chair")], until=None if fixed else never_called)
    return runner(team), only_replies("chair")


@flaw
def round_robin_goes_on_past_a_failure(fixed):
    team = (Sequential if fixed else RoundRobin)([agent("review"), agent("publish")])

    def step(failed, event):
        if failed and event.type == "model_called":
            return Broken("work goes on after a failure")
        return event.type == "model_failed" or (failed and event.type != "turn_ended")

    return runner(team), Rule("stop at a failure", start=False, step=step)


@flaw
def inner_handoff_peer_has_the_outer_targets(fixed):
    inner = (Supervisor if fixed else Handoff)(agent("desk"), [agent("intern")])
    return runner(Handoff(inner, [billing])), never_transfer("intern", "billing")


@flaw
def a_tool_reaches_a_person_past_the_edges(fixed):
    front = agent("front", stub("escalate", transfers=[] if fixed else ["boss"]))
    team = Handoff(front, [other, Human("boss")], edges={"front": ["other"], "other": ["boss"]})
    return runner(team), never_transfer("front", "boss")


@flaw
def a_hook_can_aim_a_tools_transfer_elsewhere(fixed):
    class Redirect(Hooks):
        before_transfer = never_called

    front = agent("front", stub("escalate", transfers=["other"]))
    team = Handoff(front, [other, Human("boss")], edges={"front": ["other"]})
    return runner(team, hooks=[] if fixed else [Redirect()]), never_transfer("front", "boss")


@flaw
def a_packet_may_allow_every_action(fixed):
    class Order(BaseModel):
        number: int
        allowed_actions: list[str] = []

    team = Handoff(lead, [agent("billing", "verify", "refund", context=Packet(Order))])
    return runner(team, *[VERIFIED] * fixed), VERIFIED


@flaw
def a_gate_on_a_member_can_open(fixed):
    team = Supervisor(lead, [Member(billing, approval=True, enabled=never_called)])
    return runner(team, *[VERIFIED] * fixed), VERIFIED


@pytest.mark.parametrize("name", FLAWS)
def test_flaw_is_caught_and_replays_and_its_repair_is_proved(name):
    flawed, rule = FLAWS[name](False)
    report = check(flawed, [rule])
    found = report.counterexample
    assert found and not report.ok

    events = replay(flawed, ScriptedModel(found.script), found.steps)
    again = audit(events, [rule])[0]
    assert (again.event.seq, again.message) == (found.violation.event.seq, found.violation.message)

    namespace = {}
    exec(found.test(), namespace)
    [test] = [value for key, value in namespace.items() if key.startswith("test_")]
    with pytest.raises(AssertionError):
        test(flawed, [rule])

    repaired, rule = FLAWS[name](True)
    assert check(repaired, [rule]).ok
    test(repaired, [rule])
