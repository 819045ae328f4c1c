"""What a page of 50 conversations costs among 10,000 and among 100,000.

    python benchmarks/listing.py [--postgres URL]

The URL must name an empty database. The exit status is 1 if a page's cost more than doubles.
"""

import argparse
import asyncio
import sys
import tempfile
import time
from pathlib import Path

import batonpass as bp
from batonpass_patterns import Handoff

SIZES = (10_000, 100_000)
# Every match is among the oldest 10,000, so a query that walks back through time is found out.
QUERIES = {"status": "paused", "user": "user-7", "owner": "billing"}


@bp.tool(approval=True)
def refund() -> str:
    """Refund the order."""
    return "Refunded."


def respond(request: bp.Request) -> bp.Reply:
    if request.user_text == "Refund me.":
        return bp.call("refund") if request.agent == "billing" else bp.transfer("billing")
    return bp.say("Hello.")


async def fill(store, logs, start: int, stop: int) -> None:
    numbers = iter(range(start, stop))

    async def write() -> None:
        for n in numbers:
            first, *rest = logs[n < SIZES[0] and n % 100 == 0]
            log = [first.model_copy(update={"user": f"user-{n // 100}"}), *rest]
            log[-1] = log[-1].model_copy(update={"at": time.time()})
            async with store.hold(f"c{n}", wait=60, on_cancel=lambda: None) as lease:
                await lease.append(log)

    await asyncio.gather(*(write() for _ in range(100)))


async def page_ms(runner: bp.Runner, name: str) -> float:
    """The least wall time, with the database's own, over long enough to outlast any noise."""
    times, end = [], time.perf_counter() + 3
    while time.perf_counter() < end:
        start = time.perf_counter()
        assert len(await runner.conversations(**{name: QUERIES[name]})) == 50
        times.append(time.perf_counter() - start)
    return min(times) * 1000


async def measure(store) -> bool:
    team = Handoff(bp.Agent("front"), [bp.Agent("billing", tools=[refund])])
    runner = bp.Runner(team, model=bp.FunctionModel(respond))
    logs = [(await runner.run(text)).events for text in ("Hi.", "Refund me.")]
    runner, costs = runner.replace(store=store), []
    for start, stop in zip((0, *SIZES), SIZES, strict=False):
        await fill(store, logs, start, stop)
        costs.append([await page_ms(runner, name) for name in QUERIES])
    await runner.aclose()
    for name, few, many in zip(QUERIES, *costs, strict=True):
        print(f"| {type(store).__name__} | {name} | {few:.2f} | {many:.2f} | {many / few:.2f}x |")
    return all(many <= 2 * few for few, many in zip(*costs, strict=True))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--postgres", metavar="URL")
    url = parser.parse_args().postgres
    print("| Store | By | Among 10,000, ms | Among 100,000, ms | Growth |\n" + "|---" * 5 + "|")
    with tempfile.TemporaryDirectory() as folder:
        stores = [bp.MemoryStore(), bp.SQLiteStore(Path(folder) / "listing.db")]
        stores += [bp.PostgresStore(url)] if url else []
        met = [asyncio.run(measure(store)) for store in stores]
    sys.exit(not all(met))
