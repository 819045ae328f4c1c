"""A shop's support desk: the same three agents and one person, under three patterns.

batonpass chat examples/support_desk/team.py                    # Handoff
batonpass chat examples/support_desk/team.py:router
batonpass chat examples/support_desk/team.py:supervisor --model NAME
"""

import os
from functools import lru_cache

from pydantic import BaseModel
from shop import Shop
from stand_in import stand_in

from batonpass import Agent, FunctionModel, Human, Pattern, Runner, ToolContext, ToolError, tool
from batonpass.rules import only_after
from batonpass_patterns import Handoff, Router, Supervisor


class Customer(BaseModel):
    """What the desk remembers of a conversation. It is in the log, so it survives a restart."""

    verified_emails: set[str] = set()


Context = ToolContext[Shop, Customer]


@tool(idempotent=True)
def verify_identity(ctx: Context, order_id: str, email: str) -> dict[str, bool]:
    """Check that the customer knows the email address that an order was placed with."""
    on_order = ctx.deps.email(order_id)
    if email.strip().lower() != on_order:
        raise ToolError(f"That email address is not the one on order {order_id}.")
    ctx.add(verified_emails={on_order})
    return {"verified": True}


@tool(idempotent=True)
def look_up_order(ctx: Context, order_id: str) -> dict[str, str | float]:
    """An order's item, and the dollars paid and refunded so far."""
    return ctx.deps.invoice(order_id)


@tool(approval=lambda amount, **_: amount > 100, idempotent=True)
def issue_refund(ctx: Context, order_id: str, amount: float) -> dict[str, float]:
    """Refund `amount` dollars of an order to its original payment method."""
    if ctx.deps.email(order_id) not in ctx.data.verified_emails:
        raise ToolError(f"Order {order_id} is not a verified customer's.")
    ctx.deps.refund(order_id, amount, key=ctx.idempotency_key)
    return {"refunded": amount}


@tool(idempotent=True)
def track_parcel(ctx: Context, order_id: str) -> dict[str, str]:
    """Where an order's parcel is, and when it is due."""
    return ctx.deps.parcel(order_id)


MANNER = (
    " Be brief. Ask for what is missing, and never guess an order number, an address or a result."
    " Pass on what is not your work if you can; if you cannot, say what is left undone."
)

intake = Agent(
    "intake",
    description="Greets the customer and finds out what they need",
    instructions="You are the front of a shop's support desk. Pass each request to the colleague "
    "who handles it, with the order number and email address if you have them. Pass anything "
    "that no agent handles to the operator. If colleagues answer you, tell the customer.",
)
billing = Agent(
    "billing",
    description="Refunds, invoices and charges",
    instructions="You handle refunds and invoices. Before a refund, verify the customer with the "
    "order number and their email address, and look up how much is left to refund." + MANNER,
    tools=[verify_identity, look_up_order, issue_refund],
)
delivery = Agent(
    "delivery",
    description="Where a parcel is and when it will arrive",
    instructions="You track parcels by their order number." + MANNER,
    tools=[track_parcel],
)
operator = Human("operator", description="A person, for anything else or when asked for")

rules = [only_after("issue_refund", "verify_identity")]


def desk(pattern: Pattern) -> Runner:
    """Run `pattern` with the rules enforced and a fresh shop for each conversation."""

    @lru_cache(maxsize=1000)
    def shop_for(conversation: str) -> Shop:
        return Shop()

    path = os.environ.get("SUPPORT_DESK_SHOP")  # One shop for all, which outlives the process.
    shared = Shop(path) if path else None
    return Runner(
        pattern,
        model=FunctionModel(stand_in, name="rule-based"),  # --model replaces this.
        rules=rules,
        data=Customer,
        deps_factory=lambda conversation: shared or shop_for(conversation),
    )


ABOUT = 'A shop\'s support desk. Try "Refund order 1042, I am home@example.com" or "Where is 1043?"'
members: list[Agent | Human] = [billing, delivery, operator]

router = desk(Router(intake, members, fallback="operator", description=ABOUT))
supervisor = desk(Supervisor(intake, members, description=ABOUT))
handoff = desk(Handoff(intake, members, description=ABOUT))
team = handoff
