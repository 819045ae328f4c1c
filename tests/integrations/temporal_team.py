"""The team of the Temporal tests. Its model calls the tool that the user names, or echoes."""

import os
from pathlib import Path

import anyio

from batonpass import Agent, FunctionModel, Runner, SQLiteStore, ToolContext, call, say, tool


async def charge(ctx: ToolContext[Path]) -> str:
    """Notes which process runs it, then waits until the test lets it go."""
    with (ctx.deps / "charges").open("a") as file:
        print(os.getpid(), file=file)
    while not (ctx.deps / "go").exists():
        await anyio.sleep(0.02)
    return "Charged."


@tool(approval=True)
def refund() -> str:
    return "Refunded."


def model(request):
    last = request.messages[-1]
    if last.role == "tool":
        return say(f"{os.getpid()}: {last.text}")
    if last.text == "fail":
        raise ValueError("The model is down.")
    return call(last.text) if last.text in ("charge", "refund") else say(last.text.upper())


def make_runner(folder, **options):
    return Runner(
        Agent("desk", tools=[charge, refund]),
        model=FunctionModel(model),
        store=SQLiteStore(folder / "desk.db", lease_seconds=2),
        deps_factory=lambda conversation: folder,
        **options,
    )


# A worker process runs in the test's folder.
team = make_runner(Path.cwd())
