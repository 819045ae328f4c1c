"""The one scripted model and tool that every contender runs, and the count of what they did."""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Literal

QUESTION = "Where is the refund for order 1042?"
ANSWER = "Your refund was sent yesterday."
FOUND = "refunded yesterday"
MEMBERS = {"research": "Notes on the order.", "writer": "A draft of the reply."}
CONNECTIONS = 8  # to PostgreSQL

Step = tuple[Literal["transfer", "lookup", "say"], str]
# A contender is a function that opens a conversation; that gives a function that plays one turn.
Turn = Callable[[], Awaitable[str]]
Open = Callable[[], Turn]


@dataclass
class Script:
    latency: float = 0.0
    done: Counter[str] = field(default_factory=Counter)

    async def reply(self, agent: str, result: str | None) -> Step:
        """What `agent` does next. `result` is its last message, if that is a tool's result."""
        self.done["model"] += 1
        if self.latency:
            await asyncio.sleep(self.latency)
        if agent == "triage":
            return "transfer", "billing"
        if agent == "billing":
            return ("say", ANSWER) if result == FOUND else ("lookup", "1042")
        if agent in MEMBERS:
            return "say", MEMBERS[agent]
        if result == MEMBERS["writer"]:
            return "say", ANSWER
        return "transfer", "writer" if result == MEMBERS["research"] else "research"

    def tool(self) -> Callable[[str], Awaitable[str]]:
        async def lookup(order_id: str) -> str:
            """Look up an order."""
            self.done["tool"] += 1
            return FOUND

        return lookup
