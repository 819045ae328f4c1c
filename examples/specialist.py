"""A supervisor that hands one part of its work to a sticky specialist.

The concierge delegates order lookups and replies itself. A warranty claim takes several turns, so
it hands that over, and the specialist keeps the conversation until the subject changes. The
orders are made up. Offline, the rules in `offline` stand in for a model.
"""

import re

from batonpass import Agent, FunctionModel, Reply, Request, Runner, ToolError, call, say, transfer
from batonpass_patterns import Handoff, Supervisor

ORDERS = {"1042": "arrives on Friday", "1043": "was delivered on Monday"}
MONTHS_COVERED = {"kettle": 24, "lamp": 12}


def track_order(number: str) -> str:
    """Say where an order is."""
    if number not in ORDERS:
        raise ToolError(f"There is no order {number}.")
    return f"Order {number} {ORDERS[number]}."


def check_warranty(product: str, age_in_months: int) -> str:
    """Say whether a product is still under warranty."""
    if product not in MONTHS_COVERED:
        raise ToolError(f"We sell only: {', '.join(MONTHS_COVERED)}.")
    verdict = "is covered" if age_in_months <= MONTHS_COVERED[product] else "is no longer covered"
    return f"Your {product} {verdict}: its warranty lasts {MONTHS_COVERED[product]} months."


concierge = Agent(
    "concierge",
    description="Orders, and anything but warranty claims.",
    instructions="Have orders looked up, then reply. Hand warranty claims to the specialist.",
)
orders = Agent("orders", description="Tracks an order by its number.", tools=[track_order])
warranty = Agent(
    "warranty",
    description="Handles a claim for a broken product from start to finish.",
    instructions="Ask which product it is and how old, then check its warranty. "
    "Hand any other subject back to the concierge.",
    tools=[check_warranty],
)


def offline(request: Request) -> Reply:
    text, last = request.user_text.lower(), request.messages[-1]
    order = re.search(r"order #?(\d+)", text)
    if last.role == "tool":
        return say(last.text)
    if request.agent == "orders" and order:
        return call("track_order", number=order[1])
    if request.agent == "concierge":
        if order:
            return transfer("orders", f"Track order {order[1]}.")
        claim = re.search("broke|warranty", text)
        return transfer("warranty") if claim else say("Ask me about an order or a warranty.")
    if order:
        return transfer("concierge")
    said = " ".join(m.text for m in request.messages if m.role == "user" and m.text[0] != "[")
    products = re.findall("|".join(MONTHS_COVERED), said.lower())
    if not products:
        return say(f"Which product is it: {' or '.join(MONTHS_COVERED)}?")
    if age := re.search(r"\d+", text):
        return call("check_warranty", product=products[-1], age_in_months=age[0])
    return say(f"How many months old is the {products[-1]}?")


# The lead of an inner pattern has the outer pattern's targets too.
team = Runner(Handoff(Supervisor(concierge, [orders]), [warranty]), model=FunctionModel(offline))

if __name__ == "__main__":
    from command_line import arguments, talk

    sample = ["Where is order 1042?", "My kettle is broken.", "18 months", "And order 1043?"]
    talk(team, arguments(__doc__, *sample).parse_args())
