"""One measurement of one contender, in a process of its own. Prints it as JSON."""

import asyncio
import json
import resource
import sys
import tempfile
import time
from collections import Counter
from importlib import import_module
from types import ModuleType

from script import ANSWER, Open, Script

MESSAGES_PER_TURN = 6  # the user's, two calls with their results, and the answer
SECONDS = 2
WINDOW = 0.1  # seconds of CPU, long enough to hold its share of garbage collection


async def cpu_per_turn(open: Open, earlier: int, turns: int) -> tuple[float, int]:
    """Milliseconds of process CPU a turn in the best window, and how many turns were played.

    Each conversation is timed over `turns` turns that follow `earlier` ones.
    """
    windows, spent, timed, played = [], 0.0, 0, 0
    for _ in range(10):
        assert await open()() == ANSWER
    began = time.monotonic()
    while not windows or time.monotonic() - began < SECONDS:
        conversations = [open() for _ in range(1 if earlier > 10 else 20)]
        for turn in conversations * earlier:
            await turn()
        start = time.process_time()
        replies = [await turn() for turn in conversations * turns]
        spent += time.process_time() - start
        assert set(replies) == {ANSWER}
        timed += len(replies)
        played += len(conversations) * (earlier + turns)
        if spent >= WINDOW:
            windows.append(spent / timed * 1000)
            spent, timed = 0.0, 0
    return min(windows), played + 10


async def crowd(open: Open, size: int) -> float:
    await open()()
    conversations = [open() for _ in range(size)]
    start = time.perf_counter()
    replies = await asyncio.gather(*(turn() for turn in conversations))
    assert set(replies) == {ANSWER}
    return (time.perf_counter() - start) * 1000


async def measure(contender: ModuleType, work: str, size: int, url: str, folder: str) -> float:
    script = Script(latency=0.05 if work == "crowd" else 0.0)
    each = {"model": 3, "tool": 1}
    if work == "http":
        each = {}
        ms, played = await cpu_per_turn(contender.http(url), size // 2, 20 if size > 10 else 1)
    elif work == "crowd":
        ms, played = await crowd(contender.transfer(script), size), size + 1
    elif work == "supervisor":
        each = {"model": 5}
        ms, played = await cpu_per_turn(contender.supervisor(script), 0, 1)
    else:
        options = {"sqlite": {"db": f"{folder}/bench.db"}, "agents": {"others": size}}.get(work, {})
        earlier = 0 if work == "agents" else -(-size // MESSAGES_PER_TURN)
        open = contender.transfer(script, **options)
        ms, played = await cpu_per_turn(open, earlier, 20 if earlier > 10 else 1)
    assert script.done == Counter({name: n * played for name, n in each.items()}), script.done
    return ms


if __name__ == "__main__":
    name, work, size, url = sys.argv[1:]
    contender = import_module(f"contenders.with_{name}")
    with tempfile.TemporaryDirectory() as folder:
        ms = asyncio.run(measure(contender, work, int(size), url, folder))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    print(json.dumps({"ms": ms, "mb": peak / (2**20 if sys.platform == "darwin" else 2**10)}))
