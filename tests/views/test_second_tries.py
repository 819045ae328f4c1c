"""An agent that goes over old ground must know what was done there, and no more."""

import pytest

from batonpass import (
    Agent,
    GiveBack,
    HumanReply,
    Isolated,
    Packet,
    Resume,
    TakeOver,
    Window,
    call,
    transfer,
)
from batonpass_patterns import Handoff, Loop, Parallel, Router, Supervisor
from tests.support.play import A, B, C, Play, recorder

REFUND, LOOKUP = recorder("refund", "refunded")[0], recorder()[0]
NARROW = transfer("b", "the goal", allowed_actions=["lookup"])
CLERK = Agent("b", context=Packet(), tools=[LOOKUP, REFUND])


def test_a_lead_is_warned_when_a_failed_member_had_started_a_tool():
    team = Supervisor(A, [Supervisor(B, [Agent("c", tools=[REFUND])])], mode="tool")
    script = {
        "a": [call("b", task="x"), "ok"],
        "b": [transfer("c"), OSError()],
        "c": [call("refund"), "C"],
    }
    play = Play(team, script)
    play()
    assert play.results("b") == ["C"]
    assert "Outcome unknown: it had started tool calls" in play.results("a")[0]
    assert "refund" not in play.text("a")


@pytest.mark.parametrize(
    "build",
    [
        lambda b: b(Isolated()),
        lambda b: b(Window(1)),
        lambda b: Router(A, [b(Isolated())]),
        lambda b: Handoff(A, [b(Packet())]),
    ],
)
def test_after_resume_an_agent_sees_the_calls_it_already_made(build):
    team = build(lambda context: Agent("b", context=context, tools=[REFUND]))
    play = Play(team, {"a": [transfer("b", "job")] * 2, "b": [call("refund"), OSError(), "done"]})
    assert play().status == "failed"
    assert (play(Resume()).reply, play.results("b")) == ("done", ["refunded"])


def test_a_parallel_member_remembers_its_earlier_round_but_not_its_siblings_work():
    team = Loop([Parallel([Agent("a", tools=[REFUND]), B]), C], max_rounds=2)
    play = Play(team, {"a": [call("refund"), "A1", "A2"], "b": ["B1", "B2"], "c": ["C1", "C2"]})
    play()
    assert play.results("a") == ["refunded"] and "A2" not in play.text("b")


def test_a_packet_agent_that_is_given_the_conversation_sees_only_what_passed_with_the_person():
    play = Play(Handoff(A, [CLERK]), {"a": ["A"], "b": ["B"]})
    for input in (
        "card 4111",
        TakeOver("staff"),
        "still there?",
        HumanReply("Done by hand."),
        GiveBack("b"),
        "ok",
    ):
        play(input)
    assert "4111" not in play.text("b")
    assert all(text in play.text("b") for text in ("still there?", "Done by hand.", "ok"))


def test_a_packets_narrowing_outlasts_a_takeover():
    play = Play(Handoff(A, [CLERK]), {"a": [NARROW], "b": ["B", "B"]})
    for input in ("hi", TakeOver("staff"), GiveBack("b"), "ok"):
        play(input)
    assert "refund" not in play.tools("b")


def test_a_packets_narrowing_outlasts_a_route():
    play = Play(
        Handoff(A, [Router(CLERK, [C])]), {"a": [NARROW], "b": [transfer("c")] * 2, "c": ["C", "C"]}
    )
    play(), play()
    assert "refund" not in play.tools("b")
