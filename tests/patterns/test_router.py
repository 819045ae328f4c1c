import pytest

from batonpass import TeamError, say, transfer
from batonpass_patterns import Router
from tests.support.play import OPERATOR, A, B, C, D, Play


def test_the_member_replies_and_the_next_message_starts_at_the_lead():
    script = {"a": [transfer("b"), transfer("c")], "b": ["refunded"], "c": ["shipped"]}
    play = Play(Router(A, [B, C]), script)
    first = play("refund")
    assert (first.reply, first.replied_by, first.owner) == ("refunded", "b", "a")
    assert (first.trace, play.to_user) == ("a → b → user", "refunded")
    assert play("parcel").trace == "a → c → user"
    assert [event.kind for event in play.of("transferred")] == ["route", "route"]
    assert (play.request("a").targets, play.tools("b")) == (["b", "c"], [])
    assert play.of("tool_finished") == []


def test_a_promise_in_prose_is_asked_again_then_falls_back_and_never_reaches_the_user():
    script = {"a": ["I will transfer you", "Really, I will"], "c": ["how can I help?"]}
    play = Play(Router(A, [B, C], fallback="c"), script)
    assert play().reply == play.to_user == "how can I help?"
    assert "transfer_to_agent" in play.seen("a")[-1][1]
    assert [event.kind for event in play.of("transferred")] == ["fallback"]
    assert "will" not in play.text("c")


def test_the_second_try_may_route():
    play = Play(Router(A, [B], fallback=OPERATOR), {"a": ["hm", transfer("b")], "b": ["done"]})
    assert play().trace == "a → b → user"


def test_with_no_fallback_the_second_answer_is_the_reply():
    play = Play(Router(A, [B]), {"a": ["first", "second"]})
    result = play()
    assert (result.reply, result.replied_by, play.to_user) == ("second", "a", "second")


@pytest.mark.parametrize("replies", [["", ""], ["words", ""], ["", "words", "words"]])
def test_a_lead_that_gives_no_route_falls_back_to_a_person(replies):
    play = Play(Router(A, [B], fallback=OPERATOR), {"a": replies})
    result = play()
    assert (result.status, result.owner, result.reply) == ("with_human", "operator", None)
    play.model.assert_finished()


def test_a_fallback_that_is_no_member_is_not_offered_as_a_route():
    play = Play(Router(A, [B], fallback=D), {"a": ["x", "y"], "d": ["here"]})
    assert (play().replied_by, play.request("a").targets) == ("d", ["b"])


def test_a_member_can_be_named_as_the_fallback_by_its_agent():
    assert Router(A, [B, C], fallback=C).fallback == "c"


def test_a_failing_lead_fails_the_turn_and_does_not_fall_back():
    play = Play(
        Router(A, [B], fallback="b"), {"a": [RuntimeError("down"), transfer("b")], "b": ["ok"]}
    )
    assert play().status == "failed"
    assert play().reply == "ok"


def test_the_first_valid_route_wins():
    script = {"a": [say("routing") + transfer("z") + transfer("c") + transfer("b")], "c": ["ok"]}
    play = Play(Router(A, [B, C]), script)
    assert (play().trace, play.to_user) == ("a → c → user", "ok")


@pytest.mark.parametrize(
    ("fallback", "message"),
    [
        ("bb", "Router 'a': fallback names 'bb', which is not a member. Did you mean 'b'?"),
        ("a", "the lead cannot be its own fallback"),
        (type(B)("b"), "two members are named 'b'"),
    ],
)
def test_a_bad_fallback_is_refused(fallback, message):
    with pytest.raises(TeamError) as error:
        Router(A, [B], fallback=fallback)
    assert message in str(error.value)


def test_the_lead_is_not_among_its_own_routes():
    assert [route.member for route in Router(A, [B]).transfers("a")] == ["b"]
