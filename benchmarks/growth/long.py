"""One conversation that goes on and on. Each case counts all of its turns."""

from contenders.with_batonpass import transfer
from pydantic import BaseModel
from script import ANSWER, Script

import batonpass as bp
from batonpass.rules import never_flows
from batonpass_patterns import Parallel, Sequential, Supervisor
from growth import WIDE, case, stopwatch
from growth.wide import Note, calling

ANSWERS = bp.FunctionModel(lambda request: ANSWER)


class Data(BaseModel):
    count: int = 0
    seen: set[str] = set()
    notes: list[Note] = []


async def chat(runner: bp.Runner, turns: int) -> bp.Runner:
    for n in range(turns):
        assert (await runner.run(f"Message {n}", conversation="c")).reply == ANSWER
    return runner


@case("Messages of a plain history", 1000)
async def history(size: int) -> None:
    turn = transfer(Script())()
    assert {await turn() for _ in range(size // 6)} == {ANSWER}


@case("Turns under Summary()", 1000)
async def summarised(size: int) -> bp.Runner:
    return await chat(bp.Runner(bp.Agent("clerk", context=bp.Summary()), model=ANSWERS), size)


@case("Turns under Window(20)", 300)
async def windowed(size: int) -> bp.Runner:
    return await chat(bp.Runner(bp.Agent("clerk", context=bp.Window(20)), model=ANSWERS), size)


@case("Turns of a Parallel under Window(20)", 100)
async def parallel(size: int) -> bp.Runner:
    team = Parallel([bp.Agent(name, context=bp.Window(20)) for name in ("one", "two")], name="both")
    runner = bp.Runner(team, model=ANSWERS)
    for _ in range(size):
        assert (await runner.run("Hi", conversation="c")).reply.count(ANSWER) == 2
    return runner


@case("Steps of a Sequential", 100)
async def steps(size: int) -> bp.Runner:
    async def work() -> str:
        return ANSWER

    team = Sequential([bp.step(name=f"step{n}")(work) for n in range(size)], name="all")
    return await chat(bp.Runner(team, limits=WIDE), 1)


@case("Delegations in one turn, one after another", 100)
async def delegations(size: int) -> bp.Runner:
    replies = iter([*(bp.call("member", task=str(n)) for n in range(size)), ANSWER])
    lead = bp.Agent("lead", model=bp.FunctionModel(lambda request: next(replies)))
    team = Supervisor(lead, [bp.Agent("member")], mode="tool")
    return await chat(bp.Runner(team, model=ANSWERS, limits=WIDE), 1)


@case("Messages that are each edited", 100)
async def edits(size: int) -> bp.Runner:
    runner = bp.Runner(bp.Agent("clerk"), model=ANSWERS)
    for _ in range(size):
        turn = (await runner.run("Hi", conversation="c")).events[0].turn
        assert (await runner.run(bp.Send("Hello", replaces=turn), conversation="c")).reply
    return runner


@case("Regenerations of one message", 100)
async def regenerations(size: int) -> bp.Runner:
    runner = await chat(bp.Runner(bp.Agent("clerk"), model=ANSWERS), 2)
    for _ in range(size):
        assert (await runner.run(bp.Send("Again", replaces=2), conversation="c")).reply == ANSWER
    return runner


@case("Jobs, all opened and then all answered", 100)
async def jobs(size: int) -> bp.Runner:
    @bp.tool(background=str, expires=86_400)
    async def ask(order: str) -> str:
        """Ask a manager."""
        return "Asked."

    def reply(request: bp.Request) -> bp.Reply:
        is_new = request.messages[-1].text.startswith("Message")
        return bp.call("ask", order=request.user_text) if is_new else bp.say(ANSWER)

    runner = bp.Runner(bp.Agent("clerk", tools=[ask]), model=bp.FunctionModel(reply))
    await chat(runner, size)
    open_jobs = (await runner.state("c")).jobs
    assert len(open_jobs) == size
    for job in open_jobs:
        assert (await runner.run(bp.Answer(job.id, "Yes."), conversation="c")).reply == ANSWER
    return runner


@case("Turns under never_flows", 100)
async def flows(size: int) -> bp.Runner:
    async def read(order: str) -> str:
        """Read a page."""
        return ANSWER

    async def send(text: str) -> str:
        """Send an email."""
        return ANSWER

    agent = bp.Agent("reader", tools=[read, send], model=calling("read", 1))
    return await chat(bp.Runner(agent, rules=[never_flows("read", to="send")]), size)


@case("Turns that each add to a set", 100)
async def set_field(size: int) -> bp.Runner:
    async def see(ctx: bp.ToolContext[None, Data]) -> str:
        ctx.add(seen=[ctx.user_text])
        return ANSWER

    return await chat(bp.Runner(see, data=Data), size)


@case("Turns that each add a model to a list", 100)
async def list_field(size: int) -> bp.Runner:
    async def see(ctx: bp.ToolContext[None, Data]) -> str:
        ctx.add(notes=[Note(item=ctx.user_text, text=ANSWER)])
        return ANSWER

    return await chat(bp.Runner(see, data=Data), size)


@case("Kilobytes of data beside one turn that adds 1", 750)
async def beside_data(size: int) -> None:
    async def count(ctx: bp.ToolContext[None, Data]) -> str:
        ctx.add(count=1)
        return ANSWER

    runner = bp.Runner(count, data=Data)
    notes = [{"item": f"{n:08}", "text": "x" * 220} for n in range(4 * size)]
    await runner.run(bp.Send("Go.", data={"notes": notes}), conversation="c")
    stopwatch.restart()
    await chat(runner, 1)
