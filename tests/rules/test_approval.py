"""`otherwise="approval"`: a person may lift a rule for one call."""

import pytest

from batonpass import Answer, Approve, CommandRefused, Reject
from batonpass.rules import at_most, only_if, result_of, total_at_most
from batonpass.testing import audit
from tests.rules.shop import ORDER, Chat, cancel, get, refund, starts, statuses

TOTAL = total_at_most(200, "refund", "amount", otherwise="approval")
ONCE = at_most(1, "refund", otherwise="approval")
SMALL = only_if("refund", lambda amount: amount < 100, "It is large", otherwise="approval")
GATED = {"approval": True}


@pytest.mark.parametrize("rule", [TOTAL, ONCE, SMALL])
def test_approval_lifts_the_rule_for_that_call_only(shop, sqlite, rule):
    chat = Chat(shop.agent(), rule, store=sqlite())
    first, second = chat.turn(refund(1), refund(300) + refund(300)).approvals
    assert (first.rules, shop.refunded) == ((rule.name,), [1])
    chat.restart(store=sqlite())
    assert chat.send(Approve(first.id)).approvals == [second]
    assert statuses(chat.send(Reject(second.id))) == ["refused"]
    assert shop.refunded == [1, 300]
    assert chat.turn(refund(300)).status == "paused"


def test_approved_call_still_counts(shop):
    chat = Chat(shop.agent(), TOTAL)
    (request,) = chat.turn(refund(300)).approvals
    assert chat.send(Approve(request.id), refund(1)).status == "paused"


def test_one_request_names_every_rule_and_covers_the_tools_own_gate(shop):
    chat = Chat(shop.agent(refund={"approval": True, "approver": "user"}), TOTAL, SMALL, ONCE)
    (request,) = chat.turn(refund(300)).approvals
    assert (request.rules, request.approver) == ((TOTAL.name, SMALL.name), "operator")
    assert "It is large" in request.why
    assert statuses(chat.send(Approve(request.id))) == ["ok"]


def test_rule_that_objects_only_after_the_request_needs_its_own_approval(shop):
    chat = Chat(shop.agent(), SMALL, ONCE)
    (request,) = chat.turn(refund(300) + refund(1)).approvals
    (again,) = chat.send(Approve(request.id)).approvals
    assert (request.rules, again.rules, shop.refunded) == ((SMALL.name,), (ONCE.name,), [1])
    assert statuses(chat.send(Approve(again.id))) == ["ok"]


def test_approval_does_not_lift_another_rule_that_has_the_same_words(shop):
    past = result_of("refund", keep="all")
    first = only_if("refund", lambda past: not past, "It is large", otherwise="approval", past=past)
    chat = Chat(shop.agent(), SMALL, first)
    (request,) = chat.turn(refund(300) + refund(1)).approvals
    (again,) = chat.send(Approve(request.id)).approvals
    assert statuses(chat.send(Approve(again.id))) == ["ok"]


def test_approval_of_a_gated_tool_lifts_no_rule(shop):
    chat = Chat(shop.agent(refund=GATED), TOTAL)
    first, second = chat.turn(refund(150) + refund(150)).approvals
    chat.send(Approve(first.id))
    (again,) = chat.send(Approve(second.id)).approvals
    assert (again.rules, shop.refunded) == ((TOTAL.name,), [150])


def test_rule_that_refuses_wins_before_and_after_the_request(shop):
    chat = Chat(shop.agent(), SMALL, at_most(1, "refund"))
    (request,) = chat.turn(refund(300) + refund(1)).approvals
    result = chat.send(Approve(request.id), refund(300))
    assert (result.status, statuses(result)) == ("replied", ["refused", "refused"])


@pytest.mark.parametrize("look_up", [get("B"), get("A")])
def test_missing_fact_and_a_test_that_raises_are_not_put_to_a_person(shop, look_up):
    rule = only_if("cancel", lambda order: order["typo"], "No", otherwise="approval", order=ORDER)
    assert statuses(Chat(shop.agent(), rule).turn(look_up, cancel())) == ["ok", "refused"]


@pytest.mark.parametrize("edit", [{"amount": -5}, {"order_id": "B"}, {"amount": "many"}])
def test_edit_that_no_approval_could_allow_leaves_the_request_pending(shop, edit):
    known = only_if("refund", lambda order: False, "No", otherwise="approval", order=ORDER)
    chat = Chat(shop.agent(), TOTAL, known)
    (request,) = chat.turn(get(), refund(300)).approvals
    with pytest.raises(CommandRefused):
        chat.send(Approve(request.id, arguments=edit))
    assert chat.pending() == (request,)


def test_edited_amount_is_what_counts(shop):
    chat = Chat(shop.agent(), TOTAL)
    (request,) = chat.turn(refund(300)).approvals
    result = chat.send(Approve(request.id, arguments={"amount": 150}), refund(50), refund(1))
    assert (shop.refunded, result.status) == ([150, 50], "paused")


def test_edit_that_breaks_a_rule_which_was_not_named_is_asked_about(shop):
    chat = Chat(shop.agent(refund=GATED), TOTAL)
    (request,) = chat.turn(refund(1)).approvals
    (again,) = chat.send(Approve(request.id, arguments={"amount": 300})).approvals
    assert (again.rules, again.arguments["amount"], shop.refunded) == ((TOTAL.name,), 300, [])


def test_external_call_is_approved_and_then_answered(shop):
    chat = Chat(shop.agent(refund={"external": True}), TOTAL)
    (request,) = chat.turn(refund(300)).approvals
    with pytest.raises(CommandRefused):
        chat.send(Answer(request.id, "Paid."))
    (listed,) = chat.send(Approve(request.id)).approvals
    assert statuses(chat.send(Answer(listed.id, "Paid."))) == ["ok"]


def test_audit_accepts_only_the_rules_that_were_lifted(shop):
    chat = Chat(shop.agent(), TOTAL)
    (request,) = chat.turn(refund(300)).approvals
    (start,) = starts(chat.send(Approve(request.id)))
    found = audit(chat.log(), [TOTAL, SMALL])
    assert [(violation.rule, violation.event) for violation in found] == [(SMALL.name, start)]


def test_rule_on_a_set_of_tools_has_the_same_name_in_every_process():
    assert at_most(1, set("fedcba")).name == at_most(1, list("abcdef")).name
