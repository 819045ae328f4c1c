import pytest

from batonpass import Agent, TeamError, transfer
from batonpass_patterns import Handoff
from tests.support.play import OPERATOR, A, B, C, Play


def test_the_receiver_keeps_the_conversation_also_after_a_restart():
    play = Play(Handoff(A, [B, C]), {"a": [transfer("b")], "b": ["Which city?", "Sunny."]})
    first = play("weather?")
    assert (first.trace, first.owner, play.to_user) == ("a → b → user", "b", "Which city?")
    play.restart()
    assert play.state.owner == "b"
    assert play("Lyon").trace == "b → user"
    assert (play.request("b").user_text, play.request("b").targets) == ("Lyon", ["a", "c"])


def test_edges_narrow_the_enum_and_the_check_alike():
    team = Handoff(A, [B, C], edges={"a": ["b"], "c": "a"})
    play = Play(team, {"a": [transfer("c"), transfer("b")], "b": [transfer("a"), "mine"]})
    assert play().trace == "a → b → user"
    assert play.request("a").tools[0].parameters["properties"]["agent_name"]["enum"] == ["b"]
    assert play.tools("b") == []
    assert team.edges["c"] == ["a"]


def test_of_two_transfers_the_first_wins_and_the_other_stays_reachable():
    script = {
        "a": [transfer("b") + transfer("c"), transfer("c")],
        "b": [transfer("a")],
        "c": ["ok"],
    }
    play = Play(Handoff(A, [B, C]), script)
    assert play().trace == "a → b → a → c → user"
    assert play.results("a") == [
        "Transferred to b.",
        "Not made: another call in the same reply moved control first. It remains an option.",
    ]
    assert [event.status for event in play.of("tool_finished")] == ["skipped"]


def test_the_owner_stays_the_owner_after_a_failed_turn():
    play = Play(Handoff(A, [B]), {"a": [transfer("b")], "b": [RuntimeError("down"), "back"]})
    result = play()
    assert (result.status, result.owner, result.reason) == ("failed", "b", "b: RuntimeError: down")
    assert play().trace == "b → user"


def test_a_task_goes_to_its_receiver_alone():
    script = {"a": [transfer("b", "check 1042")], "b": [transfer("c")], "c": ["ok"]}
    play = Play(Handoff(A, [B, C]), script)
    play()
    assert (play.request("b").task, play.request("c").task) == ("check 1042", None)
    assert "check 1042" in play.text("b")
    assert "check 1042" not in play.text("c")


def test_a_person_can_be_a_target():
    play = Play(Handoff(A, [OPERATOR]), {"a": [transfer("operator")]})
    result = play()
    assert (result.status, result.owner, result.trace) == ("with_human", "operator", "a → operator")


@pytest.mark.parametrize("name", ["Tax Desk", "tax-desk", "退款专家", 'say "hi" {x}'])
def test_any_printable_name_is_reachable(name):
    members = [Agent(n) for n in ("Tax Desk", "tax-desk", "退款专家", 'say "hi" {x}')]
    assert Play(Handoff(A, members), {"a": [transfer(name)], name: ["hi"]})().replied_by == name


@pytest.mark.parametrize(
    ("edges", "message"),
    [
        ({"a": ["biling"]}, "edges names 'biling', which is not a member. Did you mean 'billing'?"),
        (
            {"zzz": ["a"]},
            "edges names 'zzz', which is not a member. The choices are: 'a', 'billing'.",
        ),
        ({"a": ["a"]}, "edges lets 'a' transfer to itself. Remove that edge."),
    ],
)
def test_bad_edges_are_refused(edges, message):
    with pytest.raises(TeamError) as error:
        Handoff(A, [Agent("billing")], edges=edges, name="desk")
    assert str(error.value) == f"Handoff 'desk': {message}"


def test_one_target_needs_no_list():
    assert Handoff(A, [Agent("billing")], edges={"a": "billing"}).edges == {"a": ["billing"]}


def test_a_handoff_that_lists_no_edges_still_has_them():
    team = Handoff(Agent("a"), [Agent("b"), Agent("c")])
    assert [move.member for move in team.transfers("b")] == ["a", "c"]
    assert team.edges == {"a": ["b", "c"], "b": ["a", "c"], "c": ["a", "b"]}
    team.edges["a"].append("nobody")
    with pytest.raises(TeamError, match="'nobody', which is not a member"):
        Play(team, {})
