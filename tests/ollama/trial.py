"""Streams 30 turns through the three patterns against a real model, and checks the invariants.

python -m tests.ollama.trial MODEL BASE_URL EVENTS_FILE
"""

import json
import sys
from collections import Counter

import anyio
import openai

from batonpass import Agent, Hooks, Limits, MemoryStore, OpenAIModel, Runner
from batonpass.testing.invariants import violations
from batonpass_patterns import Handoff, Router, Supervisor
from tests.support import endpoint_rules

LIMITS = Limits(model_calls=6)
SETTINGS = {"temperature": 0, "max_tokens": 150}
LEGAL = {"replied", "stopped", "failed"}
# Each conversation changes its subject once, so that a Handoff's second turn needs a transfer too.
CONVERSATIONS = [
    [("I want a refund for order 1042.", "billing"), ("Where is parcel 77?", "delivery")],
    [("My parcel 12 has not arrived.", "delivery"), ("Refund order 12, please.", "billing")],
    [("I was charged twice for order 9.", "billing"), ("When is parcel 9 due?", "delivery")],
    [("Can you track parcel 301?", "delivery"), ("My invoice for order 301 is wrong.", "billing")],
    [("Give me my money back for order 5.", "billing"), ("The courier lost parcel 6.", "delivery")],
]


async def refund(order: int) -> str:
    """Refund an order."""
    return f"Order {order} is refunded."


async def track(parcel: int) -> str:
    """Find a parcel."""
    return f"Parcel {parcel} arrives on Friday."


AGENTS = [
    Agent(
        "desk",
        description="The front desk",
        instructions="You are the front desk. Always call transfer_to_agent with the right agent.",
    ),
    Agent(
        "billing",
        description="Refunds, invoices and payments",
        instructions="You are billing. You handle refunds, invoices and payments. Be brief.",
        tools=[refund],
    ),
    Agent(
        "delivery",
        description="Parcels and shipping",
        instructions="You are delivery. You handle parcels and shipping. Be brief.",
        tools=[track],
    ),
]
TOOLS = {agent.name: {tool.name for tool in agent.tools} for agent in AGENTS}


class Watch(Hooks):
    """Keeps a conversation's requests, as the engine made them and as they went on the wire."""

    def __init__(self):
        self.requests, self.bodies = [], []

    def before_model(self, ctx, request):
        self.requests.append(request)

    async def sent(self, request):
        self.bodies.append(json.loads(request.content))


def breaches(pattern, events, bodies):
    """What `violations` cannot know of one streamed turn: its pattern, its stream and the wire."""
    holder, streamed, ended = events[0].agent, "", events[-1]
    for event in events:
        match event.type:
            case "model_called":
                streamed = ""
            case "text_delta":
                streamed += event.text
            case "model_replied" if streamed.strip() != event.text.strip():
                yield "the streamed text is not the reply's"
            case "tool_started" if event.tool not in TOOLS[event.agent]:
                yield f"{event.agent} ran {event.tool}"
            case "transferred" if pattern is Handoff:
                holder = event.target
            case "transferred" if event.source != "desk":
                yield f"the member {event.source} made a transfer"
    if ended.status not in LEGAL or ended.owner != holder:
        yield f"the turn ended {ended.status} with {ended.owner} as owner"
    for body in bodies:
        try:
            endpoint_rules.check("ollama", "chat", body, {}, SETTINGS)
        except endpoint_rules.Refused as rule:
            yield f"an invalid request: {rule}"


async def trial(pattern, model, watch, log):
    tally, store = Counter(), MemoryStore()

    def start():
        team = pattern(AGENTS[0], AGENTS[1:])
        return Runner(team, model=model, limits=LIMITS, store=store, hooks=[watch])

    runner = start()
    for number, turns in enumerate(CONVERSATIONS):
        conversation, owner = f"{pattern.__name__}-{number}", "desk"
        watch.requests.clear()
        for text, expected in turns:
            watch.bodies.clear()
            async with runner.stream(text, conversation=conversation) as stream:
                events = [event async for event in stream]
            stored = await runner.events(conversation)
            found = violations(stored, watch.requests, LIMITS)
            found += breaches(pattern, events, watch.bodies)
            if (await start().state(conversation)).owner != events[-1].owner:
                found.append("folding the log gives another owner")
            path = [owner, *(e.target for e in events if e.type in ("transferred", "returned"))]
            tally.update({"turns": 1, events[-1].status: 1, "breaches": len(found)})
            tally.update({"model calls": len(watch.bodies)})
            if owner != expected:
                right = path[1:2] == [expected]
                tally.update({"needed a transfer": 1, "routed": len(path) > 1, "rightly": right})
            print(f"{conversation}: {text} {' → '.join(path)}: {events[-1].status}", *found)
            owner = events[-1].owner
        log.writelines(event.model_dump_json() + "\n" for event in stored)
        log.flush()
    return tally


async def main(name, base_url, events_file):
    watch = Watch()
    http = openai.DefaultAsyncHttpxClient(event_hooks={"request": [watch.sent]})
    async with openai.AsyncOpenAI(base_url=base_url, api_key="none", http_client=http) as client:
        model = OpenAIModel(name, client=client, profile="ollama", max_retries=0, **SETTINGS)
        with open(events_file, "w", encoding="utf-8") as log:
            tallies = {p: await trial(p, model, watch, log) for p in (Router, Supervisor, Handoff)}
    for pattern, tally in tallies.items():
        print(f"{pattern.__name__:<10}", ", ".join(f"{n} {what}" for what, n in tally.items()))
    # A server that is down fails every turn legally, and would show nothing.
    return any(tally["breaches"] or not tally["replied"] for tally in tallies.values())


if __name__ == "__main__":
    if len(sys.argv) != 4:
        sys.exit(__doc__)
    sys.exit(anyio.run(main, *sys.argv[1:]))
