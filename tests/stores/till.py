"""A team for `batonpass serve`. A message says where its turn hangs, if HANG is set."""

import os
from pathlib import Path

import anyio

from batonpass import Agent, FunctionModel, ToolContext, call


def note(what, conversation):
    with (Path(os.environ["TILL"]) / what).open("a") as file:
        print(conversation, file=file)


async def hang(conversation):
    if "HANG" in os.environ:
        note("hanging", conversation)
        await anyio.sleep_forever()


async def pay(ctx: ToolContext) -> str:
    """Pay."""
    note("paid", ctx.conversation)
    if ctx.user_text == "during":
        await hang(ctx.conversation)
    return "paid"


async def respond(request):
    has_paid = request.messages[-1].role == "tool"
    if request.user_text == ("after" if has_paid else "before"):
        await hang(request.conversation)
    return "Done." if has_paid else call("pay")


team = Agent("till", tools=[pay], model=FunctionModel(respond))
