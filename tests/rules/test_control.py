"""Rules on who gets control: a person's commands, and transfers into a fork."""

import pytest

from batonpass import Agent, CommandRefused, GiveBack, TakeOver, transfer
from batonpass.rules import Broken, Rule, never_transfer
from batonpass.testing import audit
from batonpass_patterns import Handoff, Parallel, Sequential, Supervisor
from tests.rules.shop import Chat

desk, vault, clerk = Agent("desk"), Agent("vault"), Agent("clerk")


def keep_out(name):
    def step(state, event):
        return Broken("Keep out") if event.target == name else state

    return Rule("keep_out", start=None, step=step, on="transferred")


def test_rule_can_refuse_a_give_back_and_nothing_is_stored():
    chat = Chat(Handoff(desk, [vault]), keep_out("vault"))
    chat.send(TakeOver("Sam"))
    before = chat.log()
    with pytest.raises(CommandRefused, match="Keep out"):
        chat.send(GiveBack(to="vault"))
    assert chat.log() == before
    assert chat.send(GiveBack(to="desk")).owner == "desk"


@pytest.mark.parametrize("step", [lambda state, event: Broken("No"), lambda state, event: 1 / 0])
def test_no_rule_can_refuse_a_take_over(step):
    chat = Chat(desk, Rule("nothing", start=None, step=step))
    chat.audited = False
    assert chat.send(TakeOver("Sam")).owner == "Sam"


@pytest.mark.parametrize(
    "fork",
    [
        Parallel([vault, clerk], name="both"),
        Parallel([Parallel([vault, Agent("guard")], name="inner"), clerk], name="both"),
        Parallel([Sequential([vault, Agent("guard")], name="inner"), clerk], name="both"),
    ],
)
@pytest.mark.parametrize(
    ("team", "replies"),
    [
        (lambda fork: Handoff(desk, [fork]), [transfer("both")]),
        (lambda fork: Supervisor(desk, [fork]), [transfer("both", "Go")]),
        (lambda fork: Sequential([desk, fork]), []),
    ],
)
def test_forbidden_transfer_cannot_pass_through_a_fork(fork, team, replies):
    rule = never_transfer("desk", "vault")
    script = {"vault": "Open.", "clerk": "Here.", "guard": "Here."}
    guarded, unguarded = Chat(team(fork), rule), Chat(team(fork))
    guarded.turn(*replies, **script)
    unguarded.turn(*replies, **script)
    asked = {request.agent for request in guarded.model.requests}
    assert ("vault" in asked, "clerk" in asked) == (False, True)
    assert [violation.event.target for violation in audit(unguarded.log(), rule)] == ["vault"]
