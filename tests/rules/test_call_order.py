"""Calls on one key of a fact take turns, and no others wait."""

import random
from functools import reduce
from operator import add

import pytest
from pydantic import BaseModel

from batonpass import Agent, Answer, Approve, Budget, Limits, Reject, call
from batonpass.core.machine import calls
from batonpass.rules import at_most, only_if, result_of, total_at_most
from batonpass_patterns import Parallel, Sequential, Supervisor
from tests.rules.shop import (
    PENDING,
    Chat,
    Shop,
    cancel,
    get,
    most_at_once,
    refund,
    starts,
    statuses,
)
from tests.support.plain_queue import PlainQueue
from tests.support.play import used

GATED, EXTERNAL = {"approval": True}, {"external": True}
ANY_WAY = result_of(["get_order", "cancel", "ship"], same="order_id")
UNSHIPPED = only_if("cancel", lambda order: order["status"] == "pending", "No", order=ANY_WAY)


def test_two_cancellations_in_one_reply_cannot_both_see_pending(shop):
    result = Chat(shop.agent(), PENDING).turn(get(), cancel(lag=5) + cancel())
    assert (statuses(result, "cancel"), shop.cancelled) == (["ok", "refused"], ["A"])


def test_each_call_is_judged_when_its_turn_comes(shop):
    result = Chat(shop.agent(), PENDING).turn(
        cancel() + get(lag=5) + cancel(end="error") + cancel() + cancel()
    )
    assert statuses(result) == ["refused", "ok", "error", "ok", "refused"]
    assert most_at_once(result) == 1


def test_calls_on_other_keys_and_to_other_tools_run_at_once(shop):
    result = Chat(shop.agent(), PENDING).turn(
        get("A") + get("B"), cancel("A") + cancel("B") + refund()
    )
    assert (statuses(result), most_at_once(result)) == (["ok"] * 5, 3)


@pytest.mark.parametrize("keep", ["last", "first", "all", "calls"])
def test_every_kind_of_fact_makes_calls_wait(shop, keep):
    rule = only_if("cancel", lambda it: True, "No", it=result_of("get_order", keep=keep))
    assert most_at_once(Chat(shop.agent(), rule).turn(get(), cancel() + cancel() + get())) == 1


def test_write_whose_key_is_not_yet_known_holds_up_every_key(shop):
    ship = call("ship", which="A", lag=5)
    result = Chat(shop.agent(), UNSHIPPED).turn(
        get("A"), get("B"), ship + cancel("A") + cancel("B")
    )
    assert statuses(result, "cancel") == ["refused", "ok"]


def test_parallel_branches_take_turns(shop):
    script = [get(), cancel(lag=20), "Done."]
    result = Chat(Parallel([shop.agent("a"), shop.agent("b")]), PENDING).turn(a=script, b=script)
    assert (result.status, shop.cancelled) == ("replied", ["A"])


def test_steps_of_parallel_branches_take_turns():
    def count():
        return "Counted."

    def pack():
        return "Packed."

    def send():
        return "Sent."

    fact = result_of(["count", "pack", "send"])
    rule = only_if("send", lambda last=None: True, "No", last=fact)
    team = Parallel([Sequential([count, send]), pack])
    result = Chat(team, rule).turn()
    assert (statuses(result), most_at_once(result)) == (["ok"] * 3, 1)


@pytest.mark.parametrize(("decide", "requests"), [(Approve, 0), (Reject, 1)])
def test_call_keeps_its_place_while_it_awaits_approval(shop, decide, requests):
    chat = Chat(shop.agent(cancel=GATED), PENDING)
    (request,) = chat.turn(get(), cancel() + cancel()).approvals
    assert len(chat.send(decide(request.id)).approvals) == requests
    assert len(shop.cancelled) == 1 - requests


def test_edit_onto_a_key_that_an_earlier_call_holds_waits_for_that_call(shop):
    chat = Chat(shop.agent(cancel=GATED), PENDING)
    first, second = chat.turn(get("A"), get("B"), cancel("A") + cancel("B")).approvals
    assert starts(chat.send(Approve(second.id, arguments={"order_id": "A"}))) == []
    assert statuses(chat.send(Approve(first.id))) == ["ok", "refused"]


def test_approved_call_is_judged_on_the_fact_as_it_then_is(shop):
    chat = Chat(shop.agent(cancel=GATED), PENDING)
    first, second = chat.turn(get("A"), get("B"), cancel("A") + cancel("B")).approvals
    chat.send(Approve(first.id, arguments={"order_id": "B"}))
    assert statuses(chat.send(Approve(second.id))) == ["refused"]
    assert shop.cancelled == ["B"]


def test_answer_to_an_external_call_is_a_fact_for_the_next(shop):
    chat = Chat(shop.agent(cancel=EXTERNAL), PENDING)
    (request,) = chat.turn(get(), cancel() + cancel()).approvals
    result = chat.send(Answer(request.id, {"status": "cancelled"}))
    assert (result.status, statuses(result)) == ("replied", ["ok", "refused"])


def test_limit_ends_a_turn_in_which_calls_wait(shop):
    chat = Chat(shop.agent(), PENDING, limits=Limits(tool_calls=2))
    result = chat.turn(get() + get() + cancel())
    assert (result.status, statuses(result)) == ("stopped", ["ok", "ok", "skipped"])


def test_limit_does_not_void_an_external_call_that_another_waits_for(shop):
    chat = Chat(shop.agent(cancel=EXTERNAL), PENDING, limits=Limits(tool_calls=2))
    (request,) = chat.turn(get(), cancel() + cancel()).approvals
    result = chat.send(Answer(request.id, {"status": "cancelled"}))
    assert (result.status, statuses(result)) == ("stopped", ["ok", "skipped"])


def test_call_that_waits_for_a_used_up_budget_is_asked_again(shop):
    members = [shop.agent("a"), shop.agent("b")]
    team = Supervisor(Agent("desk", budget=Budget(tokens=999)), members, mode="tool")
    both = call("a", task="Look.") + call("b", task="Look.")
    result = Chat(team, PENDING).turn(both, a=[used(get() + get(), 999)], b=[get()])
    assert (result.status, result.reason) == ("stopped", "desk used up its budget (tokens=999)")
    assert statuses(result, "get_order") == ["skipped"] * 3


def random_call(rng):
    key, lag = rng.choice("AB"), rng.randrange(8)
    how = {"end": rng.choice(["ok", "ok", "ok", "error", "unknown"]), "lag": lag}
    ship = call("ship", which=key, **how)
    return rng.choice([get(key, **how), cancel(key, **how)] * 3 + [refund(lag, key)] * 2 + [ship])


class Nothing(BaseModel):
    pass


@pytest.mark.parametrize("seed", range(48))
def test_calls_start_just_as_if_every_waiting_one_were_asked_each_time(seed, monkeypatch):
    def log():
        rng, shop = random.Random(seed), Shop()
        unkeyed = only_if("refund", lambda it: True, "No", it=result_of("get_order"))
        on_data = only_if("refund", lambda data: True, "No")
        rules = [[UNSHIPPED], [UNSHIPPED, unkeyed], [UNSHIPPED, on_data]][seed % 3]
        limits = Limits(tool_calls=rng.choice([100, 100, 6]))
        chat = Chat(Parallel(list(map(shop.agent, "abcd"))), *rules, data=Nothing, limits=limits)

        def reply():
            return reduce(add, [random_call(rng) for _ in range(rng.randint(1, 4))])

        result = chat.turn(**{name: [reply(), reply(), "Done."] for name in "abcd"})
        return result.status, [(e.type, getattr(e, "call", None)) for e in result.events]

    found = log()
    monkeypatch.setattr(calls, "CallQueue", PlainQueue)
    assert found == log()


@pytest.mark.parametrize("seed", range(40))
def test_no_mix_of_branches_pauses_and_restarts_deadlocks_or_repeats_a_write(seed):
    rng, shop = random.Random(seed), Shop()
    options = {
        "get_order": rng.choice([{}, {}, GATED]),
        "cancel": rng.choice([{}, GATED]),
        "refund": rng.choice([{}, GATED, EXTERNAL, GATED | EXTERNAL]),
    }
    chat = Chat(
        Parallel([shop.agent(name, **options) for name in "abc"]),
        UNSHIPPED,
        only_if("refund", lambda order: True, "No", order=result_of("get_order")),
        total_at_most(6, "refund", "amount", otherwise="approval"),
        at_most(2, "refund", same="order_id"),
    )
    script = {
        name: [reduce(add, [random_call(rng) for _ in range(3)]) for _ in range(2)] + ["Done."]
        for name in "abc"
    }
    result = chat.turn(**script)
    while result.status == "paused":
        for request in chat.model.requests:
            script[request.agent].pop(0)
        if rng.random() < 0.3:
            chat.restart()
        request = rng.choice(result.approvals)
        accept = Answer(request.id, "Done.") if request.external else Approve(request.id)
        choices = [accept, accept, Reject(request.id)]
        if request.tool == "cancel" and shop.status["A"] == "pending" == shop.status["B"]:
            choices.append(Approve(request.id, arguments={"lag": 1}))
        result = chat.send(rng.choice(choices), **script)
    assert result.status == "replied"
    assert len(shop.cancelled) == len(set(shop.cancelled))
