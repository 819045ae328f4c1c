"""Measures batonpass beside its peers and prints the table. Run it with `make bench`.

Each contender runs in a process of its own. They take turns to play a short window, so that a
change in the machine's speed reaches all of them, and the median window counts.
"""

import argparse
import json
import os
import platform
import resource
import subprocess
import sys
import tempfile
from collections.abc import Callable
from contextlib import ExitStack
from importlib.metadata import version
from pathlib import Path
from statistics import median
from typing import NamedTuple

from measure import Work
from servers import loopback_model, running_postgres
from serving import print_serving

PEERS = ("openai_agents", "agent_framework", "langgraph")
COLUMNS = ("batonpass", *PEERS, "bare_loop")
PAIR = COLUMNS[:2]
DURABLE = (*PAIR, "langgraph")
UNTRACED = {**os.environ, "LANGSMITH_TRACING": "false", "ENABLE_INSTRUMENTATION": "false"}
CLOCKS = {"cpu": "CPU", "wall": "wall time"}
FLOOR = """
import anyio, pydantic
class Model(pydantic.BaseModel):
    x: int
Model(x=1)
anyio.run(anyio.sleep, 0)
"""


class Row(NamedTuple):
    title: str
    work: Work
    contenders: tuple[str, ...]
    clocks: tuple[str, ...] = ("cpu",)
    windows: int = 5


ROWS = (
    Row("In memory", Work("transfer"), COLUMNS),
    Row("In memory, after 200 turns", Work("transfer", earlier=200), PAIR),
    Row("In memory, 1,000 at once", Work("transfer", 0, 1000, 0.05), COLUMNS, ("wall",), 1),
    Row("SQLite, after 2 turns", Work("sqlite", earlier=2), PAIR),
    Row("SQLite, after 200 turns", Work("sqlite", earlier=200), PAIR),
    Row("PostgreSQL, one at a time", Work("postgres"), DURABLE, ("cpu", "wall")),
    Row("PostgreSQL, 100 at once", Work("postgres", at_once=100), DURABLE, ("cpu", "wall")),
    Row("Supervisor with two members", Work("supervisor"), COLUMNS),
    Row("One HTTP call, after 10 messages", Work("http", earlier=5), PAIR),
    Row("One HTTP call, after 400 messages", Work("http", earlier=200), PAIR),
)


def measure(row: Row, place: Callable[[], str]) -> dict[str, dict[str, float]]:
    """Each contender's medians. `place` gives each its database or its model's URL."""
    script, work = Path(__file__).with_name("measure.py"), json.dumps(row.work)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with ExitStack() as stack:
        processes = {
            name: stack.enter_context(
                subprocess.Popen(
                    [sys.executable, script, name, work, place()], env=UNTRACED, **pipes
                )
            )
            for name in row.contenders
        }
        for name, process in processes.items():
            assert process.stdout.readline() == "ready\n", f"{name} did not start"
        windows = {name: [] for name in processes}
        for _ in range(row.windows):
            for name, process in processes.items():
                print(file=process.stdin, flush=True)
                windows[name].append(json.loads(process.stdout.readline()))
    return {
        name: {key: median(window[key] for window in found) for key in found[0]}
        for name, found in windows.items()
    }


def print_row(row: Row, found: dict[str, dict[str, float]]) -> None:
    for clock in row.clocks:
        ms = {name: costs[clock] for name, costs in found.items()}
        ratio = min(ms[name] for name in PEERS if name in ms) / ms["batonpass"]
        cells = " | ".join(f"{ms[name]:,.2f}" if name in ms else "" for name in COLUMNS)
        print(f"| {row.title}: {CLOCKS[clock]} | {cells} | {ratio:.1f} |", flush=True)


def import_cost(code: str) -> float:
    def spent() -> float:
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    before = spent()
    # The peers were compiled when they were installed. The first run does that for our source.
    cached = {**os.environ, "PYTHONDONTWRITEBYTECODE": ""}
    subprocess.run([sys.executable, "-c", code], check=True, env=cached)
    return (spent() - before) * 1000


def print_imports() -> None:
    codes = ("import batonpass, batonpass_patterns", FLOOR, "import agents")
    costs = zip(*([import_cost(code) for code in codes] for _ in range(3)), strict=True)
    own, floor, peer = map(median, costs)
    print(
        f"Importing takes {own:.0f} ms of CPU: {own / floor:.1f} times as much as importing and "
        f"first using pydantic and anyio. openai-agents takes {peer:,.0f} ms."
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="*", help="words of the rows to run, such as 'postgresql'")
    only = [word.lower() for word in parser.parse_args().only]

    def wanted(title: str) -> bool:
        return not only or any(word in title.lower() for word in only)

    packages = ("openai-agents", "agent-framework-core", "langgraph")
    print(f"Python {platform.python_version()}, {os.cpu_count()} cores;", end=" ")
    print(", ".join(f"{name} {version(name)}" for name in packages), end="\n\n")
    print("| A turn, in ms | " + " | ".join(COLUMNS).replace("_", "-") + " | Ratio |")
    print("|---" + "|--:" * (len(COLUMNS) + 1) + "|")
    notes = []
    with tempfile.TemporaryDirectory() as folder, loopback_model() as url, running_postgres() as db:
        places = {
            "sqlite": lambda: f"{tempfile.mkdtemp(dir=folder)}/bench.db",
            "postgres": db.fresh_database,
            "http": lambda: url,
        }
        for row in (row for row in ROWS if wanted(row.title)):
            found = measure(row, places.get(row.work.kind, lambda: ""))
            print_row(row, found)
            if row.work.at_once > 1:
                notes.append(f"{row.title}: batonpass peaks at {found['batonpass']['mb']:.0f} MB.")
        print("", *notes, sep="\n")
        if wanted("serve"):
            print_serving(db.fresh_database(), url)
    if wanted("importing"):
        print_imports()


if __name__ == "__main__":
    main()
