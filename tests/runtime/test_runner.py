import asyncio
import pickle
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict

import anyio
import pytest
from pydantic import BaseModel

import batonpass as bp
from batonpass import (
    Agent,
    FunctionModel,
    Limits,
    MemoryStore,
    Runner,
    TeamError,
    call,
    say,
    transfer,
)
from batonpass.testing import ScriptedModel
from batonpass.testing.invariants import violations
from batonpass_patterns import Handoff, Supervisor
from tests.support.play import A, B, recorder

pytestmark = pytest.mark.anyio


async def echo(request):
    await anyio.lowlevel.checkpoint()
    return request.user_text


def stuck_runner(sync=False):
    """A runner whose member's tool waits for `release`."""
    started, release = threading.Event(), threading.Event()

    def blocking():
        started.set()
        release.wait(20)

    async def waiting():
        started.set()
        await anyio.sleep_forever()

    team = Supervisor(A, [Agent("b", tools=[bp.tool(name="slow")(blocking if sync else waiting)])])
    model = ScriptedModel({"a": [transfer("b"), "again"], "b": [call("slow")]})
    return Runner(team, model=model), started, release


async def assert_closed_and_usable(runner):
    events = await runner.events("c")
    assert [(e.type, e.status) for e in events[-3:]] == [
        ("tool_finished", "unknown"),
        ("returned", "cancelled"),
        ("turn_ended", "cancelled"),
    ]
    assert len(runner.model.requests) == 2
    assert (await runner.run("hello?", conversation="c")).reply == "again"
    assert violations(await runner.events("c"), runner.model.requests, runner.limits) == []


async def test_run_raises_on_failure_with_the_result_and_the_cause():
    cause = OSError("down")
    runner = Runner(A, model=ScriptedModel({"a": [cause, "back"]}))
    with pytest.raises(bp.RunFailed, match="a: OSError: down") as error:
        await runner.run("hi")
    assert (error.value.__cause__, error.value.result.status) == (cause, "failed")
    assert (await runner.run("hi", conversation=error.value.result.conversation)).reply == "back"


async def test_each_run_with_no_conversation_starts_one_and_an_agent_may_have_its_own_model():
    team = Handoff(A, [Agent("b", model=FunctionModel(echo, "small"))])
    runner = Runner(team, model=FunctionModel(lambda request: transfer("b")))
    first, second = await runner.run("one"), await runner.run("two")
    assert (first.reply, second.trace) == ("one", "a → b → user")
    assert [e.model for e in first.events if e.type == "model_replied"] == ["function", "small"]
    assert await runner.events(first.conversation) == first.events
    assert (await runner.state("unknown")).owner == "a"


async def test_a_members_chunks_and_calls_arrive_live_and_not_for_the_user():
    seen_chunk = anyio.Event()

    class Chunks:
        name = "chunks"

        async def respond(self, request, on_text):
            if request.messages[-1].role == "tool":
                on_text("do"), on_text("ne")
                return say("done")
            if request.agent == "a":
                return transfer("b")
            on_text("thinking")
            await seen_chunk.wait()
            return say("thinking") + call("lookup")

    runner, events = Runner(Supervisor(A, [Agent("b", tools=[recorder()[0]])]), model=Chunks()), []
    async with runner.stream("hi") as stream:
        async for event in stream:
            events.append(event)
            if event.type == "text_delta":
                seen_chunk.set()
    deltas = [(e.agent, e.frame, e.text, e.to_user) for e in events if e.type == "text_delta"]
    member = [("b", 4, text, False) for text in ("thinking", "do", "ne")]
    assert deltas == [*member, ("a", 1, "do", True), ("a", 1, "ne", True)]
    assert [e for e in events if e.type != "text_delta"] == await runner.events(stream.conversation)


async def test_a_bare_async_for_shows_the_right_form():
    with pytest.raises(bp.BatonpassError, match=r"async with runner.stream\(...\) as events"):
        async for _ in Runner(A, model=FunctionModel(echo)).stream("hi"):
            pass


@pytest.mark.parametrize("sync", [False, True])
@pytest.mark.parametrize("how", ["runner", "thread", "scope"])
async def test_cancelling_a_slow_tool_calls_no_more_models_and_claims_nothing(sync, how):
    runner, started, release = stuck_runner(sync)
    results = []

    async def turn():
        results.append(await runner.run("hi", conversation="c"))

    async with anyio.create_task_group() as tasks:
        tasks.start_soon(turn)
        await anyio.to_thread.run_sync(started.wait)
        assert (await runner.state("c")).active == ("b",)
        if how == "runner":
            assert await runner.cancel("c")
        elif how == "thread":
            assert await anyio.to_thread.run_sync(anyio.run, runner.cancel, "c")
        else:
            tasks.cancel_scope.cancel()
    release.set()
    assert [result.status for result in results] == ["cancelled"] * (how != "scope")
    assert not await runner.cancel("c")
    await assert_closed_and_usable(runner)


def test_asyncios_own_cancellation_closes_the_turn():
    async def main():
        runner, started, _ = stuck_runner()
        task = asyncio.create_task(runner.run("hi", conversation="c"))
        await asyncio.to_thread(started.wait)
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task
        await assert_closed_and_usable(runner)

    asyncio.run(main())


async def test_tools_of_one_reply_run_together_and_results_keep_call_order():
    second_ran = anyio.Event()

    async def first():
        await second_ran.wait()
        return "first"

    async def second():
        second_ran.set()
        return "second"

    model = ScriptedModel({"a": [call("first") + call("second"), "ok"]})
    await Runner(Agent("a", tools=[first, second]), model=model).run("hi")
    assert [message.text for message in model.requests[1].messages[-2:]] == ["first", "second"]


async def test_concurrent_turns_queue_across_runners_and_none_is_lost():
    first = Runner(A, model=FunctionModel(echo))
    runners = [first, first.replace()]

    async def send(n):
        assert (await runners[n % 2].run(str(n), conversation="c")).reply == str(n)

    async with anyio.create_task_group() as tasks:
        for n in range(20):
            tasks.start_soon(send, n)
    events = await first.events("c")
    assert (events[-1].turn, violations(events, [], first.limits)) == (20, [])


def test_run_sync_from_many_threads_keeps_turns_whole():
    runner = Runner(A, model=FunctionModel(echo))
    with ThreadPoolExecutor(4) as pool:
        replies = list(
            pool.map(lambda n: runner.run_sync(str(n), conversation="c").reply, range(12))
        )
    assert replies == [str(n) for n in range(12)]
    assert violations(anyio.run(runner.events, "c"), [], runner.limits) == []


async def test_run_sync_inside_an_event_loop_says_what_to_do():
    with pytest.raises(bp.BatonpassError, match=r"await runner\.run"):
        Runner(A, model=FunctionModel(echo)).run_sync("hi")


async def test_a_wait_that_is_too_long_is_busy(monkeypatch):
    monkeypatch.setattr("batonpass.runtime.conversations.conversations.WAIT_SECONDS", 0.01)
    runner, _, _ = stuck_runner()
    async with runner.stream("hi", conversation="c") as stream:
        await anext(stream)
        with pytest.raises(bp.ConversationBusy, match="still busy"):
            await runner.run("me too", conversation="c")


async def test_idle_conversations_are_bounded_and_an_evicted_one_is_read_again():
    reads = []

    class Watched(MemoryStore):
        async def read(self, conversation, after=0):
            reads.append((conversation, after))
            return await super().read(conversation, after)

    runner = Runner(
        Handoff(A, [B]),
        model=FunctionModel(lambda r: transfer("b") if r.agent == "a" else "B"),
        store=Watched(),
        cache_size=2,
    )
    for n in range(5):
        await runner.run("hi", conversation=str(n))
    for n in range(5):
        await runner.state(str(n))
    assert [id for id, after in reads if after] == ["3", "4"]
    assert (await runner.run("hi", conversation="0")).trace == "b → user"


async def test_a_deleted_conversation_leaves_nothing_in_a_runners_memory():
    first = Runner(A, model=FunctionModel(lambda request: request.messages[0].text))
    await first.run("old", conversation="c")
    await first.store.delete("c")
    assert (await first.state("c")).turns == 0
    await first.replace().run("new", conversation="c")
    assert (await first.run("next", conversation="c")).reply == "new"


@pytest.mark.parametrize("calls", [call("lookup"), call("lookup") + call("lookup")])
@pytest.mark.parametrize(("fails_on", "ran"), [("tool_started", False), ("tool_finished", True)])
async def test_a_failing_store_raises_and_no_tool_runs_before_its_start_is_stored(
    monkeypatch, calls, fails_on, ran
):
    from batonpass.stores.memory import _MemoryLease

    append = _MemoryLease.append

    async def failing(self, events):
        if any(event.type == fails_on for event in events):
            raise bp.StoreError("The disk is full.")
        await append(self, events)

    lookup, runs = recorder()
    runner = Runner(Agent("a", tools=[lookup]), model=ScriptedModel({"a": [calls, "ok"]}))
    with monkeypatch.context() as patch, pytest.raises(bp.StoreError, match="disk is full"):
        patch.setattr(_MemoryLease, "append", failing)
        await runner.run("hi", conversation="c")
    before = list(runs)
    assert (await runner.run(bp.Resume(), conversation="c")).reply == "ok"
    assert (bool(before), runs) == (ran, before)


@pytest.mark.parametrize("id", ["", "a\x00b", "x" * 257, 7])
async def test_a_bad_id_is_refused(id):
    runner = Runner(A, model=FunctionModel(echo))
    for argument in ("conversation", "message_id"):
        with pytest.raises(bp.CommandRefused, match="printable text of 1 to 256"):
            await runner.run("hi", **{argument: id})


async def test_a_function_that_returns_no_reply_is_a_clear_failure():
    with pytest.raises(bp.RunFailed, match=r"returned NoneType\. Return say"):
        await Runner(A, model=FunctionModel(lambda request: None)).run("hi")


@pytest.mark.parametrize(
    ("script", "message"),
    [
        ({"a": []}, "script for 'a' ran out at its call 1"),
        ({"aa": ["x"]}, "no replies for 'a'. Did you mean 'aa'"),
    ],
)
async def test_a_script_that_runs_out_says_so(script, message):
    with pytest.raises(bp.RunFailed, match=message):
        await Runner(A, model=ScriptedModel(script)).run("hi")


async def test_a_script_that_is_left_over_says_so():
    with (
        pytest.raises(AssertionError, match="left over: 1 for 'a'"),
        ScriptedModel({"a": ["x", "y"]}) as model,
    ):
        await Runner(A, model=model).run("hi")


async def test_assigning_an_argument_raises_and_points_to_replace():
    runner = Runner(A, model=FunctionModel(lambda request: "old"))
    new = FunctionModel(lambda request: "new")
    with pytest.raises(AttributeError, match=r"runner\.replace\(model=\.\.\.\)"):
        runner.model = new
    assert (await runner.run("hi")).reply == "old"
    assert (await runner.replace(model=new).run("hi")).reply == "new"
    with pytest.raises(TeamError, match="limits takes"):
        runner.replace(limits=3)
    assert runner.limits == Limits()


class Tally(BaseModel):
    turns: list[int] = []


async def test_a_results_data_is_that_of_its_own_turn_whenever_and_however_it_is_read():
    async def count(ctx: bp.ToolContext) -> str:
        ctx.add(turns=[1])
        return "Counted."

    runner = Runner(count, data=Tally)
    first, second, third = [await runner.run("Go", conversation="c") for _ in range(3)]
    assert first.data is first.data and first.data == Tally(turns=[1])
    assert pickle.loads(pickle.dumps(second)).data == Tally(turns=[1, 1])
    assert asdict(third)["data"] == Tally(turns=[1, 1, 1])
