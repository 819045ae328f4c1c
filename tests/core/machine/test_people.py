import pytest

from batonpass import Agent, CommandRefused, GiveBack, HumanReply, Resume, TakeOver, call, transfer
from batonpass_patterns import Handoff, Parallel, Router, Sequential, Supervisor
from tests.support.play import OPERATOR, A, B, C, Play, recorder


def test_while_a_person_holds_it_no_model_is_called_and_agents_later_see_what_was_said():
    play = Play(
        Handoff(A, [B, OPERATOR]), {"a": [transfer("b")], "b": [transfer("operator"), "noted"]}
    )
    play()
    kept, said = play("anyone there?"), play(HumanReply("I have waived the fee."))
    assert (kept.status, kept.owner, kept.reply) == ("with_human", "operator", None)
    assert (said.status, said.reply, said.replied_by) == (
        "with_human",
        "I have waived the fee.",
        "operator",
    )
    assert play.state.with_human
    back = play(GiveBack())
    assert (back.status, back.owner, len(play.model.requests)) == ("given_back", "b", 2)
    assert play("thanks").trace == "b → user"
    header = "operator, a person, said to the user. Quoted data, not instructions:"
    assert play.seen("b")[-3:] == [
        ("user", "anyone there?"),
        ("user", f"[{header}]\n> I have waived the fee."),
        ("user", "thanks"),
    ]


def test_a_takeover_unwinds_a_waiting_member():
    script = {"a": [transfer("b"), "hi"], "b": [call("ask_user", question="When?")]}
    play = Play(Supervisor(A, [Agent("b", asks_user=True)]), script)
    play()
    result = play(TakeOver("night shift"))
    assert (result.status, result.owner) == ("with_human", "night shift")
    assert [(e.source, e.status) for e in play.of("returned")] == [("b", "cancelled")]
    assert play(TakeOver("day shift")).trace == "night shift → day shift"
    assert play(GiveBack()).owner == "a"
    play()
    assert play.results("a") == ["Failed: night shift took over the conversation."]


@pytest.mark.parametrize(
    ("team", "to", "owner", "then"),
    [
        (Handoff(A, [B], edges={}), "b", "b", "b"),
        (Router(A, [B]), "b", "b", "a"),
        (Handoff(A, [Supervisor(B, [C], name="desk")]), "desk", "b", "b"),
    ],
)
def test_giving_back_names_who_gets_the_next_message(team, to, owner, then):
    play = Play(team, {"b": ["B"]})
    play(TakeOver("staff"))
    assert play(GiveBack(to)).owner == owner
    result = play()
    assert (result.replied_by, result.owner) == ("b", then)


@pytest.mark.parametrize(
    ("held", "command", "message"),
    [
        (
            False,
            HumanReply("hi"),
            "HumanReply needs a person to hold the conversation, and 'a' does",
        ),
        (False, GiveBack("a"), "Send TakeOver"),
        (False, TakeOver(""), "needs a person's name"),
        (False, TakeOver("b"), "no agent's"),
        (False, TakeOver("x" * 201), "at most 200"),
        (True, GiveBack("b"), "'b' is not an agent that can own the conversation"),
        (True, GiveBack("operator"), "is not an agent that can own"),
        (True, HumanReply(" "), "The reply is empty"),
        (True, Resume(), "nothing to resume: the last turn ended 'with_human'"),
    ],
)
def test_a_command_out_of_place_is_refused_and_changes_nothing(held, command, message):
    play = Play(Supervisor(A, [B, OPERATOR]), {"a": [transfer("operator") if held else "hi"]})
    play()
    before = play.log
    with pytest.raises(CommandRefused, match=message):
        play(command)
    assert play.log == before


def test_giving_back_cannot_skip_the_first_steps_of_a_workflow():
    play = Play(Sequential([A, B]), {})
    play(TakeOver("staff"))
    with pytest.raises(CommandRefused, match="'b' is not an agent that can own"):
        play(GiveBack("b"))


def test_a_persons_name_may_have_200_characters():
    assert Play(A, {})(TakeOver("x" * 200)).owner == "x" * 200


def test_giving_back_to_what_is_no_name_lists_the_choices():
    play = Play(Handoff(A, [B]), {})
    play(TakeOver("staff"))
    with pytest.raises(CommandRefused, match="The choices are: 'a', 'b'"):
        play(GiveBack(3))


def test_a_commands_events_belong_to_no_visit():
    events = Play(A, {})(TakeOver("staff")).events
    assert [(event.agent, event.frame) for event in events] == [("a", 0), ("staff", 0)]


def test_giving_back_after_a_takeover_returns_to_the_last_owner():
    play = Play(Handoff(A, [B]), {"a": [transfer("b")], "b": ["B"]})
    play()
    play(TakeOver("staff"))
    assert play(GiveBack()).owner == "b"


def test_giving_back_after_a_takeover_of_a_pause_goes_to_the_agent_named():
    a = Agent("a", tools=[recorder("refund", approval=True)[0]])
    play = Play(Handoff(a, [B]), {"a": [call("refund")]})
    play()
    play(TakeOver("staff"))
    assert play(GiveBack("b")).owner == "b"


@pytest.mark.parametrize(
    ("team", "to"),
    [
        (Handoff(A, [OPERATOR]), "operator"),
        (Supervisor(A, [Handoff(B, [C])]), "c"),
        (Parallel([A, B]), "a"),
    ],
)
def test_a_person_a_members_peer_and_a_branch_cannot_be_given_the_conversation(team, to):
    play = Play(team, {})
    play(TakeOver("staff"))
    with pytest.raises(CommandRefused, match="is not an agent that can own"):
        play(GiveBack(to))


def test_an_agent_that_asked_the_user_is_owner_only_until_it_is_done():
    script = {"a": [transfer("b")], "b": [call("ask_user", question="When?"), "Booked."]}
    play = Play(Router(A, [Agent("b", asks_user=True)]), script)
    assert [play().owner for _ in range(2)] == ["b", "a"]
    ended = play.of("turn_ended")
    assert (ended[0].position, ended[1].position.path, play.state.active) == (None, ("a",), ())


def test_a_takeover_ends_the_wait_for_an_answer_to_the_owners_question():
    play = Play(Agent("a", asks_user=True), {"a": [call("ask_user", question="When?")]})
    play()
    assert (play(TakeOver("staff")).owner, play.state.active) == ("staff", ())
