"""`runner.start`: a turn outlives its caller, and a repeated message id joins it."""

import gc
import weakref

import anyio
import pytest

import batonpass as bp
from batonpass import Agent, FunctionModel, Runner, SQLiteStore, call
from batonpass.runtime.running_turn import joined_events
from batonpass_patterns import Parallel
from tests.support.hostile import store_holding

pytestmark = pytest.mark.anyio


class Desk:
    """Runners on one store, as in separate processes, whose tool waits for `release`."""

    def __init__(self, path):
        self.started, self.release, self.paid = anyio.Event(), anyio.Event(), 0

        async def pay():
            self.paid += 1
            self.started.set()
            await self.release.wait()

        def reply(request):
            if request.user_text == "Fail":
                raise bp.ModelError("Down.")
            return call("pay") if request.messages[-1].text == "Pay" else "Done."

        self.here = Runner(
            Agent("a", tools=[pay]), model=FunctionModel(reply), store=SQLiteStore(path)
        )
        self.there = self.here.replace(store=SQLiteStore(path))

    async def pay(self, runner=None, message_id="m", user="ann"):
        runner = runner or self.here
        with anyio.fail_after(20):
            return await runner.start("Pay", conversation="c", message_id=message_id, user=user)


@pytest.fixture
async def desk(tmp_path):
    desk = Desk(tmp_path / "desk.db")
    yield desk
    desk.release.set()
    await desk.here.aclose()
    await desk.there.aclose()


async def stored_and_text(turn):
    events = [event async for event in turn.events()]
    text = "".join(event.text for event in events if event.type == "text_delta")
    return [event for event in events if event.type != "text_delta"], text


async def test_a_turn_goes_on_when_its_caller_and_readers_are_gone(desk):
    with anyio.CancelScope() as scope:
        turn = await desk.pay()
        assert (await desk.there.events("c"))[0].text == "Pay"
        async for event in turn.events():
            if event.type == "tool_started":
                scope.cancel()
    desk.release.set()
    await desk.here.aclose()
    log = await desk.there.events("c")
    assert (turn.conversation, turn.number, log[-1].status) == ("c", 1, "replied")
    assert await stored_and_text(turn) == (log, "Done.")


@pytest.mark.parametrize("where", ["here", "there"])
@pytest.mark.parametrize("user", ["ann", None])
async def test_a_repeat_joins_the_running_turn_at_once(desk, where, user):
    first = await desk.pay()
    await desk.started.wait()
    again = await desk.pay(getattr(desk, where), user=user)
    desk.release.set()
    assert await stored_and_text(again) == await stored_and_text(first)
    assert await again.result() == await first.result()
    assert (again.number, desk.paid) == (1, 1)


async def test_repeats_that_arrive_together_run_one_turn(desk):
    turns = []

    async def send(runner):
        turns.append(await desk.pay(runner))

    async with anyio.create_task_group() as tasks:
        for runner in [desk.here, desk.there] * 3:
            tasks.start_soon(send, runner)
    desk.release.set()
    assert [(await turn.result()).reply for turn in turns] == ["Done."] * 6
    assert (desk.paid, (await desk.here.state("c")).turns) == (1, 1)


async def test_a_repeat_of_an_ended_turn_does_not_wait_for_a_later_one_or_cancel_it(desk):
    first = await desk.here.start("Hello", conversation="c", message_id="hi", user="ann")
    result = await first.result()
    later = await desk.pay()
    with anyio.fail_after(20):
        again = await desk.there.start("Hello", conversation="c", message_id="hi")
        assert await again.result() == result
    assert not await again.cancel() and not await first.cancel()
    desk.release.set()
    assert (later.number, (await later.result()).status) == (2, "replied")


@pytest.mark.parametrize("where", ["here", "there"])
async def test_another_user_is_refused_while_the_turn_runs(desk, where):
    await desk.pay()
    with pytest.raises(bp.CommandRefused) as refusal:
        await desk.pay(getattr(desk, where), user="bob")
    assert refusal.value.code == "not_theirs"


@pytest.mark.parametrize("where", ["here", "there"])
async def test_a_handle_cancels_its_turn_in_whichever_process(desk, where):
    first = await desk.pay()
    await desk.started.wait()
    again = await desk.pay(getattr(desk, where))
    assert await again.cancel()
    assert [(await turn.result()).status for turn in (first, again)] == ["cancelled"] * 2


async def test_a_repeat_resumes_a_crashed_turn_and_shows_it_from_its_beginning(desk):
    await desk.pay()
    await desk.started.wait()
    survivor = desk.here.replace(store=await store_holding(await desk.here.events("c")))
    stored, text = await stored_and_text(await desk.pay(survivor))
    assert (stored, text, desk.paid) == (await survivor.events("c"), "Done.", 1)


async def test_a_refusal_is_raised_by_start_and_a_failure_by_result(desk):
    with pytest.raises(bp.CommandRefused) as refusal:
        await desk.here.start(bp.Resume(), conversation="c")
    assert refusal.value.code == "nothing_to_resume"
    turn = await desk.here.start("Fail")
    with pytest.raises(bp.RunFailed) as failed:
        await turn.result()
    assert isinstance(failed.value.__cause__, bp.ModelError)


@pytest.mark.parametrize("where", ["here", "there"])
async def test_a_follower_never_passes_to_a_later_conversation_of_the_same_id(desk, where):
    runner = getattr(desk, where)
    await runner.run("Hello", conversation="c", user="ann")
    log = await runner.events("c")
    async with desk.here.follow("c", user="ann") as events:
        await runner.delete("c")
        for text in ("My card is 4111", "My PIN is 1234"):
            await runner.run(text, conversation="c", user="bob")
        assert [event async for event in events] == log


async def test_a_follower_of_a_turn_that_runs_here_needs_no_poll(monkeypatch):
    monkeypatch.setattr("batonpass.runtime.conversations.following.FIRST_POLL", 1000)
    runner = Runner(Agent("a"), model=FunctionModel(lambda request: "Hi."))
    async with runner.follow("c") as events:
        turn = await runner.start("Hello", conversation="c")
        with anyio.fail_after(20):
            seen = [await anext(events) for _ in range(5)]
    assert seen == (await turn.result()).events


@pytest.mark.parametrize("kind", ["sqlite", "memory"])
async def test_a_cancel_that_comes_late_spares_the_next_turn(desk, kind):
    runner = desk.here if kind == "sqlite" else desk.here.replace(store=bp.MemoryStore())
    earlier = await runner.run("Hello", conversation="c", user="ann")
    turn = await desk.pay(runner)
    await desk.started.wait()
    assert not await runner.store.cancel_turn("c", earlier.events[0])
    assert await runner.store.cancelled_seq("c") <= earlier.events[-1].seq
    desk.release.set()
    assert (await turn.result()).status == "replied"


class Writer:
    """Writes two pieces at once, and a third when it may go on."""

    name = "writer"

    def __init__(self):
        self.may_go_on = anyio.Event()

    async def respond(self, request, on_text):
        on_text(request.agent)
        on_text("1")
        await self.may_go_on.wait()
        on_text("2")
        return bp.say(f"{request.agent}12")


async def test_waiting_text_is_joined_and_none_is_held_back():
    model, deltas = Writer(), []
    turn = await Runner(Agent("a"), model=model).start("Hi")
    await anyio.wait_all_tasks_blocked()
    async for event in joined_events(turn):
        if event.type == "text_delta":
            deltas.append((event.offset, event.text))
            model.may_go_on.set()
    assert deltas == [(0, "a1"), (2, "2")]
    assert [e.text async for e in turn.events() if e.type == "text_delta"] == ["a", "1", "2"]


async def test_the_texts_of_two_branches_are_never_joined():
    model = Writer()
    turn = await Runner(Parallel([Agent("a"), Agent("b")]), model=model).start("Hi")
    await anyio.wait_all_tasks_blocked()
    model.may_go_on.set()
    await turn.result()
    deltas = [e async for e in joined_events(turn) if e.type == "text_delta"]
    for name in "ab":
        assert "".join(delta.text for delta in deltas if delta.agent == name) == f"{name}12"


async def test_an_ended_turns_text_is_freed_without_the_garbage_collector():
    turn = await Runner(Agent("a"), model=FunctionModel(lambda request: "Hello.")).start("Hi")
    gc.disable()
    try:
        pieces = [weakref.ref(e) async for e in turn.events() if e.type == "text_delta"]
        del turn
        await anyio.wait_all_tasks_blocked()
        assert [piece() for piece in pieces] == [None]
    finally:
        gc.enable()
