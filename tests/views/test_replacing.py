"""`Send(replaces=)` takes back words, and never deeds."""

import pytest

import batonpass as bp
from batonpass import Agent, Send, call, say, transfer
from batonpass.rules import at_most
from batonpass_patterns import Handoff, Router, Sequential, Supervisor
from tests.support.play import OPERATOR, A, B, Play, recorder


@pytest.fixture(params=["in memory", "after a restart"])
def edit(request):
    def send(play, text, replaces):
        if request.param == "after a restart":
            play.restart()
        return play(Send(text, replaces=replaces))

    return send


def test_the_view_is_as_if_the_replaced_words_were_never_said(edit):
    play = Play(A, {"a": ["r1", "r2", "r3", "r4", "r5", "r6"]})
    play("one"), play("two"), play("three")
    assert edit(play, "deux", 2).events[0].replaces == 2
    assert [text for _, text in play.seen("a")] == ["one", "r1", "deux"]
    play("four")
    edit(play, "trois", 3)
    assert [text for _, text in play.seen("a")] == ["one", "r1", "trois"]


@pytest.mark.parametrize("turns", [(2, 2, 2), (3, 2, 4), (2, 4, 5), (3, 4, 1), (1, 3, 2)])
def test_edit_upon_edit_leaves_the_words_before_the_earliest_and_every_call(edit, turns):
    look, _ = recorder("look")
    play = Play(Agent("a", tools=[look]), {"a": [call("look"), "Done."] * 6})
    standing = []
    for number, replaces in enumerate((None, None, None, *turns), 1):
        edit(play, f"message {number}", replaces)
        standing = [n for n in standing if n < (replaces or number)] + [number]
        texts = [text for _, text in play.seen("a")]
        assert [t for t in texts if t.startswith("message")] == [f"message {n}" for n in standing]
        assert (texts.count("Done."), texts.count("found")) == (len(standing) - 1, number)


def test_calls_and_counts_stay_but_not_the_words_beside_them(edit):
    refund, runs = recorder("refund", "Refunded 40.")
    script = {"a": [say("One moment.") + call("refund"), "It is paid.", call("refund"), "No."]}
    play = Play(Agent("a", tools=[refund]), script, rules=[at_most(1, "refund")])
    play("Refund it")
    edit(play, "Pay me", 1)
    assert (runs, play.results("a")[0]) == ([0], "Refunded 40.")
    assert not any(words in play.text("a") for words in ("One moment", "is paid", "Refund it"))


def test_the_message_goes_to_the_owner_that_got_the_replaced_turn(edit):
    script = {"a": [transfer("b", "old task"), transfer("b")], "b": ["old answer", "new answer"]}
    play = Play(Handoff(A, [B]), script)
    play("old words")
    assert edit(play, "new words", 1).trace == "a → b → user"
    assert "old" not in repr([play.request("a").messages, play.request("b").messages])


def test_a_delegation_keeps_its_task_and_its_answer(edit):
    script = {"a": [transfer("b", "task"), "old reply", transfer("b"), "x"], "b": ["found", "y"]}
    play = Play(Supervisor(A, [B]), script)
    play("old words")
    edit(play, "new words", 1)
    assert play.results("a")[0] == "found" and "task" in play.text("b")
    assert "found" in play.text("b") and "old" not in play.text("a") + play.text("b")


def test_a_replaced_answer_to_a_question_goes_where_a_new_message_would_have(edit):
    team = Supervisor(A, [Agent("b", asks_user=True)])
    script = {"a": [transfer("b"), "x", "y"], "b": [call("ask_user", question="Which?"), "z"]}
    play = Play(team, script)
    play("Help"), play("old answer")
    assert edit(play, "new answer", 2).trace == "a → user"
    assert "Which?" in play.text("a") and "old answer" not in play.text("a")


def test_words_beside_a_delegation_stand_if_only_an_answer_within_it_is_replaced(edit):
    team = Supervisor(A, [Agent("b", asks_user=True)])
    script = {
        "a": [say("I will find out.") + transfer("b"), "old reply", "x", "y"],
        "b": [call("ask_user", question="Which?"), "found"],
    }
    play = Play(team, script)
    play("Help"), play("old answer")
    edit(play, "new answer", 2)
    assert "I will find out." in play.text("a") and "old" not in play.text("a")
    edit(play, "Help me", 1)
    assert "I will find out." not in play.text("a") and play.results("a") == ["found"]


def test_an_edit_of_what_a_person_got_does_not_give_the_conversation_to_an_asker(edit):
    team = Router(A, [Agent("b", asks_user=True)])
    script = {"a": [transfer("b"), transfer("b")], "b": [call("ask_user", question="Which?"), "z"]}
    play = Play(team, script)
    play(bp.TakeOver("operator")), play("old words"), play(bp.GiveBack()), play("Help")
    assert edit(play, "new words", 2).trace == "a → b → user"


def test_a_person_keeps_the_conversation_and_their_replies_stay(edit):
    play = Play(Handoff(A, [OPERATOR]), {"a": [transfer("operator"), "x", "y"]})
    play("old words"), play(bp.HumanReply("I checked."))
    assert edit(play, "new words", 1).owner == "operator"
    play(bp.GiveBack()), play("Thanks")
    assert "I checked." in play.text("a") and "old words" not in play.text("a")
    assert edit(play, "other words", 3).replied_by == "a"


def test_a_summary_that_covers_replaced_words_leaves_with_them(edit):
    def reply(request):
        return (
            " ".join(m.text for m in request.messages[1:])
            if request.messages[0].role == "system"
            else "ok"
        )

    seen = []
    model = bp.FunctionModel(lambda request: seen.append(request) or reply(request))
    play = Play(Agent("a", context=bp.Summary(after=3, keep=1), model=model), {})
    for text in ("one", "secret", "three", "four"):
        play(text)
    assert any("secret" in event.text for event in play.of("summarised"))
    seen.clear()
    edit(play, "two", 2)
    assert "one" in repr(seen[-1].messages) and "secret" not in repr(seen)


def test_requests_are_void_and_a_workflow_runs_again(edit):
    ran = []
    review = bp.step(name="review", approval=True)(lambda: "Fine.")
    play = Play(Sequential([bp.step(name="load")(lambda: ran.append(1)), review]), {})
    (request,) = play("Go").approvals
    assert edit(play, "Go again", 1).status == "paused" and ran == [1, 1]
    with pytest.raises(bp.CommandRefused) as refusal:
        play(bp.Approve(request.id))
    assert refusal.value.code == "not_pending"


def test_the_receivers_own_hook_screens_an_edit_and_a_blocked_one_takes_nothing_back(edit):
    class Screen(bp.Hooks):
        def before_turn(self, ctx, text):
            return say("No.") if text == "poem" else None

    play = Play(Handoff(Agent("a", hooks=[Screen()]), [B]), {"a": [transfer("b")], "b": ["x", "y"]})
    play("first")
    assert (edit(play, "poem", 1).reply, play("next").replied_by) == ("No.", "b")
    assert "first" in play.text("b")


@pytest.mark.parametrize("number", [0, -1, 2, 3, True, "1", 1.0])
def test_only_a_turn_that_began_with_a_message_can_be_replaced(number):
    play = Play(A, {"a": ["x"]})
    play("one"), play(bp.TakeOver("a person"))
    with pytest.raises(bp.CommandRefused) as refusal:
        play(Send("two", replaces=number))
    assert (refusal.value.code, play.state.turns) == ("cannot_replace", 2)
