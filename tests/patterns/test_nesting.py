import pytest

from batonpass import Agent, Finding, call, transfer
from batonpass_patterns import Handoff, Loop, Parallel, Router, Sequential, Supervisor
from tests.support.play import A, B, C, D, Play


def test_three_levels_of_supervisors_unwind_in_order():
    team = Supervisor(A, [Supervisor(B, [Supervisor(C, [D])])])
    script = {
        "a": [transfer("b"), "A", "again"],
        "b": [transfer("c"), "B"],
        "c": [transfer("d"), "C"],
        "d": ["D"],
    }
    play = Play(team, script)
    assert play().trace == "a → b → c → d → c → b → a → user"
    assert play.seen("a") == [("user", "hello"), ("assistant", ""), ("tool", "B")]
    assert play().trace == "a → user"


def test_a_handoff_inside_a_supervisor_inherits_the_return_and_stops_being_sticky():
    script = {
        "a": [transfer("desk", "job"), "ok", transfer("desk"), "ok"],
        "b": [transfer("c"), "B"],
        "c": ["C"],
    }
    play = Play(Supervisor(A, [Handoff(B, [C], name="desk")]), script)
    first = play()
    assert (first.trace, first.owner, play.request("c").task) == (
        "a → b → c → a → user",
        "a",
        "job",
    )
    assert play().trace == "a → b → a → user"


def test_a_router_inside_a_supervisor_passes_on_its_task_and_its_return():
    script = {"a": [transfer("b", "job"), "ok"], "b": [transfer("c")], "c": ["C"]}
    play = Play(Supervisor(A, [Router(B, [C])]), script)
    assert (play().trace, play.results("a")) == ("a → b → c → a → user", ["C"])
    assert play.request("c").task == "job"


def test_an_inner_lead_has_the_outer_targets_and_its_members_do_not():
    script = {"a": [transfer("b"), "back"], "b": [transfer("c"), "B", transfer("a")], "c": ["C"]}
    play = Play(Handoff(A, [Supervisor(B, [C]), D]), script)
    assert play().owner == "b"
    assert (play.request("b").targets, play.request("c").targets) == (["c", "a", "d"], [])
    assert play().trace == "b → a → user"


def test_an_inner_router_is_sticky_as_a_whole():
    play = Play(
        Handoff(A, [Router(B, [C])]), {"a": [transfer("b")], "b": [transfer("c")], "c": ["C"]}
    )
    assert play().owner == "b"


def test_every_peer_of_an_inner_handoff_has_the_outer_targets():
    script = {"a": [transfer("b")], "b": [transfer("c"), "done"], "c": ["C"]}
    play = Play(Supervisor(Handoff(A, [B]), [C]), script)
    result = play()
    assert (result.trace, result.owner) == ("a → b → c → b → user", "b")


def test_where_names_clash_the_innermost_wins():
    script = {"a": [transfer("b")], "b": [transfer("c"), "done"], "c": ["C"]}
    play = Play(Handoff(A, [Supervisor(B, [C]), C]), script)
    assert play().trace == "a → b → c → b → user"


def test_a_workflow_as_a_tool_shares_one_context_that_holds_only_the_task():
    team = Supervisor(A, [Loop([B, C], max_rounds=2, name="edit"), D], mode="tool")
    script = {
        "a": [call("edit", task="write it"), call("d", task="next"), "done"],
        "b": ["draft 1", "draft 2"],
        "c": ["note 1", "note 2"],
        "d": ["D"],
    }
    play = Play(team, script)
    play("private")
    assert play.seen("b")[:2] == [("user", "write it"), ("assistant", "draft 1")]
    assert "> note 1" in play.text("b") and "private" not in play.text("b") + play.text("c")
    assert play.results("a") == ["note 2", "D"] and "draft" not in play.text("a")


def test_patterns_nest_inside_workflows():
    team = Sequential([Supervisor(A, [Parallel([B, C], name="panel")]), Router(D, [Agent("e")])])
    script = {
        "a": [transfer("panel", "job"), "A"],
        "b": ["B"],
        "c": ["C"],
        "d": [transfer("e")],
        "e": ["E"],
    }
    play = Play(team, script)
    result = play()
    assert result.trace == "a → panel → (b | c) → panel → a → d → e → user"
    assert (result.owner, play.to_user, play.request("c").task) == ("a", "E", "job")


def test_an_outer_loop_keeps_its_count_while_an_inner_one_restarts():
    team = Loop([Loop([A], max_rounds=2, name="inner"), Handoff(B, [C])], max_rounds=2)
    result = Play(team, {"a": ["x"] * 4, "b": [transfer("c")] * 2, "c": ["1", "2"]})()
    assert result.trace == "a → a → b → c → a → a → b → c → user"


@pytest.mark.parametrize(
    ("inner", "replies", "task"),
    [
        (Router(B, [C]), [transfer("c")], "job"),
        (Router(B, [C], fallback="c"), ["words", "words"], "job"),
        (Sequential([B, C]), ["B"], None),
        (Handoff(B, [C]), [transfer("c")], None),
    ],
)
def test_a_handoffs_task_is_passed_on_by_a_router_alone(inner, replies, task):
    play = Play(Handoff(A, [inner]), {"a": [transfer("b", "job")], "b": replies, "c": ["C"]})
    assert (play().reply, play.request("c").task) == ("C", task)


def test_an_outer_patterns_action_passes_over_the_inner_pattern():
    team = Loop([Sequential([A, B]), C], exit_by="a")
    result = Play(team, {"a": [call("exit_loop", answer="done")]})()
    assert (result.reply, result.trace) == ("done", "a → user")


def test_a_finished_patterns_state_does_not_reach_the_next_one():
    team = Sequential([Loop([A], max_rounds=2), Loop([B], max_rounds=2)])
    assert Play(team, {"a": ["x"] * 2, "b": ["y"] * 2})().trace == "a → a → b → b → user"


def test_an_inner_routers_member_has_no_outer_targets():
    script = {"a": [transfer("b")], "b": [transfer("c")], "c": ["C"]}
    play = Play(Handoff(A, [Router(B, [C])]), script)
    assert (play().reply, play.tools("c")) == ("C", [])


def test_a_serial_delegation_runs_alone_inside_a_parallel_branch_too():
    team = Parallel([Supervisor(Supervisor(A, [B]), [C], mode="tool"), D])
    script = {"a": [transfer("b") + call("c", task="x"), "A"], "b": ["B"], "c": ["C"], "d": ["D"]}
    assert "a → b → a → c → a" in Play(team, script)().trace


def test_a_kept_answer_is_still_typed_for_the_pattern_outside():
    inner = Loop([Agent("a", output=Finding), B], max_rounds=1, reply_from="a", name="inner")
    team = Loop([inner], until=lambda outcome: outcome.output.conclusion == "yes")
    result = Play(team, {"a": ['{"conclusion": "yes"}'], "b": ["B"]})()
    assert result.output == Finding(conclusion="yes")
