"""Measures a /v1 turn under X-Conversation, in a short conversation and in a long one.

    python benchmarks/endpoint.py

Requests go to the app in this process, on SQLite. The exit status is 1 if the target is missed.
"""

import sys
import tempfile
import time
from pathlib import Path

import anyio
import httpx2

from batonpass import Agent, FunctionModel, Runner, SQLiteStore, say
from batonpass.server import create_app

SIZES = {f"chat-{'0' * 32}": 10, f"chat-{'1' * 32}": 10_000}  # by conversation, its messages
TURNS = 10
TARGET = 2


async def milliseconds(http, conversation):
    """The process CPU of one turn, over a few."""
    body = {"messages": [{"role": "user", "content": "Hello?"}]}
    began = time.process_time()
    for _ in range(TURNS):
        headers = {"x-conversation": conversation}
        answer = await http.post("/v1/chat/completions", json=body, headers=headers)
        assert answer.json()["choices"][0]["message"]["content"] == "Hello."
    return (time.process_time() - began) * 1000 / TURNS


async def main(folder):
    model = FunctionModel(lambda request: say("Hello."))
    runner = Runner(Agent("desk"), model=model, store=SQLiteStore(folder / "desk.db"))
    for conversation, messages in SIZES.items():
        for _ in range(messages // 2):
            await runner.run("Hello?", conversation=conversation)
    transport = httpx2.ASGITransport(create_app(runner))
    async with httpx2.AsyncClient(transport=transport, base_url="http://localhost") as http:
        rounds = [[await milliseconds(http, id) for id in SIZES] for _ in range(10)]
    await runner.aclose()
    short, long = map(min, zip(*rounds, strict=True))
    for messages, cost in zip(SIZES.values(), (short, long), strict=True):
        print(f"A turn after {messages:>6,} messages {cost:6.2f} ms")
    missed = long / short > TARGET
    print(f"Ratio {long / short:.2f}, {'MISSED' if missed else 'met'}: at most {TARGET}")
    return missed


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        sys.exit(anyio.run(main, Path(name)))
