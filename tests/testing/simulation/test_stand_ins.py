"""`fuzz` calls every test, on values that real tools could give, and says what it could not try."""

from itertools import pairwise
from typing import Annotated, Literal

import pytest
from hypothesis import strategies as st
from pydantic import BaseModel, Field

from batonpass import Agent, Attachment, Isolated, TeamError, ToolContext, call, step, tool
from batonpass.rules import at_most, before_reply, never_flows, only_after, only_if, result_of
from batonpass.testing import FuzzFailure, ScriptedModel, Step, audit, fuzz, replay
from batonpass_patterns import Graph, Handoff, Router, Sequential, Supervisor, When
from tests.testing.kit import agent, forbid, never_called, runner


class Order(BaseModel):
    status: Literal["open", "sent"]
    price: Annotated[int, Field(ge=5, le=50)]
    token: str


class Data(BaseModel):
    limit: int = 0
    notes: str = ""


def get_order(order_id: str) -> Order: ...
def get_record(order_id: str) -> dict: ...
def refund(order_id: str, amount: int) -> str: ...


clerk = Agent("clerk", tools=[get_order, get_record, refund])
ORDER, RECORD = (result_of(name, same="order_id") for name in ("get_order", "get_record"))
CHEAP = only_if("refund", lambda record: record["price"] < 100, "It is dear", record=RECORD)
LOOKED_UP = only_after("refund", "get_record", same="order_id")


def failure(subject, rule, data_model=None, **options):
    """The counterexample, once it is shown to replay."""
    with pytest.raises(FuzzFailure) as caught:
        fuzz(subject, rule, **options)
    found = caught.value.counterexample
    assert found, str(caught.value)
    log = replay(subject, ScriptedModel(found.script), found.steps)
    assert found.violation.message in [v.message for v in audit(log, rule, data=data_model)]
    return found


def complaint(*arguments, **options):
    with pytest.raises(FuzzFailure, match="judged nothing") as caught:
        fuzz(*arguments, examples=10, **options)
    assert caught.value.counterexample is None
    return str(caught.value)


def test_stand_in_keeps_to_its_annotation_and_an_enforced_test_is_never_off():
    guard = only_if("refund", lambda amount, order: amount <= order["price"], "No", order=ORDER)
    promise = only_if("refund", lambda amount: amount <= 50, "It is over 50")
    report = fuzz(runner(clerk, guard), promise, examples=20)
    assert report.judged[guard.name] > report.judged[promise.name] == report.started["refund"] > 0
    tighter = only_if("refund", lambda amount: amount <= 20, "It is over 20")
    assert 20 < failure(runner(clerk, guard), tighter).violation.event.arguments["amount"] <= 50


def test_test_that_raises_on_a_stand_in_asks_for_results():
    fresh = only_if("refund", lambda record: True, "It is not looked up", record=RECORD)
    said = complaint(runner(clerk, fresh), CHEAP)
    assert "KeyError" in said and "results={'get_record': strategy}" in said


def test_guard_that_lets_nothing_through_is_named():
    said = complaint(runner(clerk, CHEAP), at_most(1, "refund"))
    assert f"refused by {CHEAP.name}" in said and "get_record" in said
    assert "KeyError" in complaint(runner(clerk, CHEAP), CHEAP)


def test_debt_that_never_arose_is_not_judged():
    subject = runner(clerk, at_most(0, "refund"))
    assert "at_most" in complaint(subject, before_reply("get_order", after="refund"))


def test_test_that_raises_on_arguments_alone_is_broken():
    found = failure(clerk, only_if("refund", lambda amount: 1 / amount < 2, "No"))
    assert "ZeroDivisionError" in found.violation.message


def test_results_decide_what_a_test_is_shown():
    def priced(*prices):
        return {"get_record": st.sampled_from([{"price": price} for price in prices])}

    subject = runner(clerk, LOOKED_UP)
    promise = only_if("refund", lambda r={"price": 0}: r["price"] < 100, "It is dear", r=RECORD)
    assert fuzz(subject, promise, results=priced(1, 99), examples=10).judged[promise.name]
    assert '{"price":100}' in str(failure(subject, promise, results=priced(1, 100)))


def test_data_is_drawn_and_kept_in_the_counterexample():
    guard = only_if("refund", lambda amount, data: 0 < amount <= data.limit, "Over the limit")
    subject, once = runner(clerk, guard, data=Data), at_most(1, "refund")
    assert "data=strategy" in complaint(subject, once)
    found = failure(subject, once, Data, data=st.just(Data(limit=9)))
    assert '"limit":9' in found.story[0] and "data=runner.data" in found.test()


def test_what_a_real_tool_gave_and_wrote_is_replayed():
    def get_record(ctx: ToolContext, order_id: str) -> dict:
        ctx.set(limit=7)
        return {"price": 7}

    guard = only_if("refund", lambda data, r: data.limit == r["price"], "No", r=RECORD)
    subject = runner(Agent("a", tools=[get_record, refund]), guard, data=Data)
    failure(subject, at_most(0, "refund"), Data, real_tools="get_record")


def test_chain_of_guards_across_agents_is_passed_with_a_token_from_a_result():
    def redeem(token: str) -> str: ...

    names = [f"t{n}" for n in range(4)]
    members = [agent(f"a{n}", name, "x", "y") for n, name in enumerate(names)]
    rules = [only_after(later, first) for first, later in pairwise(names)]
    rules += [only_after("get_order", "t3"), only_after("redeem", "get_order", same="token")]
    team = Handoff(agent("lead"), [*members, agent("last", get_order, redeem)])
    assert failure(runner(team, *rules), at_most(0, "redeem")).story[-1].startswith("last calls")


def test_rule_on_agents_is_attacked_and_counted():
    team, rule = Supervisor(agent("lead"), [agent("a"), agent("b")]), only_after("b", "a")
    assert failure(team, rule).story[-1] == "lead delegates to b."
    assert fuzz(runner(team, rule), at_most(99, "b"), examples=10).judged[rule.name]


@pytest.mark.parametrize("status", ["answered", "rejected", "expired"])
def test_every_end_of_a_job_is_played(status):
    desk = agent("desk", tool(background=Order, expires=0.001)(refund))
    rule = forbid(status, lambda event: event.type == "job_ended" and event.status == status)
    ended = failure(desk, rule).violation.event
    assert status != "answered" or Order.model_validate_json(ended.result)


def test_a_pattern_may_go_on_to_a_step_after_a_job_has_ended():
    def file_it() -> str: ...

    desk = agent("desk", tool(background=Order, expires=0.001)(refund))
    once = at_most(1, "refund")
    team = Router(desk, [file_it], fallback="file_it")
    assert fuzz(runner(team, once), once).started["file_it"]


def test_edits_are_played():
    found = failure(clerk, forbid("edit", lambda event: getattr(event, "replaces", None)))
    assert "in place of turn" in found.story[-1]


@pytest.mark.parametrize("type", ["user_message", "tool_finished", "replied"])
def test_files_are_played(type):
    def draw() -> Attachment: ...

    def send(ctx: ToolContext) -> str:
        ctx.attach(never_called())

    failure(agent("a", draw, send), forbid("file", lambda e: e.type == type and e.attachments))


def test_external_step_is_answered_with_its_type_and_every_edge_of_a_graph_is_taken():
    @step(external=True)
    def ask() -> Order: ...

    ends = [agent(name) for name in "abcd"]
    edges = {"ask": [*(When(never_called, name) for name in "abc"), "d"]}
    for end in ends:
        found = failure(Graph([ask, *ends], edges=edges), at_most(0, end.name))
        assert Order.model_validate_json(found.violation.event.answer)


APART = never_flows("read", to="send")


def test_marks_follow_the_real_views():
    def team(context):
        return Handoff(agent("reader", "read"), [agent("sender", "send", context=context)])

    failure(team(Isolated()), APART)  # By way of the task.
    found = failure(team(lambda event: never_called()), APART)
    assert {e.view for e in found.events if e.type == "model_replied"} == {"default", "shared"}
    assert fuzz(runner(team(None), APART), APART, examples=10).judged[APART.name]


def reads(ctx):
    return ctx.data.notes


def reads_no_data(ctx):
    return ctx.deps


def test_marks_pass_through_the_data_only_where_the_code_can_use_it():
    def read(ctx: ToolContext) -> str:
        ctx.set(notes=never_called())

    def subject(instructions):
        reader = agent("reader", read, output=bool)
        sender = agent("sender", "send", context=Isolated(), instructions=instructions)
        return runner(Sequential([reader, sender]), data=Data)

    rule = never_flows("read", to="send", cleared_by="reader")
    assert "the data" in failure(subject(reads), rule, Data).violation.message
    assert fuzz(subject(reads_no_data), rule, examples=15).judged[rule.name]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"results": {"refnd": st.none()}}, "Did you mean 'refund'"),
        ({"results": {"refund": "ok"}}, "Hypothesis strategy"),
        ({"results": [1]}, "takes a dict"),
        ({"data": st.just(3)}, "must give a Data"),
        ({"data": st.just({"limit": "x"})}, "cannot be stored"),
    ],
)
def test_bad_strategy_is_refused(options, message):
    with pytest.raises(TeamError, match=message):
        fuzz(runner(clerk, data=Data), **options)


def test_replay_plays_the_whole_turn_of_a_text():
    model = ScriptedModel({"clerk": [call("get_order", order_id="1"), "Found.", "Bye."]})
    log = replay(clerk, model, ["Find it", "Thanks"])
    assert [event.text for event in log if event.type == "replied"] == ["Found.", "Bye."]
    [result] = (event.result for event in log if event.type == "tool_finished")
    assert Order.model_validate_json(result)


def test_replay_leaves_a_turn_to_the_steps_that_follow_its_text():
    model = ScriptedModel({"clerk": [call("get_order", order_id="1")]})
    assert replay(clerk, model, ["Find it", Step("answer", "clerk")])[-1].type == "tool_started"
