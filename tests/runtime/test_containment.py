"""User code that goes wrong, or reaches too far, must not change what a turn means."""

import asyncio
import copy
from typing import Annotated

import anyio
import pytest
from pydantic import BaseModel

import batonpass as bp
from batonpass import Agent, Hooks, ToolContext, call, say, transfer
from batonpass.stores.memory import _MemoryLease
from batonpass_patterns import Handoff, Parallel, Supervisor
from tests.support.play import OPERATOR, A, B, C, Play, recorder

Context = ToolContext[dict]


def optional(ctx: ToolContext[dict] | None = None):
    return ctx.deps


def annotated(ctx: Annotated[ToolContext, "note"]):
    return ctx.deps


def aliased(ctx: "Context"):
    return ctx.deps


def not_imported(ctx: "bp.ToolContext[Shop]") -> "Receipt":  # noqa: F821
    return ctx.deps


@pytest.mark.parametrize("function", [optional, annotated, aliased, not_imported])
def test_a_model_can_never_supply_the_context(function):
    name = function.__name__
    play = Play(
        Agent("a", tools=[function]), {"a": [call(name, ctx={"deps": "forged"}) + call(name), "ok"]}
    )
    play(deps="real")
    assert play.request("a").tools[0].parameters["properties"] == {}
    assert "ctx: Extra inputs" in play.results("a")[0] and play.results("a")[1] == "real"


def test_a_context_inside_an_argument_is_refused():
    class Order(BaseModel):
        ctx: ToolContext[dict]

    def place(order: Order): ...

    with pytest.raises(bp.TeamError, match="a parameter of its own"):
        bp.tool(place)


def test_an_observer_cannot_change_what_an_approved_call_runs_with():
    @bp.tool(approval=True)
    def pay(order: dict):
        return order

    play = Play(Agent("a", tools=[pay]), {"a": [call("pay", order={"cards": ["4111"]}), "ok"]})
    (approval,) = play().approvals
    shown = [approval, play.of("approval_requested")[0], play.of("model_replied")[0].calls[0]]
    for arguments in (holder.arguments for holder in shown):
        for change in (
            arguments.clear,
            arguments["order"].popitem,
            arguments["order"]["cards"].pop,
        ):
            with pytest.raises(TypeError, match="read-only"):
                change()
        copy.deepcopy(arguments)["order"]["cards"][0] = "****"
    with pytest.raises(TypeError, match="read-only"):
        play.request("a").tools[0].parameters["properties"]["x"] = {}
    play(bp.Approve(approval.id))
    assert play.results("a") == ['{"cards":["4111"]}']


async def awaits_a_cancelled_task(*_):
    task = asyncio.create_task(asyncio.sleep(9))
    task.cancel()
    await task


def test_a_cancellation_from_inside_a_tool_or_model_is_its_own_failure():
    async def broken():
        await awaits_a_cancelled_task()

    member = Agent("b", model=bp.FunctionModel(awaits_a_cancelled_task))
    team = Supervisor(Agent("a", tools=[broken, recorder()[0]]), [member])
    play = Play(team, {"a": [call("broken") + call("lookup") + transfer("b"), "ok"]})
    assert play().reply == "ok"
    assert play.results("a") == ["The tool failed.", "found", "Failed: no answer was given."]


@pytest.mark.parametrize("during", ["tool_finished", "replied"])
@pytest.mark.anyio
async def test_events_stored_as_a_cancel_lands_still_reach_the_stream_and_hooks(
    monkeypatch, during
):
    append, observed = _MemoryLease.append, []

    async def interrupted(self, events):
        await append(self, events)
        if any(event.type == during for event in events):
            await runner.cancel("c")
            await anyio.lowlevel.checkpoint()

    class Observer(Hooks):
        async def on_event(self, ctx, event):
            await anyio.lowlevel.checkpoint()
            observed.append(event)

    monkeypatch.setattr(_MemoryLease, "append", interrupted)
    runner = Play(
        Agent("a", tools=[recorder()[0]]), {"a": [call("lookup"), "ok"]}, hooks=[Observer()]
    ).runner
    async with runner.stream("hi", conversation="c") as stream:
        streamed = [event async for event in stream if event.type != "text_delta"]
    assert streamed == observed == await runner.events("c")
    assert streamed[-1].type == "turn_ended"


def test_a_guardrails_reply_never_becomes_the_summary():
    class OrdersOnly(Hooks):
        def before_model(self, ctx, request):
            return None if "order" in request.user_text else "Orders only."

    agent = Agent("a", context=bp.Summary(after=2, keep=0))
    play = Play(agent, {"a": ["one", "the summary"]}, hooks=[OrdersOnly()])
    assert [play(text).reply for text in ("order 1", "a poem")] == ["one", "Orders only."]
    assert [event.text for event in play.of("summarised")] == ["the summary"]


def test_a_withheld_result_takes_its_transfer_with_it():
    class Withhold(Hooks):
        def after_tool(self, ctx, tool, result):
            raise bp.Refuse("no")

    move, _ = recorder("move", transfer("operator"), transfers=["operator"])
    play = Play(
        Handoff(Agent("a", tools=[move]), [OPERATOR]),
        {"a": [call("move"), "ok"]},
        hooks=[Withhold()],
    )
    assert (play().trace, play.of("tool_finished")[0].status) == ("a → user", "error")


@pytest.mark.parametrize(
    "reply", [bp.Reply("x", usage={"input": 1}), bp.Reply("x", model=3), bp.Reply(None)]
)
def test_a_malformed_reply_fails_the_turn_cleanly(reply):
    assert Play(A, {"a": [reply]})().status == "failed"


@pytest.mark.parametrize(
    "options",
    [
        {"limits": {"model_calls": 3}},
        {"deps_factory": "shop"},
        {"deps_factory": lambda: 1},
        {"prices": {"m": 1}},
    ],
)
def test_a_wrong_runner_argument_is_named(options):
    with pytest.raises(bp.TeamError, match=next(iter(options))):
        Play(A, {}, **options)


def test_an_approval_function_must_name_the_tools_arguments():
    with pytest.raises(bp.TeamError, match="takes 'valeu', which is not one of its arguments"):
        recorder(approval=lambda valeu: True)


def test_a_gate_added_during_a_pause_holds_for_the_waiting_transfer():
    a = Agent("a", tools=[recorder(approval=True)[0]])
    play = Play(Handoff(a, [B]), {"a": [call("lookup") + transfer("b")]})
    id = play().approvals[0].id
    play.restart(team=Handoff(a, [bp.Member(B, approval=True)]))
    assert [approval.tool for approval in play(bp.Approve(id)).approvals] == ["transfer_to_agent"]


def test_a_tool_can_transfer_with_no_task_in_tool_mode():
    move, _ = recorder("move", transfer("b"), transfers=["b"])
    play = Play(
        Supervisor(Agent("a", tools=[move]), [B], mode="tool"),
        {"a": [call("move"), "ok"], "b": ["B"]},
    )
    assert (play().trace, play.seen("b")) == ("a → b → a → user", [("user", "hello")])


def test_a_paused_trace_claims_no_return():
    gated = Agent("b", tools=[recorder(approval=True)[0]])
    assert (
        Play(Parallel([gated, C], name="p"), {"b": [call("lookup")], "c": [say("C")]})().trace
        == "p → (b | c)"
    )


def test_a_tool_that_forgets_an_await_does_not_pass_for_a_success():
    async def look_up():
        raise bp.ToolError("No such patient.")

    async def verify():
        return look_up()

    play = Play(Agent("a", tools=[verify]), {"a": [call("verify"), "ok"]})
    play()
    assert (play.of("tool_finished")[0].ok, play.results("a")) == (False, ["No such patient."])


def test_an_action_takes_only_its_choices():
    team = Supervisor(A, [B], forward="choice")
    play = Play(team, {"a": [call("forward_answer", agent_name="z"), "ok"]})
    play()
    assert play.results("a") == ["Bad arguments for forward_answer: agent_name must be one of 'b'."]
