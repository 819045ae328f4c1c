"""Measures a SQLite store: disk, opening time and memory.

    python benchmarks/storage.py [--conversations 100000]

Every turn is a transfer, a tool call and an answer. The exit status is 1 if a target is missed.
"""

import argparse
import gc
import sys
import tempfile
import time
import uuid
from pathlib import Path

import anyio

from batonpass import (
    Agent,
    FunctionModel,
    Runner,
    SQLiteStore,
    call,
    say,
    transfer,
)
from batonpass_patterns import Router

MB = 1_000_000
AT_ONCE = 100


async def look_up(order: str) -> str:
    """Find an order."""
    return f"Order {order} left the warehouse on Monday."


def respond(request):
    if request.targets:
        return transfer("orders")
    if request.messages[-1].role == "tool":
        return say("Your order left the warehouse on Monday.")
    return call("look_up", order="A-1001")


def runner_on(store):
    team = Router(Agent("triage"), [Agent("orders", description="Orders.", tools=[look_up])])
    return Runner(team, model=FunctionModel(respond), store=store)


async def play(runner, conversation, turns=1):
    for _ in range(turns):
        result = await runner.run("Where is order A-1001?", conversation=conversation)
        assert result.trace == "triage → orders → user"
        assert sum(event.type == "tool_finished" for event in result.events) == 1
    return result.events[-1].seq


async def disk(folder):
    """The closed file's size after 200 turns, and after 400."""
    runner, id, sizes = runner_on(SQLiteStore(folder / "disk.db")), str(uuid.uuid4()), []
    for _ in range(2):
        await play(runner, id, 200)
        await runner.aclose()
        sizes.append(sum(file.stat().st_size for file in folder.glob("disk.db*")))
    yield "Disk, 200 turns", sizes[0] / MB, "MB", 1
    yield "Disk, 400 turns over 200", sizes[1] / sizes[0], "times", 2.1


async def opening(folder):
    """A new runner's first turn in a long conversation: connect, read, fold, build views, play."""
    runner, events, rounds = runner_on(SQLiteStore(folder / "long.db")), 0, []
    while events < 10_000:
        events = await play(runner, "long")
    await runner.aclose()
    for _ in range(5):
        runner = runner_on(SQLiteStore(folder / "long.db"))
        rounds.append(await timed(play(runner, "long"), 1))
        await runner.aclose()
    yield "Open 10,000 events and play a turn, process CPU", min(r[0] for r in rounds), "ms", None
    yield "Open 10,000 events and play a turn, wall time", min(r[1] for r in rounds), "ms", 500


async def play_many(runner, ids):
    async def work():
        for id in remaining:
            await play(runner, id)

    remaining = iter(ids)
    async with anyio.create_task_group() as tasks:
        for _ in range(AT_ONCE):
            tasks.start_soon(work)


def peak_memory():
    import resource

    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak / MB if sys.platform == "darwin" else peak * 1024 / MB


async def memory(folder, count):
    """Peak memory after a tenth of the conversations, by when the runner's cache is full."""
    runner, tenth = runner_on(SQLiteStore(folder / "many.db")), count // 10
    await play_many(runner, map(str, range(tenth)))
    early = peak_memory()
    await play_many(runner, map(str, range(tenth, count)))
    late = peak_memory()
    assert len(await runner.store.conversations()) == count
    await runner.aclose()
    yield f"Peak memory, {tenth:,} conversations", early, "MB", None
    yield f"Peak memory, {count:,} conversations", late, "MB", early * 1.1


async def timed(work, turns):
    gc.collect()
    cpu, wall = time.process_time(), time.perf_counter()
    await work
    return (time.process_time() - cpu) * 1000 / turns, (time.perf_counter() - wall) * 1000 / turns


async def main(options, folder):
    missed = False
    # Memory comes first, as the peak that the others reach would hide its growth.
    parts = memory(folder, options.conversations), disk(folder), opening(folder)
    for part in parts:
        async for what, value, unit, target in part:
            verdict = ""
            if target is not None:
                missed |= value > target
                verdict = f"{'MISSED' if value > target else 'met'}: at most {target:.3g}"
            print(f"{what:<52}{value:8.2f} {unit:<6}{verdict}".rstrip(), flush=True)
    return missed


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--conversations", type=int, default=100_000, help="10,000 or more")
    with tempfile.TemporaryDirectory() as name:
        sys.exit(anyio.run(main, parser.parse_args(), Path(name)))
