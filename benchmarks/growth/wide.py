"""Much at once: agents, branches, calls, items and conversations."""

import asyncio
from collections.abc import Callable, Sequence

from contenders.with_batonpass import transfer
from pydantic import BaseModel
from script import ANSWER, Script

import batonpass as bp
from batonpass.rules import Rule, never_flows, only_if, result_of
from batonpass_patterns import Handoff, Map, Parallel, Supervisor
from growth import WIDE, case


class Note(BaseModel):
    item: str
    text: str


class Notes(BaseModel):
    notes: list[Note] = []


def calling(name: str, size: int, argument: str = "order") -> bp.FunctionModel:
    """Makes `size` calls in one reply, and then answers."""

    def reply(request: bp.Request) -> bp.Reply:
        if request.messages[-1].role == "tool":
            return bp.say(ANSWER)
        return bp.Reply(
            calls=tuple(bp.call(name, **{argument: str(n)}).calls[0] for n in range(size))
        )

    return bp.FunctionModel(reply)


class OneByOne(bp.Hooks):
    """Lets a waiter go only when the result of the one before it is stored."""

    def __init__(self, result: str) -> None:
        self.gate = asyncio.Semaphore()
        self._result = result

    async def on_event(self, ctx: bp.ToolContext[None], event: bp.Event) -> None:
        if event.type == self._result:
            self.gate.release()


def items(size: int) -> bp.Agent:
    @bp.step
    async def plan() -> list[str]:
        return [f"item {n}" for n in range(size)]

    return plan


@case("Agents of a Router (build, and 200 turns)", 100)
async def agents(size: int) -> None:
    open = transfer(Script(), others=size - 2)
    assert {await open()() for _ in range(200)} == {ANSWER}


@case("Agents of a Handoff (build)", 30)
async def handoff(size: int) -> None:
    lead, *members = [bp.Agent(f"agent{n}") for n in range(size)]
    bp.Runner(Handoff(lead, members), model=bp.FunctionModel(lambda request: ANSWER))


async def _branches(size: int, wait: Callable[[], object], hooks: bp.Hooks | None) -> bp.Runner:
    async def reply(request: bp.Request) -> str:
        await wait()
        return ANSWER

    team = Parallel([bp.Agent(f"agent{n}") for n in range(size)], name="all")
    runner = bp.Runner(team, model=bp.FunctionModel(reply), limits=WIDE, hooks=hooks)
    result = await runner.run("Go.", conversation="c")
    assert result.reply and result.reply.count(ANSWER) == size
    return runner


@case("Parallel branches that end together", 100)
async def branches(size: int) -> bp.Runner:
    return await _branches(size, lambda: asyncio.sleep(0.01), None)


@case("Parallel branches that end one by one", 100)
async def branches_apart(size: int) -> bp.Runner:
    turns = OneByOne("returned")
    return await _branches(size, turns.gate.acquire, turns)


async def _calls(
    size: int, wait: Callable[[], object], hooks: bp.Hooks | None, rules: Sequence[Rule] = ()
) -> bp.Runner:
    async def look_up(order: str) -> str:
        """Find an order."""
        await wait()
        return ANSWER

    agent = bp.Agent("clerk", tools=[look_up], model=calling("look_up", size))
    runner = bp.Runner(agent, limits=WIDE, hooks=hooks, rules=rules)
    result = await runner.run("Go.", conversation="c")
    assert sum(event.type == "tool_finished" and event.ok for event in result.events) == size
    return runner


@case("Calls in one reply that end together", 100)
async def calls(size: int) -> bp.Runner:
    return await _calls(size, lambda: asyncio.sleep(0.01), None)


@case("Calls in one reply that end one by one", 100)
async def calls_apart(size: int) -> bp.Runner:
    turns = OneByOne("tool_finished")
    return await _calls(size, turns.gate.acquire, turns)


def _rule_on_a_fact(same: str | None) -> Rule:
    fact = result_of("look_up", same=same)
    return only_if("look_up", lambda before=None: True, "No.", before=fact)


async def _calls_under_a_fact(size: int, same: str | None) -> bp.Runner:
    return await _calls(size, lambda: asyncio.sleep(0), None, [_rule_on_a_fact(same)])


@case("Calls in one reply that a rule takes in turn", 100)
async def calls_in_turn(size: int) -> bp.Runner:
    return await _calls_under_a_fact(size, None)


@case("Calls in one reply, each on its own key of a rule", 100)
async def calls_by_key(size: int) -> bp.Runner:
    return await _calls_under_a_fact(size, "order")


@case("Delegations in one reply, 8 at a time", 100)
async def delegations(size: int) -> bp.Runner:
    lead = bp.Agent("lead", model=calling("member", size, "task"))
    team = Supervisor(lead, [bp.Agent("member")], mode="tool", concurrency=8)
    runner = bp.Runner(team, model=bp.FunctionModel(lambda request: ANSWER), limits=WIDE)
    result = await runner.run("Go.", conversation="c")
    assert sum(event.type == "returned" and event.ok for event in result.events) == size
    return runner


async def _approvals(size: int, *rules: Rule) -> bp.Runner:
    @bp.tool(approval=True)
    async def look_up(order: str) -> str:
        """Find an order."""
        return ANSWER

    agent = bp.Agent("clerk", tools=[look_up])
    runner = bp.Runner(agent, model=calling("look_up", size), limits=WIDE, rules=rules)
    result = await runner.run("Go.", conversation="c")
    for request in result.approvals:
        result = await runner.run(bp.Approve(request.id), conversation="c")
    assert result.reply == ANSWER
    return runner


@case("Calls in one reply, approved one by one", 30)
async def approvals(size: int) -> bp.Runner:
    return await _approvals(size)


@case("Calls in one reply, each on its own key, approved one by one", 30)
async def approvals_by_key(size: int) -> bp.Runner:
    return await _approvals(size, _rule_on_a_fact("order"))


@case("Items of a Map of steps, each adding to a list", 300)
async def map_of_steps(size: int) -> bp.Runner:
    @bp.step
    async def note(ctx: bp.ToolContext[None, Notes]) -> str:
        ctx.add(notes=[Note(item=ctx.task or "", text=ANSWER)])
        return ANSWER

    runner = bp.Runner(Map(items(size), note), data=Notes, limits=WIDE)
    assert len((await runner.run("Go.", conversation="c")).data.notes) == size
    return runner


@case("Items of a Map under never_flows", 100)
async def map_under_a_flow_rule(size: int) -> bp.Runner:
    async def read(order: str) -> str:
        """Read a page."""
        return ANSWER

    async def send(text: str) -> str:
        """Send an email."""
        return ANSWER

    def reply(request: bp.Request) -> bp.Reply:
        has_read = request.messages[-1].role == "tool"
        return bp.say(f"Read {request.task}.") if has_read else bp.call("read", order="1")

    team = Map(items(size), bp.Agent("reader", tools=[read, send], model=bp.FunctionModel(reply)))
    runner = bp.Runner(team, rules=[never_flows("read", to="send")], limits=WIDE)
    assert len((await runner.run("Go.", conversation="c")).output) == size
    return runner


@case("Conversations at once", 500)
async def crowd(size: int) -> None:
    open = transfer(Script(latency=0.05))
    assert set(await asyncio.gather(*(open()() for _ in range(size)))) == {ANSWER}


@case("Turns at once through start, with message ids", 500)
async def started(size: int) -> None:
    all_started = asyncio.Event()

    async def reply(request: bp.Request) -> str:
        await all_started.wait()
        return ANSWER

    runner = bp.Runner(bp.Agent("clerk"), model=bp.FunctionModel(reply))
    turns = [await runner.start("Go.", conversation=f"c{n}", message_id="m") for n in range(size)]
    all_started.set()
    await runner.aclose()
    assert {(await turn.result()).reply for turn in turns} == {ANSWER}


async def _items_under(rule: Rule, size: int) -> bp.Runner:
    async def look_up(order: str) -> str:
        """Find an order."""
        await asyncio.sleep(0)
        return ANSWER

    def reply(request: bp.Request) -> bp.Reply:
        has_looked = request.messages[-1].role == "tool"
        return bp.say(ANSWER) if has_looked else bp.call("look_up", order=request.user_text)

    team = Map(items(size), bp.Agent("clerk", tools=[look_up]), concurrency=size)
    runner = bp.Runner(team, model=bp.FunctionModel(reply), data=Notes, limits=WIDE, rules=[rule])
    result = await runner.run("Go.", conversation="c")
    assert result.reply and result.reply.count(ANSWER) == size
    return runner


@case("Items of a Map at once, whose calls a rule takes in turn", 100)
async def items_in_turn(size: int) -> bp.Runner:
    return await _items_under(_rule_on_a_fact(None), size)


@case("Items of a Map at once, each on its own key of a rule", 100)
async def items_by_key(size: int) -> bp.Runner:
    return await _items_under(_rule_on_a_fact("order"), size)


@case("Messages at once in one conversation, with ids", 100)
async def line(size: int) -> bp.Runner:
    async def reply(request: bp.Request) -> str:
        await asyncio.sleep(0)
        return ANSWER

    runner = bp.Runner(bp.Agent("clerk", context=bp.Window(4)), model=bp.FunctionModel(reply))
    turns = (runner.run("Hi", conversation="c", message_id=str(n)) for n in range(size))
    assert {result.reply for result in await asyncio.gather(*turns)} == {ANSWER}
    return runner


@case("Items of a Map at once, under a rule that reads the data", 100)
async def items_on_data(size: int) -> bp.Runner:
    return await _items_under(only_if("look_up", lambda data: True, "No."), size)
