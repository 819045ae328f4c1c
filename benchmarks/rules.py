"""What ten enforced data rules add to a turn's CPU. Exits 1 if that is over a quarter."""

import asyncio
import sys
import time
from collections.abc import Callable, Sequence
from itertools import count
from typing import Any

import batonpass as bp
from batonpass.rules import Rule, at_most, only_after, only_if, result_of, total_at_most

MOST = 1.25
ROUNDS = 40
TURNS = 10  # in each round
ANSWER = "Your refund is on its way."

order = result_of(["get_order", "refund"], same="order_id")
as_found = result_of("get_order", same="order_id", keep="first")
RULES = [
    only_if("refund", lambda order: order["status"] == "delivered", "delivered", order=order),
    only_if("refund", lambda order: not order["disputed"], "not disputed", order=order),
    only_if("refund", lambda order: order["days"] <= 30, "within 30 days", order=order),
    only_if("refund", lambda order, amount: amount <= order["total"], "paid", order=order),
    only_if("refund", lambda first, card: card == first["card"], "same card", first=as_found),
    only_if("refund", lambda first: first["refunded"] == 0, "never refunded", first=as_found),
    only_after("refund", "get_order", same="order_id"),
    at_most(1, "refund", same="order_id"),
    total_at_most(100, "refund", "amount", same="order_id"),
    total_at_most(1_000_000, "refund", "amount"),
]


async def get_order(order_id: str) -> dict[str, Any]:
    """Look up an order."""
    return {
        "order_id": order_id,
        "status": "delivered",
        "disputed": False,
        "days": 12,
        "total": 80,
        "refunded": 0,
        "card": "visa",
    }


async def refund(order_id: str, amount: int, card: str) -> dict[str, Any]:
    """Refund part of an order."""
    return await get_order(order_id) | {"refunded": amount}


async def reply(request: bp.Request) -> bp.Reply:
    """Look up the order that the user names, refund it, and say so."""
    last = request.messages[-1]
    if last.role == "user":
        return bp.call("get_order", order_id=request.user_text)
    if '"refunded":0' in last.text:
        return bp.call("refund", order_id=request.user_text, amount=20, card="visa")
    return bp.say(ANSWER if '"refunded":20' in last.text else last.text)


class Desk:
    """A runner whose every turn is about a new order."""

    def __init__(self, rules: Sequence[Rule[Any]], conversation: Callable[[int], str]) -> None:
        agent = bp.Agent("desk", instructions="desk", tools=[get_order, refund])
        self.runner = bp.Runner(agent, model=bp.FunctionModel(reply), rules=rules)
        self.conversation = conversation
        self.orders = count()

    async def play(self, turns: int) -> float:
        """Milliseconds of process CPU a turn."""
        start = time.process_time()
        for _ in range(turns):
            number = next(self.orders)
            result = await self.runner.run(f"W{number}", conversation=self.conversation(number))
            assert result.reply == ANSWER, result.reply
        return (time.process_time() - start) / turns * 1000


async def compare(conversation: Callable[[int], str], earlier: int) -> tuple[float, float]:
    """The best round without rules and with them. They alternate, so that noise hits both."""
    free, guarded = Desk([], conversation), Desk(RULES, conversation)
    await free.play(earlier)
    await guarded.play(earlier)
    rounds = [(await free.play(TURNS), await guarded.play(TURNS)) for _ in range(ROUNDS)]
    return min(ms for ms, _ in rounds), min(ms for _, ms in rounds)


async def main() -> int:
    print("| Conversation | No rules, ms | Ten rules, ms | Ratio |\n" + "|---" * 4 + "|")
    ratios = []
    for title, (free, guarded) in [
        ("Fresh", await compare(str, earlier=20)),
        ("After 1,000 look-ups", await compare(lambda _: "long", earlier=1000)),
    ]:
        ratios.append(guarded / free)
        print(f"| {title} | {free:.3f} | {guarded:.3f} | {guarded / free:.2f} |")
    return int(max(ratios) > MOST)


if __name__ == "__main__":
    sys.exit(asyncio.run(main()))
