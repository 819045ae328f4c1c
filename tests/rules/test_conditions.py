"""`only_if`: what its test is given, and what follows from the answer."""

import pytest
from pydantic import BaseModel

from batonpass import Agent, Approve, Runner, Send, TeamError, ToolContext, call, step, tool
from batonpass.rules import Broken, only_after, only_if, result_of, total_at_most
from batonpass.testing import ScriptedModel, audit
from batonpass_patterns import Parallel, Sequential
from tests.rules.shop import (
    ORDER,
    PENDING,
    Chat,
    Shop,
    cancel,
    ending,
    finished,
    get,
    refund,
    starts,
    statuses,
)


class Wallet(BaseModel):
    spent: int = 0


async def spend(ctx: ToolContext, amount: int, lag: int = 0):
    await ending(None, "ok", lag)
    ctx.add(spent=amount)


async def buy(): ...


WITHIN = only_if("spend", lambda amount, data: data.spent + amount <= 100, "Over the budget")
UNSPENT = only_if("buy", lambda data: not data.spent, "Already spent")
buyer = Agent("desk", tools=[spend, buy])


def test_false_test_refuses_the_call_and_the_model_is_told_why(shop):
    chat = Chat(shop.agent(), PENDING)
    result = chat.turn(get("S"), cancel("S"))
    assert shop.cancelled == []
    assert [(e.status, e.rule) for e in finished(result, "cancel")] == [("refused", PENDING.name)]
    assert "Too late" in chat.model.requests[-1].messages[-1].text


def test_test_takes_arguments_and_several_facts_by_name(shop):
    user = result_of("find_user", keep="first")
    rule = only_if(
        "refund",
        lambda user, amount, order: order["user_id"] == user and amount < 5,
        "No",
        order=ORDER,
        user=user,
    )
    ann, bob = call("find_user", name="ann"), call("find_user", name="bob")
    result = Chat(shop.agent(), rule).turn(ann, get(), refund(9), refund(4))
    assert statuses(result, "refund") == ["refused", "ok"]
    result = Chat(shop.agent(), rule).turn(bob, ann, get(), refund(4))
    assert statuses(result, "refund") == ["refused"]


def test_one_test_guards_a_list_of_tools(shop):
    rule = only_if(["cancel", "refund"], lambda order_id: order_id == "A", "No")
    result = Chat(shop.agent(), rule).turn(
        cancel("B"), refund(1, "B"), get("B"), cancel(), refund()
    )
    assert statuses(result) == ["refused", "refused", "ok", "ok", "ok"]


def test_facts_may_have_the_names_of_only_ifs_own_parameters(shop):
    rule = only_if("cancel", lambda tool, why: tool == why, "No", tool=ORDER, why=ORDER)
    assert statuses(Chat(shop.agent(), rule).turn(get(), cancel())) == ["ok", "ok"]


async def later():
    return True


@pytest.mark.filterwarnings("ignore:coroutine .* was never awaited")
@pytest.mark.parametrize(
    "test",
    [
        lambda order: order["missing"],
        lambda order: order.update(status="pending") or True,
        lambda: None,
        lambda: later(),
        lambda: Broken("No"),
        lambda order: (value == "pending" for value in order.values()),
    ],
)
def test_test_that_gives_no_plain_yes_refuses(shop, test):
    result = Chat(shop.agent(), only_if("cancel", test, "No", order=ORDER)).turn(
        get("S"), cancel("S")
    )
    assert statuses(result) == ["ok", "refused"]


def test_steps_are_guarded_and_give_facts():
    def quote() -> dict:
        return {"price": 70}

    @step
    def pay():
        return "Paid."

    def team(most):
        rule = only_if(
            "pay", lambda quote: quote["price"] <= most, "Dear", quote=result_of("quote")
        )
        return Chat(Sequential([quote, pay]), rule)

    assert team(70).turn().reply == "Paid."
    assert team(69).turn().status == "stopped"


def test_calls_of_one_reply_each_see_the_data_that_the_others_wrote():
    sixty = call("spend", amount=60, lag=3)
    result = Chat(buyer, WITHIN, data=Wallet).turn(sixty + sixty + call("spend", amount=40))
    assert (statuses(result), result.data.spent) == (["ok", "refused", "ok"], 100)


def test_test_of_data_waits_for_a_call_that_no_rule_names():
    result = Chat(buyer, UNSPENT, data=Wallet).turn(call("spend", amount=1, lag=5) + call("buy"))
    assert statuses(result) == ["ok", "refused"]


def test_parallel_branches_cannot_both_spend_the_budget():
    team = Parallel([Agent("a", tools=[spend]), Agent("b", tools=[spend])])
    script = [call("spend", amount=60, lag=20), "Done."]
    assert Chat(team, WITHIN, data=Wallet).turn(a=script, b=script).data.spent == 60


def test_approved_call_is_judged_on_the_data_as_it_then_is():
    team = Agent("desk", tools=[tool(approval=True)(spend)])
    chat = Chat(team, WITHIN, data=Wallet)
    first, second = chat.turn(call("spend", amount=60) + call("spend", amount=70)).approvals
    chat.send(Approve(second.id))
    result = chat.send(Approve(first.id))
    assert (statuses(result), result.data.spent) == (["refused"], 70)


def test_test_sees_the_data_sent_with_the_message():
    chat = Chat(buyer, UNSPENT, data=Wallet)
    assert statuses(chat.send(Send("Hi", data={"spent": 1}), call("buy"))) == ["refused"]


def test_model_cannot_pass_its_own_data_or_facts_to_a_tool_that_takes_any_argument():
    async def buy(**anything): ...

    seen = []
    rule = only_if(
        "buy", lambda data, paid=None: seen.append((data, paid)), "No", paid=result_of("spend")
    )
    chat = Chat(Agent("desk", tools=[buy, spend]), rule, data=Wallet)
    chat.turn(call("buy", data={"spent": 5}, paid=True))
    assert [(data.spent, paid) for data, paid in seen] == [(0, None)]


def test_argument_may_be_named_data_where_the_runner_has_none():
    async def upload(data: str): ...

    chat = Chat(Agent("desk", tools=[upload]), only_if("upload", lambda data: data == "a", "No"))
    result = chat.turn(call("upload", data="a"), call("upload", data="b"))
    assert statuses(result) == ["ok", "refused"]


def test_audit_judges_each_call_on_the_data_of_its_time():
    chat = Chat(buyer, data=Wallet)
    result = chat.turn(*[call("spend", amount=50)] * 3)
    assert [v.event for v in audit(chat.log(), WITHIN, data=Wallet)] == starts(result)[2:]
    with pytest.raises(TeamError, match="data="):
        audit(chat.log(), WITHIN)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: only_if("cancel", lambda ordr: 1, "No", order=ORDER), "'ordr'.*'order'"),
        (lambda: only_if(["cancel", "refund"], lambda amount: 1, "No"), "'amount'"),
        (lambda: only_if("cancel", lambda order_id: 1, "No", order_id=ORDER), "both"),
        (lambda: only_if("cancel", lambda **all: 1, "No", order_id=ORDER), "both"),
        (lambda: only_if("cancel", lambda data: 1, "No"), r"Runner\(data="),
        (lambda: only_if("cancel", lambda data: 1, "No", data=ORDER), "Rename"),
        (lambda: only_if("cancle", lambda: 1, "No"), "'cancle'.*'cancel'"),
        (lambda: only_if("cancel", lambda o: 1, "No", o=result_of("get")), "no tool 'get'"),
        (lambda: only_if("log_case", lambda o: 1, "No", o=ORDER), "no argument 'order_id'"),
        (lambda: only_if("cancel", lambda o: 1, "No", o="get_order"), "result_of"),
        (lambda: only_if("cancel", later, "No"), "plain function"),
        (lambda: only_if("cancel", True, "No"), "plain function"),
        (lambda: only_if("cancel", bool, "No"), "only_if"),
        (lambda: only_if("cancel", lambda *all: 1, "No"), "by name"),
        (lambda: only_if("cancel", lambda: 1, " "), "why"),
        (lambda: only_if("cancel", lambda: 1, "No", otherwise="ask"), "'approval'"),
        (lambda: only_if([], lambda: 1, "No"), "list of names"),
        (lambda: result_of("get_order", keep="latest"), "'last'"),
        (lambda: result_of("get_order", same=["a", "b"]), "one argument"),
        (lambda: result_of({"get_order", "cancel"}), "look-up first"),
        (lambda: only_after("refund", "get_order", same="order"), "'order'.*'order_id'"),
        (lambda: total_at_most(5, "refund", "amont"), "'amont'.*'amount'"),
        (lambda: total_at_most(-1, "refund", "amount"), "from 0 up"),
        (lambda: total_at_most(float("nan"), "refund", "amount"), "from 0 up"),
        (lambda: total_at_most(5, "refund", "amount", per="day"), "'turn'"),
    ],
)
def test_declaration_that_cannot_work_is_a_team_error(make, message):
    with pytest.raises(TeamError, match=message):
        Runner(Shop().agent(), model=ScriptedModel({}), rules=[make()])


def test_name_that_is_both_an_argument_and_the_data_is_a_team_error():
    async def upload(data: str): ...

    with pytest.raises(TeamError, match="both"):
        Chat(Agent("desk", tools=[upload]), only_if("upload", lambda data: 1, "No"), data=Wallet)
