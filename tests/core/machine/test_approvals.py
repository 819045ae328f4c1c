import time

import anyio
import pytest

from batonpass import (
    Agent,
    Approve,
    Budget,
    CommandRefused,
    Human,
    Limits,
    Member,
    Packet,
    Reject,
    Resume,
    TakeOver,
    call,
    tool,
    transfer,
)
from batonpass_patterns import Handoff, Parallel, Router, Supervisor
from tests.support.play import OPERATOR, A, B, C, Play, recorder


def desk(*replies, **options):
    refund, runs = recorder("refund", approval=True)
    return Play(
        Agent("a", tools=[refund]), {"a": [call("refund", value=500), *replies]}, **options
    ), runs


def refused(play, command, message):
    before = play.log
    with pytest.raises(CommandRefused, match=message):
        play(command)
    assert play.log == before


def later(monkeypatch, seconds):
    now = time.time
    monkeypatch.setattr(time, "time", lambda: now() + seconds)


def test_a_call_two_levels_down_is_approved_from_another_runner():
    refund, runs = recorder("refund", approval=True)
    team = Supervisor(A, [Supervisor(B, [Agent("c", tools=[refund])])])
    script = {
        "a": [transfer("b"), "A"],
        "b": [transfer("c"), "B"],
        "c": [call("refund", value=500), "C"],
    }
    play = Play(team, script)
    paused = play()
    (approval,) = paused.approvals
    assert (paused.status, paused.owner, paused.reply, runs) == ("paused", "a", None, [])
    assert (approval.agent, approval.tool, approval.arguments) == ("c", "refund", {"value": 500})
    play.restart()
    assert (play.state.approvals, play.state.active, play.state.status) == (
        (approval,),
        ("c",),
        "paused",
    )
    done = play(Approve(approval.id))
    assert (done.trace, done.usage.model_calls, runs) == ("c → b → a → user", 3, [500])
    refused(play, Approve(approval.id), "is not pending")


def test_a_rejection_reaches_the_model_with_its_reason():
    play, runs = desk("sorry")
    id = play().approvals[0].id
    assert (play(Reject(id, "Too much.")).reply, runs) == ("sorry", [])
    assert play.results("a") == ["Not run: it was not approved. Too much."]
    assert play.of("approval_decided")[0].decision == "rejected"


def test_a_transfer_beside_a_gated_tool_waits_for_it():
    (refund, _), (lookup, looked) = recorder("refund", approval=True), recorder()
    script = {"a": [transfer("b") + call("refund") + call("lookup")], "b": ["ok"]}
    play = Play(Handoff(Agent("a", tools=[refund, lookup]), [B]), script)
    paused = play()
    assert (paused.owner, play.of("transferred"), looked) == ("a", [], [0])
    assert play(Approve(paused.approvals[0].id)).trace == "a → b → user"


def test_a_failure_after_the_approved_call_does_not_repeat_it():
    play, runs = desk(OSError(), "refunded")
    id = play().approvals[0].id
    assert play(Approve(id)).status == "failed"
    refused(play, Approve(id), "is not pending")
    assert (play(Resume()).reply, runs, play.seen("a")[-1]) == (
        "refunded",
        [500],
        ("tool", "found"),
    )


def test_racing_approvals_run_the_tool_once():
    play, runs = desk("done")
    id, statuses = play().approvals[0].id, []

    async def approve():
        try:
            statuses.append((await play.runner.run(Approve(id), conversation="c")).status)
        except CommandRefused:
            statuses.append("refused")

    async def race():
        async with anyio.create_task_group() as tasks:
            for _ in range(20):
                tasks.start_soon(approve)

    anyio.run(race)
    assert (runs, sorted(statuses)) == ([500], ["refused"] * 19 + ["replied"])


def test_a_new_message_voids_the_request_and_a_late_approval_changes_nothing():
    refund, runs = recorder("refund", approval=True)
    play = Play(
        Handoff(Agent("a", tools=[refund]), [B]),
        {"a": [call("refund"), transfer("b")], "b": ["ok"]},
    )
    id = play().approvals[0].id
    assert play("cancel that").owner == "b"
    assert play.seen("a")[-2:] == [
        ("tool", "Not run: the user sent a new message."),
        ("user", "cancel that"),
    ]
    refused(play, Approve(id), "decided, void or unknown")
    assert (runs, play.state.owner, play.of("approval_decided")[0].decision) == ([], "b", "void")


def test_a_takeover_voids_the_request():
    play, _ = desk()
    id = play().approvals[0].id
    play(TakeOver("supervisor"))
    refused(play, Approve(id), "is not pending")


def test_an_id_approves_nothing_in_another_conversation():
    first, second = desk()[0], desk()[0]
    id = first().approvals[0].id
    second()
    refused(second, Approve(id), "is not pending")


def test_resume_repeats_a_pause_until_the_request_expires(monkeypatch):
    play, runs = desk("it expired", approval_expiry=600)
    (approval,) = play().approvals
    assert approval.expires == play.log[-1].at + 600
    assert play(Resume()).approvals == [approval]
    later(monkeypatch, 600)
    refused(play, Approve(approval.id), "has expired")
    assert (play(Resume()).reply, runs) == ("it expired", [])
    assert play.results("a") == ["Not run: it was not approved. The request expired."]


def test_limits_carry_on_over_a_pause():
    play, runs = desk("never said", limits=Limits(model_calls=1))
    assert (play(Approve(play().approvals[0].id)).status, runs) == ("stopped", [500])


def test_time_spent_waiting_for_a_person_is_not_counted(monkeypatch):
    agent = Agent("a", tools=[recorder("refund", approval=True)[0]], budget=Budget(seconds=100))
    play = Play(agent, {"a": [call("refund"), "done"]}, limits=Limits(seconds=100))
    id = play().approvals[0].id
    later(monkeypatch, 3600)
    assert play(Approve(id)).reply == "done"


def test_parallel_branches_are_decided_one_by_one():
    refund, runs = recorder("refund", approval=True)
    team = Parallel([Agent("a", tools=[refund]), Agent("b", tools=[refund]), C])
    play = Play(
        team, {"a": [call("refund", value=1), "A"], "b": [call("refund", value=2), "B"], "c": ["C"]}
    )
    first, second = play().approvals
    assert (play(Approve(second.id)).approvals, runs) == ([first], [2])
    assert (play(Reject(first.id)).reply, runs) == ("[a]\nA\n\n[b]\nB\n\n[c]\nC", [2])


@pytest.mark.parametrize("reply", [transfer("b"), call("escalate")])
@pytest.mark.parametrize(("decision", "replier"), [(Approve, "b"), (Reject, "a")])
def test_a_transfer_can_need_approval_whoever_asks_for_it(reply, decision, replier):
    escalate, _ = recorder("escalate", transfer("b"), transfers=["b"])
    team = Handoff(Agent("a", tools=[escalate]), [Member(B, approval=True)])
    play = Play(team, {"a": [reply, "A"], "b": ["B"]})
    (approval,) = play().approvals
    assert (approval.tool, approval.arguments) == ("transfer_to_agent", {"agent_name": "b"})
    assert play(decision(approval.id)).replied_by == replier


@pytest.mark.parametrize(("mode", "returned"), [("tool", ["c"]), ("transfer", [])])
def test_a_gated_delegation_holds_up_later_ones_only_if_they_run_in_order(mode, returned):
    both = (
        call("b", task="x") + call("c", task="y")
        if mode == "tool"
        else transfer("b") + transfer("c")
    )
    play = Play(
        Supervisor(A, [Member(B, approval=True), C], mode=mode),
        {"a": [both, "ok"], "b": ["B"], "c": ["C"]},
    )
    id = play().approvals[0].id
    assert [event.source for event in play.of("returned")] == returned
    assert (play(Approve(id)).reply, play.results("a")) == ("ok", ["B", "C"])


@pytest.mark.parametrize(
    ("approval", "status"),
    [
        (lambda amount, **_: amount > 100, "paused"),
        (lambda amount: amount > 1000, "replied"),
        (lambda ctx, currency: (ctx.deps, currency) != ("shop", "EUR"), "replied"),
        (lambda amount: amount.missing, "paused"),
    ],
)
def test_approval_may_be_a_function_of_the_validated_arguments(approval, status):
    @tool(approval=approval)
    def refund(ctx, amount: float, currency: str = "EUR"): ...

    play = Play(Agent("a", tools=[refund]), {"a": [call("refund", amount="500"), "ok"]})
    assert play(deps="shop").status == status


def test_a_crashed_turn_must_be_resumed_before_a_decision():
    play, _ = desk("ok")
    id = play().approvals[0].id
    play.restart(crash_after="approval_requested")
    refused(play, Approve(id), "Send Resume")
    assert play(Resume()).approvals[0].id == id


def test_an_approved_tool_that_the_team_has_lost_does_not_run():
    play, _ = desk("ok")
    id = play().approvals[0].id
    play.restart(team=A)
    assert (play(Approve(id)).reply, play.results("a")) == ("ok", ["refund is not available here."])


def test_a_decision_needs_no_reason():
    for decision, told in ((Approve, "found"), (Reject, "Not run: it was not approved.")):
        play, _ = desk("ok")
        play(decision(play().approvals[0].id))
        assert (play.results("a"), play.of("approval_decided")[0].reason) == ([told], "")


def test_a_decision_that_is_not_text_is_refused():
    play, _ = desk()
    id = play().approvals[0].id
    refused(play, Approve([id]), "is not pending")
    refused(play, Reject(id, None), "The reason must be text")


def test_a_request_expires_at_its_time_and_not_before(clock):
    play, _ = desk(approval_expiry=600)
    (approval,) = play().approvals
    clock.now += 599
    assert play(Resume()).approvals == [approval]
    clock.now += 1
    refused(play, Approve(approval.id), "has expired")


def test_an_approval_that_was_given_in_time_outlasts_a_crash(clock):
    play, runs = desk("lost", "ok", approval_expiry=600)
    play(Approve(play().approvals[0].id))
    play.restart(crash_after="approval_decided")
    runs.clear()
    clock.now += 3600
    assert (play(Resume()).reply, runs) == ("ok", [500])


def test_an_approved_delegation_is_no_longer_pending_while_it_runs():
    b = Agent("b", tools=[recorder("refund", approval=True)[0]])
    team = Supervisor(A, [Member(b, approval=True)])
    play = Play(team, {"a": [transfer("b")], "b": [call("refund")]})
    paused = play(Approve(play().approvals[0].id))
    assert [approval.tool for approval in paused.approvals] == ["refund"]


def test_a_gated_handoff_holds_up_the_transfers_after_it():
    team = Handoff(A, [Member(B, approval=True), C])
    play = Play(team, {"a": [transfer("b") + transfer("c")], "c": ["C"]})
    paused = play()
    assert (paused.status, play.of("transferred")) == ("paused", [])
    assert play(Reject(paused.approvals[0].id)).replied_by == "c"


def test_an_approved_transfer_whose_target_the_team_has_lost_is_not_made():
    play = Play(Handoff(A, [Member(B, approval=True)]), {"a": [transfer("b"), "ok"]})
    id = play().approvals[0].id
    play.restart(team=Handoff(A, [C]))
    assert (play(Approve(id)).reply, play.results("a")) == ("ok", ["b is not available here."])


def test_an_approved_packet_reaches_a_person_who_has_taken_the_agents_place():
    team = Handoff(A, [Member(Agent("b", context=Packet()), approval=True)])
    play = Play(team, {"a": [transfer("b", "job", allowed_actions=[])]})
    id = play().approvals[0].id
    play.restart(team=Handoff(A, [Human("b")]))
    assert play(Approve(id)).status == "with_human"


@pytest.mark.parametrize(("target", "reply"), [(OPERATOR, transfer("operator")), (B, call("pass"))])
def test_an_approved_transfer_whose_edge_the_team_has_lost_is_not_made(target, reply):
    passing, _ = recorder("pass", transfer(target.name), transfers=[target.name])
    members = [Member(target, approval=True)]
    play = Play(Handoff(Agent("a", tools=[passing]), members), {"a": [reply, "ok"]})
    id = play().approvals[0].id
    play.restart(team=Handoff(A, members, edges={}))
    assert play(Approve(id)).reply == "ok"
    assert play.results("a")[0].endswith(f"{target.name} is not available here.")


def test_a_member_whose_question_was_answered_is_not_owner_during_its_pause():
    b = Agent("b", asks_user=True, tools=[recorder("refund", approval=True)[0]])
    script = {"a": [transfer("b")], "b": [call("ask_user", question="?"), call("refund")]}
    play = Play(Supervisor(A, [b]), script)
    assert [play().owner for _ in range(2)] == ["b", "a"]


def test_a_repeated_pause_is_recorded_in_the_visit_that_waits():
    play, _ = desk()
    assert len(play().approvals[0].id) == 12
    events = play(Resume()).events
    assert [(event.type, event.frame) for event in events] == [("resumed", 1), ("turn_ended", 1)]


def test_a_tool_reaches_a_person_on_the_terms_of_its_agents_own_edge():
    escalate, _ = recorder("escalate", transfer("operator"), transfers=["operator"])
    members = [Router(B, [OPERATOR]), Member(OPERATOR, approval=True)]
    play = Play(Handoff(Agent("a", tools=[escalate]), members), {"a": [call("escalate")]})
    assert play().status == "paused"


def test_a_gate_on_a_lead_holds_for_transfers_back_to_it():
    team = Handoff(Member(A, approval=True), [B])
    paused = Play(team, {"a": [transfer("b")], "b": [transfer("a")]})()
    assert (paused.status, paused.trace) == ("paused", "a → b")


def test_approval_may_take_what_an_open_ended_tool_gets_or_what_has_a_default():
    @tool(approval=lambda amount: amount > 100)
    def anything(**arguments): ...

    @tool(approval=lambda amount, most=100: amount > most)
    def refund(amount: int): ...

    reply = call("anything", amount=500) + call("refund", amount=5)
    paused = Play(Agent("a", tools=[anything, refund]), {"a": [reply]})()
    assert [approval.tool for approval in paused.approvals] == ["anything"]
