import json

import pytest

from batonpass import (
    Agent,
    Hooks,
    Limits,
    Member,
    Reply,
    ToolCall,
    ToolError,
    call,
    say,
    transfer,
)
from batonpass.core.log.records import Native
from batonpass.rules import only_after
from batonpass_patterns import Handoff, Router, Supervisor
from tests.support.play import OPERATOR, A, B, C, Play, recorder


def raw(name, arguments):
    return Reply(calls=(ToolCall(name, arguments),))


@pytest.mark.parametrize("reply", [call("lookup") + transfer("b"), transfer("b") + call("lookup")])
def test_a_tool_beside_a_transfer_runs_once_before_control_moves(reply):
    lookup, runs = recorder()
    play = Play(Handoff(Agent("a", tools=[lookup]), [B]), {"a": [reply], "b": ["ok"]})
    types = [event.type for event in play().events]
    assert types[3:7] == ["tool_started", "tool_finished", "transferred", "model_called"]
    assert runs == [0]


def test_a_wrong_target_lists_the_right_ones():
    team = Handoff(A, [Agent("billing")])
    play = Play(
        team, {"a": [transfer("biling"), transfer("a"), transfer("billing")], "billing": ["ok"]}
    )
    assert play().trace == "a → billing → user"
    assert play.results("a") == [
        f"Bad arguments for transfer_to_agent: agent_name must be one of 'billing', not {name!r}."
        for name in ("biling", "a")
    ]
    assert [event.status for event in play.of("tool_finished")] == ["refused"] * 2
    assert play.of("tool_started") == []


def test_a_transfer_tolerates_extra_keys_and_an_empty_task():
    reply = call("transfer_to_agent", agent_name="b", reason="because", task=" ")
    play = Play(Handoff(A, [B]), {"a": [reply], "b": ["ok"]})
    assert (play().replied_by, play.request("b").task) == ("b", None)


@pytest.mark.parametrize("name", ["transfer_to_agent", "lookup"])
@pytest.mark.parametrize(
    "arguments",
    [
        '{"agent_name": "b',
        "[]",
        "null",
        '{"value": NaN}',
        '{"value": 1e999}',
        '{"value": "\\ud800"}',
        '{"value": ' + "[" * 40 + "]" * 40 + "}",
        '{"agent_name": ["b"]}',
        '{"agent_name": "b", "task": 1}',
        '{"value": "' + "x" * 1_000_000 + '"}',
    ],
    ids=range(10),
)
def test_broken_arguments_are_a_correctable_result(name, arguments):
    lookup, runs = recorder()
    play = Play(Handoff(Agent("a", tools=[lookup]), [B]), {"a": [raw(name, arguments), "ok", "ok"]})
    assert (play().reply, runs) == ("ok", [])
    assert "arguments" in play.results("a")[0] and len(play.results("a")[0]) < 300
    play.restart()
    assert play().reply == "ok"


def test_broken_json_is_kept_in_the_log_and_replayed_as_an_empty_object():
    play = Play(A, {"a": [raw("no such tool!", "{oops"), "ok"]})
    play()
    assert play.of("model_replied")[0].calls[0].raw == "{oops"
    replayed = play.request("a").messages[1].calls[0]
    assert (replayed.name, replayed.arguments) == ("invalid_tool_name", "{}")


def test_empty_arguments_mean_none():
    lookup, runs = recorder()
    Play(Agent("a", tools=[lookup]), {"a": [raw("lookup", " "), "ok"]})()
    assert runs == [0]


def test_bad_arguments_are_named():
    play = Play(Agent("a", tools=[recorder()[0]]), {"a": [call("lookup", value="x", valu=1), "ok"]})
    play()
    assert "valu: Extra inputs" in play.results("a")[0]
    assert "value: Input should be a valid integer" in play.results("a")[0]


def test_events_show_a_number_as_the_tool_gets_it():
    play = Play(Agent("a", tools=[recorder()[0]]), {"a": [call("lookup", value="500"), "ok"]})
    play()
    assert play.of("tool_started")[0].arguments == {"value": 500}
    assert json.loads(play.request("a").messages[1].calls[0].arguments) == {"value": "500"}


def test_another_agents_tool_does_not_run_and_was_never_shown_as_a_call():
    lookup, runs = recorder()
    script = {"a": [transfer("b"), call("lookup"), "ok"], "b": [call("lookup"), transfer("a")]}
    play = Play(Handoff(A, [Agent("b", tools=[lookup])]), script)
    play()
    assert runs == [0]
    assert [c.name for m in play.request("a", 1).messages for c in m.calls] == ["transfer_to_agent"]
    assert (
        play.results("a")[-1] == "You have no tool named 'lookup'. Your tools: 'transfer_to_agent'."
    )


@pytest.mark.parametrize(
    ("outcome", "status", "told"),
    [
        (ToolError("No such order."), "error", "No such order."),
        (KeyError("password"), "error", "The tool failed."),
        (None, "ok", "Done."),
        ("", "ok", "(no output)"),
        ({"total": 3}, "ok", '{"total":3}'),
        (b"\xff", "ok", "b'\\xff'"),
        ("a\ud800\x00", "ok", "a?\x00"),
    ],
)
def test_what_a_model_is_told_of_a_tools_outcome(outcome, status, told, caplog):
    play = Play(Agent("a", tools=[recorder(result=outcome)[0]]), {"a": [call("lookup"), "ok"]})
    play()
    assert (play.of("tool_finished")[0].status, play.results("a")) == (status, [told])
    assert ("password" in caplog.text) == isinstance(outcome, KeyError)


def test_an_oversized_result_is_cut_with_a_note():
    play = Play(
        Agent("a", tools=[recorder(result="x" * 200_007)[0]]), {"a": [call("lookup"), "ok"]}
    )
    play()
    assert play.results("a") == ["x" * 200_000 + "\n[Cut here: 7 more characters are left out.]"]


@pytest.mark.parametrize("reply", [Reply(calls=(ToolCall("lookup"),) * 1001), say("x" * 1_000_001)])
def test_an_oversized_reply_fails_and_runs_nothing(reply):
    lookup, runs = recorder()
    result = Play(Agent("a", tools=[lookup]), {"a": [reply]}, limits=Limits(tool_calls=5000))()
    assert (result.status, runs) == ("failed", [])
    assert "over 1,000 calls or 1,000,000 characters" in result.reason


@pytest.mark.parametrize(
    "reply",
    [
        Reply(calls=(ToolCall("lookup", f'{{"value": {" " * 900_000}1}}'),) * 200),
        Reply(calls=(ToolCall("x" * 900_000),) * 12),
        call("lookup") + Reply(native=Native(origin="m", data=["x" * 10_000_000])),
    ],
    ids=["arguments", "names", "reasoning"],
)
def test_a_reply_that_is_too_large_in_all_fails_before_a_hook_or_the_log_gets_it(reply):
    lookup, runs = recorder()

    class Guard(Hooks):
        def after_model(self, ctx, reply):
            runs.append("hook")

    play = Play(Agent("a", tools=[lookup]), {"a": [reply, "ok"]}, hooks=[Guard()])
    assert "over 10,000,000 characters in all" in play().reason
    assert (runs, play.of("model_replied")) == ([], [])
    assert play().reply == "ok"


@pytest.mark.parametrize(
    ("replies", "status"), [(["", "ok"], "replied"), ([" ", "", "x"], "failed")]
)
def test_an_empty_reply_gets_one_more_try(replies, status):
    result = Play(A, {"a": replies})()
    assert (result.status, result.usage.model_calls) == (status, 2)


def test_work_between_two_empty_replies_earns_another_try():
    assert Play(A, {"a": ["", call("x"), "", "ok"]})().reply == "ok"


def test_a_tools_transfer_comes_before_the_models_and_costs_no_model_call():
    verify, _ = recorder("verify", transfer("c", "from code"), transfers=["c"])
    script = {"a": [transfer("b") + call("verify")], "c": [transfer("a")]}
    script["a"].append("ok")
    play = Play(Handoff(Agent("a", tools=[verify]), [B, C]), script)
    assert (play().trace, play.request("c").task) == ("a → c → a → user", "from code")
    assert play.results("a")[1] == "Transferred to c."


def test_a_members_tool_can_reach_a_person_which_unwinds_every_delegation():
    verify, _ = recorder("verify", transfer("operator"), transfers=["operator"])
    team = Supervisor(A, [Supervisor(B, [Agent("c", tools=[verify])]), OPERATOR])
    play = Play(team, {"a": [transfer("b")], "b": [transfer("c")], "c": [call("verify")]})
    result = play()
    assert (result.status, result.owner, result.trace) == (
        "with_human",
        "operator",
        "a → b → c → operator",
    )
    assert [(e.source, e.status) for e in play.of("returned")] == [
        ("c", "cancelled"),
        ("b", "cancelled"),
    ]


def test_a_tools_delegation_gives_the_answer_as_that_tools_result():
    ask, _ = recorder("ask", transfer("b"), transfers="b")
    play = Play(Supervisor(Agent("a", tools=[ask]), [B]), {"a": [call("ask"), "ok"], "b": ["B"]})
    assert (play().reply, play.results("a")) == ("ok", ["B"])


def test_a_tool_that_transferred_has_not_succeeded():
    verify, _ = recorder("verify", transfer("b"), transfers=["b"])
    refund, runs = recorder("refund")
    team = Handoff(Agent("a", tools=[verify]), [Agent("b", tools=[refund])])
    Play(
        team,
        {"a": [call("verify")], "b": [call("refund"), "no"]},
        rules=[only_after("refund", "verify")],
    )()
    assert runs == []


@pytest.mark.parametrize("returned", [transfer("b"), say("hi"), transfer("c") + transfer("c")])
def test_a_tool_that_returns_an_undeclared_transfer_has_failed(returned):
    verify, _ = recorder("verify", returned, transfers=["c"])
    play = Play(Handoff(Agent("a", tools=[verify]), [B, C]), {"a": [call("verify"), "ok"]})
    assert (play().trace, play.results("a")) == ("a → user", ["The tool failed."])


def test_the_enum_and_the_check_follow_a_targets_condition():
    verify, _ = recorder("verify", transfer("b"), transfers=["b"])
    team = Router(Agent("a", tools=[verify]), [Member(B, enabled=lambda ctx: ctx.deps), C])
    play = Play(
        team,
        {
            "a": [transfer("b"), call("verify"), transfer("c"), transfer("b")],
            "b": ["B"],
            "c": ["C"],
        },
    )
    assert (play(deps=False).reply, play.request("a").targets) == ("C", ["c"])
    assert "must be one of 'c'" in play.results("a")[0]
    assert play.results("a")[1] == "No transfer to b. b is not available here."
    assert (play(deps=True).reply, play.request("a").targets) == ("B", ["b", "c"])


def test_the_transfer_tool_describes_each_target():
    billing = Agent("billing", description="Refunds.")
    play = Play(Handoff(Supervisor(A, [billing]), [C]), {"a": ["hi"]})
    play()
    (spec,) = play.request("a").tools
    assert spec.description.splitlines()[1:] == [
        "- billing (answers you, and you go on): Refunds.",
        "- c (takes over from you)",
    ]
    assert (list(spec.parameters["properties"]), spec.parameters["required"]) == (
        ["agent_name", "task"],
        ["agent_name"],
    )
