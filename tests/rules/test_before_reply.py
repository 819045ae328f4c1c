"""`before_reply`: a debt that holds up every reply until it is paid."""

import anyio
import pytest

from batonpass import Agent, GiveBack, HumanReply, TakeOver, call, transfer
from batonpass.rules import before_reply
from batonpass.testing import ScriptedModel, audit
from batonpass_patterns import Handoff, Supervisor
from tests.rules.shop import Chat, refund

LOGGED = before_reply("log_case", after="refund")
LOG = call("log_case")


def test_reply_waits_for_the_owed_tool_and_the_model_is_told(shop):
    chat = Chat(shop.agent(), LOGGED)
    assert chat.turn(refund(), "Too soon.", LOG).reply == "Done."
    assert "log_case" in chat.model.requests[2].messages[-1].text


@pytest.mark.parametrize(
    ("replies", "status"),
    [
        ([], "replied"),
        ([refund(end="error")], "replied"),
        ([refund(), refund(), LOG], "replied"),
        ([LOG, refund()], "stopped"),
        ([refund(), LOG, refund()], "stopped"),
        ([refund(), call("log_case", end="error")], "stopped"),
        ([refund(), call("log_case", end="unknown")], "stopped"),
    ],
)
def test_each_success_makes_a_debt_that_only_a_later_success_pays(shop, replies, status):
    assert Chat(shop.agent(), LOGGED).turn(*replies, "Done.").status == status


def test_debt_outlives_the_turn_and_a_restart(shop, sqlite):
    chat = Chat(shop.agent(), LOGGED, store=sqlite())
    chat.turn(refund(), "Too soon.")
    chat.restart(store=sqlite())
    assert chat.turn("Still too soon.").reply is None
    assert chat.turn(LOG).reply == "Done."


def test_debt_binds_the_next_agent(shop):
    chat = Chat(Handoff(shop.agent(), [Agent("other")]), LOGGED)
    assert chat.turn(refund(), transfer("other"), other=["One.", "Two."]).status == "stopped"


def test_member_may_return_and_leave_the_debt_to_its_lead(shop):
    chat = Chat(Supervisor(shop.agent(), [shop.agent("clerk")]), LOGGED)
    assert chat.turn(transfer("clerk", "Pay"), LOG, clerk=[refund(), "Paid."]).reply == "Done."


def test_final_tool_cannot_reply_in_debt(shop):
    chat = Chat(shop.agent(refund={"final": True}), LOGGED)
    assert chat.turn(refund(), LOG).reply == "Done."


def test_question_is_exempt(shop):
    chat = Chat(Agent("desk", tools=[shop.refund, shop.log_case], asks_user=True), LOGGED)
    assert chat.turn(refund(), call("ask_user", question="Why?")).reply == "Why?"
    assert chat.turn("Too soon.").status == "stopped"


def test_persons_reply_is_exempt_and_pays_nothing(shop):
    chat = Chat(shop.agent(), LOGGED)
    chat.turn(refund(), "Too soon.")
    chat.send(TakeOver("Sam"))
    assert chat.send(HumanReply("It is on its way.")).reply == "It is on its way."
    chat.send(GiveBack())
    assert chat.turn("Too soon.").status == "stopped"


def test_reply_in_debt_is_not_streamed_to_the_user(shop):
    class Streaming(ScriptedModel):
        async def respond(self, request, on_text):
            reply = await super().respond(request, on_text)
            if on_text and reply.text:
                on_text(reply.text)
            return reply

    model = Streaming({"desk": [refund(), "Too soon.", LOG, "Done."]})
    runner = Chat(shop.agent(), LOGGED).runner.replace(model=model)

    async def streamed():
        async with runner.stream("Hello.") as events:
            return [e.text async for e in events if e.type == "text_delta" and e.to_user]

    assert anyio.run(streamed) == ["Done."]


def test_audit_flags_each_reply_in_debt(shop):
    chat = Chat(shop.agent())
    chat.turn(refund(), "One.")
    chat.turn("Two.")
    chat.turn(LOG, "Three.")
    assert [violation.event.text for violation in audit(chat.log(), LOGGED)] == ["One.", "Two."]
