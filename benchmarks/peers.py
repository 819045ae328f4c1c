"""Measures batonpass beside its peers and prints the table. Run it with `make bench`.

Each figure comes from a process of its own. Contenders alternate, and the best round counts.
"""

import argparse
import json
import os
import platform
import resource
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple

from script import ANSWER

HERE = Path(__file__).parent
PEERS = ("openai_agents", "agent_framework", "langgraph")
COLUMNS = ("batonpass", *PEERS, "bare_loop")
PAIR = COLUMNS[:2]
FLOOR = """
import anyio, pydantic
class Model(pydantic.BaseModel):
    x: int
Model(x=1)
anyio.run(anyio.sleep, 0)
"""


class Row(NamedTuple):
    title: str
    work: str
    size: int
    contenders: tuple[str, ...]
    target: float  # times less than the fastest peer of the row


ROWS = (
    Row("Transfer + tool + answer", "transfer", 0, COLUMNS, 20),
    Row("Supervisor with two members", "supervisor", 0, COLUMNS, 20),
    Row("The first, after 1,000 messages", "transfer", 1000, PAIR, 100),
    Row("The first on SQLite, after 10 messages", "sqlite", 10, PAIR, 10),
    Row("The first on SQLite, after 1,000 messages", "sqlite", 1000, PAIR, 30),
    Row("One HTTP call, 10 messages", "http", 10, PAIR, 2.5),
    Row("One HTTP call, 1,000 messages", "http", 1000, PAIR, 8),
    Row("1,000 conversations at once (wall time)", "crowd", 1000, COLUMNS, 25),
)


class Endpoint(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self) -> None:
        self.rfile.read(int(self.headers["Content-Length"]))
        message = {"role": "assistant", "content": ANSWER}
        choices = [{"index": 0, "finish_reason": "stop", "message": message}]
        reply = {"id": "1", "object": "chat.completion", "created": 0, "model": "stub"}
        body = json.dumps({**reply, "choices": choices}).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_: object, **__: object) -> None:
        pass


def measure(name: str, work: str, size: int, url: str = "") -> tuple[float, float]:
    """Milliseconds, and the process's peak memory in MB."""
    command = [sys.executable, str(HERE / "measure.py"), name, work, str(size), url]
    quiet = {**os.environ, "LANGSMITH_TRACING": "false", "ENABLE_INSTRUMENTATION": "false"}
    found = json.loads(subprocess.check_output(command, env=quiet))
    return found["ms"], found["mb"]


def import_cost(code: str) -> float:
    def spent() -> float:
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    before = spent()
    subprocess.run([sys.executable, "-c", code], check=True)
    return (spent() - before) * 1000


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument(
        "works", nargs="*", help="transfer, supervisor, sqlite, http, crowd, import"
    )
    options = parser.parse_args()
    server = ThreadingHTTPServer(("127.0.0.1", 0), Endpoint)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    url = f"http://127.0.0.1:{server.server_port}/v1"

    packages = ("openai-agents", "agent-framework-core", "langgraph")
    print(f"Python {platform.python_version()}, {os.cpu_count()} cores;", end=" ")
    print(", ".join(f"{name} {version(name)}" for name in packages), end="\n\n")
    print("| Work, in ms | " + " | ".join(COLUMNS).replace("_", "-") + " | Ratio | Target |")
    print("|---" * (len(COLUMNS) + 3) + "|")
    ours = {}
    for row in (row for row in ROWS if row.work in (options.works or [row.work])):
        rounds = [
            {name: measure(name, row.work, row.size, url) for name in row.contenders}
            for _ in range(options.rounds)
        ]
        best = {name: min(found[name] for found in rounds) for name in row.contenders}
        ours[row.work, row.size] = best["batonpass"]
        ratio = min(best[name][0] for name in PEERS if name in best) / best["batonpass"][0]
        cells = " | ".join(f"{best[name][0]:,.2f}" if name in best else "" for name in COLUMNS)
        verdict = f"{row.target:g}x, {'met' if ratio >= row.target else 'MISSED'}"
        print(f"| {row.title} | {cells} | {ratio:.1f}x | {verdict} |", flush=True)

    print()
    if ("transfer", 0) in ours:
        growth = ours["transfer", 1000][0] / ours["transfer", 0][0]
        print(f"A turn after 1,000 messages costs {growth:.2f}x a first turn (target 1.5x).")
    if ("crowd", 1000) in ours:
        print(f"1,000 conversations peak at {ours['crowd', 1000][1]:.0f} MB (target 100 MB).")
    if "import" in (options.works or ["import"]):
        codes = ("import batonpass, batonpass_patterns", FLOOR, "import agents")
        costs = zip(*([import_cost(code) for code in codes] for _ in range(7)), strict=True)
        own, floor, peer = map(min, costs)
        print(
            f"Import takes {own:.0f} ms: {own / floor:.2f}x importing and first using pydantic "
            f"and anyio (target 2x). openai-agents takes {peer:.0f} ms."
        )


if __name__ == "__main__":
    main()
