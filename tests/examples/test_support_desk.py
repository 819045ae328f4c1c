import subprocess
import sys
from functools import partial
from pathlib import Path
from uuid import uuid4

import pytest

from batonpass import Agent, Approve, GiveBack, Reject, call, say, transfer
from batonpass.cli.importing import load_object
from batonpass.cli.loading import load_runner
from batonpass.testing import ScriptedModel
from batonpass_patterns import Supervisor
from tests.support.command_line import DESK, spawn

PATTERNS = ["router", "supervisor", "handoff"]
HOME = "home@example.com"
TWO_TOPICS = f"Refund order 1042 ({HOME}) and tell me where order 1043 is"


def conversation(pattern, **changes):
    runner = load_runner(f"{DESK}:{pattern}").replace(**changes)
    return partial(runner.run_sync, conversation=uuid4().hex)


@pytest.fixture(params=PATTERNS)
def send(request):
    return conversation(request.param)


def calls(*results, tool):
    events = [event for result in results for event in result.events]
    return [
        event.arguments for event in events if event.type == "tool_started" and event.tool == tool
    ]


def refunds(*results):
    return [(made["order_id"], made["amount"]) for made in calls(*results, tool="issue_refund")]


def test_router_routes_every_message_afresh():
    send = conversation("router")
    assert send("I want a refund").trace == "intake → billing → user"
    assert send("Order 1042").trace == "intake → billing → user"


def test_supervisor_gets_control_back_from_each_member():
    result = conversation("supervisor")(TWO_TOPICS)
    assert result.trace == "intake → billing → intake → delivery → intake → user"
    assert "refunded $39.90" in result.reply
    assert "in transit" in result.reply


def test_handoff_sends_the_next_message_straight_to_billing():
    send = conversation("handoff")
    assert send("I want a refund").trace == "intake → billing → user"
    assert send("Order 1042").trace == "billing → user"


def test_handoff_carries_one_answer_along_to_the_next_owner():
    result = conversation("handoff")(TWO_TOPICS)
    assert result.trace == "intake → billing → delivery → user"
    assert "refunded $39.90" in result.reply
    assert "in transit" in result.reply


def test_router_offers_the_second_topic_for_the_next_turn():
    send = conversation("router")
    assert send(TWO_TOPICS).reply.endswith("track order 1043 next?")
    assert "in transit" in send("yes please").reply


@pytest.mark.parametrize(
    "text",
    [
        "What is the weather like?",
        "Let me talk to a manager",
        "Please cancel order 1051",
        "I need to change my delivery address",
        "What is your refund policy?",
        "How long does a refund take?",
        "Where can I apply for a job?",
        "Thanks, and when does my subscription renew?",
        "我想咨询一下",
        pytest.param("refund " * 100_000, id="very long"),
    ],
)
def test_an_unknown_topic_goes_to_the_person(send, text):
    result = send(text)
    assert (result.trace, result.status) == ("intake → operator", "with_human")
    send(GiveBack())
    assert "in transit" in send("Where is 1043?").reply


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (f"hi, i'd like my money back for #1042. {HOME}", [("1042", 39.9)]),
        (f"REFUND ORDER 1042 PLEASE, {HOME.upper()}.", [("1042", 39.9)]),
        (f"The kettle (order 1042) came broken. Can I send it back? {HOME}", [("1042", 39.9)]),
        (f"Please refund $12.50 of 1042, email {HOME}", [("1042", 12.5)]),
        (f"I paid $39.90 in 2025 for 1042 and want a refund. Refund it! {HOME}", [("1042", 39.9)]),
        (f"Refund 1042 and 1043, {HOME}", [("1042", 39.9), ("1043", 24.5)]),
        (f"Refund $500 of order 1042, {HOME}", []),
        (f"Refund order 1052, {HOME}", []),
        (f"I don't want a refund, just track 1042. {HOME}", []),
        (f"Where is my refund for 1042? {HOME}", []),
        (f"Have I been refunded for 1042? {HOME}", []),
        (f"Is order 1042 refundable? {HOME}", []),
    ],
)
def test_money_moves_only_as_the_customer_asked(send, text, expected):
    assert refunds(send(text)) == expected


@pytest.mark.parametrize(
    ("text", "tool"),
    [
        ("where's my stuff?? order 1043", "track_parcel"),
        ("Order 1043 still hasn\N{RIGHT SINGLE QUOTATION MARK}t arrived", "track_parcel"),
        ("When will 1043 get here", "track_parcel"),
        ("Any news on my package? It is 1043", "track_parcel"),
        ("Has order 1043 shipped yet?", "track_parcel"),
        ("I think I was charged twice for 1043", "look_up_order"),
        ("Could you send me the receipt for order 1043", "look_up_order"),
        ("How much was 1043?", "look_up_order"),
    ],
)
def test_ordinary_phrasing_reaches_the_right_tool(send, text, tool):
    assert calls(send(text), tool=tool) == [{"order_id": "1043"}]


def test_details_may_come_over_several_turns_and_be_corrected(send):
    texts = ["Hello!", "I want a refund", "9999", "oh, 1042", "typo@example.com"]
    asked = [send(text) for text in texts]
    assert [result.reply[-1] for result in asked] == ["?"] * 5
    assert refunds(*asked) == []
    assert refunds(send(f"sorry, {HOME}")) == [("1042", 39.9)]


def test_a_finished_refund_is_not_taken_up_again(send):
    send(f"Refund $10 of 1042, {HOME}")
    assert refunds(send("1043"), send("yes"), send("thanks")) == []
    assert refunds(send("Refund the rest of 1042")) == [("1042", 29.9)]
    assert "already refunded" in send("Refund 1042").reply


def test_a_change_of_mind_drops_the_refund(send):
    send(f"I want a refund, I am {HOME}")
    assert refunds(send("Actually, where is 1042?")) == []
    send("I want a refund for another order")
    assert refunds(send("Never mind the refund. It is 1043, where is it?")) == []


def test_a_large_refund_waits_for_a_person(send):
    paused = send(f"Refund order 1044, {HOME}")
    rejected = send(Reject(paused.approvals[0].id))
    again = send("Please refund it after all")
    assert refunds(paused, rejected, again) == []
    assert refunds(send(Approve(again.approvals[0].id))) == [("1044", 349.0)]


def test_each_conversation_has_a_shop_of_its_own():
    for _ in range(2):
        assert refunds(conversation("team")(f"Refund 1042, {HOME}")) == [("1042", 39.9)]


def test_a_shop_file_outlives_the_process(tmp_path, monkeypatch):
    monkeypatch.setenv("SUPPORT_DESK_SHOP", str(tmp_path / "shop.db"))
    first, second = (spawn("run", DESK, f"Refund 1042, {HOME}").communicate()[0] for _ in range(2))
    assert "refunded $39.90" in first
    assert "already refunded" in second


def test_a_hasty_model_cannot_refund_unverified_or_somebody_elses_order():
    billing = [
        call("issue_refund", order_id="1042", amount=1),
        call("verify_identity", order_id="1042", email=HOME),
        call("issue_refund", order_id="1052", amount=1),
        call("issue_refund", order_id="1042", amount=-1),
        call("issue_refund", order_id="1042", amount=40),
        call("look_up_order", order_id="1042' OR '1'='1"),
        say("Sorry."),
    ]
    model = ScriptedModel({"intake": [transfer("billing")], "billing": billing})
    events = conversation("team", model=model)("Pay me").events
    statuses = [event.status for event in events if event.type == "tool_finished"]
    assert statuses == ["refused", "ok", "error", "error", "error", "error"]


def billing_does(*calls):
    return ScriptedModel({"billing": [*calls, say("Done.")]})


def results(turn):
    return [event.result for event in turn.events if event.type == "tool_finished"]


def test_a_verification_counts_only_in_its_conversation_even_without_the_teams_rule():
    shop = load_object(DESK, "Shop")()
    alone = {"team": load_object(DESK, "billing"), "rules": [], "deps_factory": lambda id: shop}
    verify = call("verify_identity", order_id="1042", email=HOME)
    refund = call("issue_refund", order_id="1042", amount=1)

    conversation("team", model=billing_does(verify, refund), **alone)("Pay me")
    other = conversation("team", model=billing_does(refund), **alone)("Pay me too")
    assert results(other) == ["Order 1042 is not a verified customer's."]
    assert shop.invoice("1042")["refunded"] == 1


@pytest.mark.parametrize(
    ("order", "result"),
    [("1044", '{"refunded":150.0}'), ("1051", "Order 1051 is not a verified customer's.")],
)
def test_a_restart_remembers_whose_orders_may_be_refunded(order, result, tmp_path):
    def start(model):
        """A runner that shares nothing with an earlier one but the file of conversations."""
        shop = load_object(DESK, "Shop")()
        runner = load_runner(DESK, db=str(tmp_path / "desk.db"))
        runner = runner.replace(team=load_object(DESK, "billing"), model=model)
        return partial(runner.run_sync, conversation="c", deps=shop)

    verify = call("verify_identity", order_id="1042", email=HOME)
    paused = start(billing_does(verify, call("issue_refund", order_id=order, amount=150)))("Pay me")
    approved = start(billing_does())(Approve(paused.approvals[0].id))
    assert (results(approved), approved.data.verified_emails) == ([result], {HOME})


def test_the_same_rules_play_members_as_tools_and_a_single_agent():
    intake, billing, delivery = (load_object(DESK, n) for n in ("intake", "billing", "delivery"))
    for team in (
        Supervisor(intake, [billing, delivery], mode="tool"),
        Agent("alone", tools=[*billing.tools, *delivery.tools]),
    ):
        send = conversation("team", team=team)
        assert "in transit" in send("Refund order 1042, and where is 1043?").reply
        assert refunds(send(HOME)) == [("1042", 39.9)]


def test_the_demo_shows_three_traces_and_says_that_it_uses_no_llm(tmp_path):
    ran = subprocess.run(
        [sys.executable, Path(DESK).with_name("demo.py")],
        stdin=subprocess.DEVNULL,
        capture_output=True,
        encoding="utf-8",
        env={"COLUMNS": "140", "PYTHONUTF8": "1"},
        cwd=tmp_path,
        check=True,
    )
    rows = [[cell.strip() for cell in line.split("│")[1:-1]] for line in ran.stdout.splitlines()]
    assert ["Router", "Supervisor", "Handoff"] in rows
    assert [
        "intake → billing → user",
        "intake → billing → intake → user",
        "intake → billing → user",
    ] in rows
    assert ["I have refunded $349.00 for order 1044."] * 3 in rows
    assert "rule-based" in ran.stderr
