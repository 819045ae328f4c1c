"""A team that uses data, steps, `Map`, outside answers, edits, files and a `before_turn` hook."""

from pydantic import BaseModel

from batonpass import (
    Agent,
    Answer,
    Approve,
    Attachment,
    FunctionModel,
    Hooks,
    Refuse,
    Runner,
    Send,
    ToolContext,
    call,
    say,
    tool,
    transfer,
)
from batonpass.rules import total_at_most
from batonpass_patterns import Map, Supervisor


class Trip(BaseModel):
    seat: str | None = None
    spent: float = 0
    notes: list[str] = []
    summary: str = ""


class Screen(Hooks):
    def before_turn(self, ctx, text):
        if "forbidden" in text:
            raise Refuse("that topic is closed")
        return say("We only do travel.") if "poem" in text else text.replace("4111", "####")


@tool(approval=True)
def change_seat(ctx: ToolContext, seat: str) -> str:
    """Move the customer."""
    ctx.progress("asking the airline")
    ctx.set(seat=seat)
    ctx.add(spent=15)
    return "Moved."


@tool(approval=True, approver="user")
def pay(ctx: ToolContext, amount: int) -> str:
    """Charge the card."""
    ctx.add(spent=amount)
    return "Paid."


@tool(external=True, approver="user")
def locate(precision: str) -> list[float]:
    """Ask the customer's browser where it is."""


@tool(external=True)
def weigh() -> int:
    """Ask the scales at the desk."""


def ticket() -> list:
    """Print the ticket."""
    return ["Printed.", Attachment.from_bytes(b"ticket", "application/pdf", "ticket.pdf")]


@tool(final=True)
def farewell() -> str:
    """Say goodbye."""
    return "Have a good trip."


def cities() -> list[str]:
    """List the stops."""
    return ["Oslo", "Rome"]


def quote(ctx: ToolContext) -> int:
    """Price one stop."""
    ctx.add(notes=[ctx.task])
    return ord(ctx.task[0])


CALLS = {
    "window": call("change_seat", seat="1A"),
    "pay": call("pay", amount=40),
    "pay a lot": call("pay", amount=900),
    "both": call("pay", amount=40) + call("change_seat", seat="1A"),
    "where": call("locate", precision="city"),
    "weigh": call("weigh"),
    "ticket": call("ticket"),
    "fares": transfer("fares", "Price the trip"),
    "bye": call("farewell"),
}


def respond(request):
    last = request.messages[-1]
    if last.role == "tool" or last.attachments:
        return say(f"Done: {last.text}")
    return CALLS.get(request.user_text) or say("Hello.")


def travel(store=None, model=respond, **options):
    tools = [change_seat, pay, locate, weigh, ticket, farewell]
    desk = Agent("desk", tools=tools, output_to="summary")
    return Runner(
        Supervisor(desk, [Map(cities, quote, name="fares", description="Prices", concurrency=1)]),
        model=FunctionModel(model),
        store=store,
        data=Trip,
        rules=[total_at_most(500, "pay", "amount", otherwise="approval")],
        **{"hooks": [Screen()], **options},
    )


async def play_everything(run):
    """Play a conversation with every addition through `run(command)`. Returns its results."""
    results = [await run(Send("My card is 4111", data={"seat": "9B"})), await run("window")]
    [request] = results[-1].approvals
    results += [await run("forbidden"), await run("a poem")]
    results += [await run(Approve(request.id, arguments={"seat": "2C"})), await run("where")]
    results.append(await run(Answer(results[-1].approvals[0].id, [59.9, 10.7])))
    return results + [await run(text) for text in ("ticket", "fares", "bye")]


STATUSES = ["replied", "paused", "stopped", "replied", "replied", "paused", *["replied"] * 4]
FINAL_DATA = Trip(seat="2C", spent=15, notes=["Oslo", "Rome"], summary="Have a good trip.")
