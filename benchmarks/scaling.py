"""How batonpass grows with the size of a team, a turn, a history and a crowd. It needs no peer."""

import asyncio
import gc
import time
import tracemalloc
from collections.abc import Awaitable, Callable

from contenders.with_batonpass import transfer
from script import ANSWER, Script

import batonpass as bp
from batonpass.cli.collector import tune_collector
from batonpass_patterns import Handoff, Parallel, Supervisor

Work = Callable[[int], Awaitable[object]]
WIDE = bp.Limits(model_calls=2000, transfers=2000, tool_calls=2000)


async def agents(size: int) -> object:
    open = transfer(Script(), others=size - 2)
    assert {await open()() for _ in range(200)} == {ANSWER}
    return open


async def handoff(size: int) -> object:
    lead, *members = [bp.Agent(f"agent{n}") for n in range(size)]
    return bp.Runner(Handoff(lead, members), model=bp.FunctionModel(lambda request: ANSWER))


async def branches(size: int) -> object:
    async def reply(request: bp.Request) -> str:
        await asyncio.sleep(0.01)
        return ANSWER

    team = Parallel([bp.Agent(f"agent{n}") for n in range(size)], name="all")
    result = await bp.Runner(team, model=bp.FunctionModel(reply), limits=WIDE).run("Go.")
    assert result.reply and result.reply.count(ANSWER) == size
    return result


async def calls(size: int) -> object:
    async def look_up(order: int) -> str:
        """Find an order."""
        await asyncio.sleep(0.01)
        return ANSWER

    def reply(request: bp.Request) -> bp.Reply:
        if request.messages[-1].role == "tool":
            return bp.say(ANSWER)
        return bp.Reply(calls=tuple(bp.call("look_up", order=n).calls[0] for n in range(size)))

    agent = bp.Agent("clerk", tools=[look_up], model=bp.FunctionModel(reply))
    result = await bp.Runner(agent, limits=WIDE).run("Go.")
    assert sum(event.type == "tool_finished" and event.ok for event in result.events) == size
    return result


async def history(size: int) -> object:
    turn = transfer(Script())()
    assert {await turn() for _ in range(size // 6)} == {ANSWER}
    return turn


async def crowd(size: int) -> object:
    open = transfer(Script(latency=0.05))
    assert set(await asyncio.gather(*(open()() for _ in range(size)))) == {ANSWER}
    return open


def cost(work: Work, size: int) -> tuple[float, float]:
    """The best of five CPU times in ms, and the peak of allocated memory in MB."""
    times = []
    for _ in range(5):
        gc.collect()
        start = time.process_time()
        asyncio.run(_run(work, size))
        times.append((time.process_time() - start) * 1000)
    tracemalloc.start()
    asyncio.run(_run(work, size))
    peak = tracemalloc.get_traced_memory()[1] / 2**20
    tracemalloc.stop()
    return min(times), peak


async def _run(work: Work, size: int) -> None:
    await work(size)


async def eight_members() -> float:
    async def reply(request: bp.Request) -> bp.Reply:
        if request.agent != "lead":
            await asyncio.sleep(0.1)
        elif request.messages[-1].role != "tool":
            return sum((bp.call(name, task="Work.") for name in request.targets), bp.Reply())
        return bp.say(ANSWER)

    team = Supervisor(bp.Agent("lead"), [bp.Agent(f"member{n}") for n in range(8)], mode="tool")
    runner = bp.Runner(team, model=bp.FunctionModel(reply))
    times = []
    for _ in range(3):
        start = time.perf_counter()
        assert (await runner.run("Go.")).usage.model_calls == 10
        times.append((time.perf_counter() - start) * 1000)
    return min(times)


if __name__ == "__main__":
    tune_collector()  # As `serve` and `worker` do.
    print("| Ten times the | Sizes | CPU, ms | Growth | Memory, MB | Growth |\n" + "|---" * 6 + "|")
    for title, work, size in [
        ("Agents (build, and 200 turns)", agents, 100),
        ("Agents in a Handoff (build)", handoff, 30),
        ("Parallel branches", branches, 100),
        ("Calls in one reply", calls, 100),
        ("History (all the turns to that many messages)", history, 1000),
        ("Conversations at once", crowd, 1000),
    ]:
        (ms, mb), (ms10, mb10) = cost(work, size), cost(work, 10 * size)
        print(
            f"| {title} | {size:,} / {10 * size:,} | {ms:,.1f} / {ms10:,.1f} | {ms10 / ms:.1f}x "
            f"| {mb:,.1f} / {mb10:,.1f} | {mb10 / mb:.1f}x |"
        )
    print(f"\nEight members that each wait 100 ms take {asyncio.run(eight_members()):.0f} ms.")
