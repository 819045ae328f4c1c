"""Four agents who serve a shop under the rules of policy.py.

batonpass check examples/retail/team.py --stays-possible cancel_pending_order
batonpass chat examples/retail/team.py --model NAME
"""

from backend import Shop
from policy import rules

from batonpass import Agent, FunctionModel, Runner
from batonpass_patterns import Handoff

MANNER = (
    "Before any change, list its details and wait for the customer's yes. Make nothing up, and "
    "offer no opinions. Pass on what is not your work."
)


def desk(shop: Shop) -> Runner:
    accounts = Agent(
        "accounts",
        description="Identifies the customer, and keeps their profile",
        instructions=f"First identify the customer, even if they give a user id. {MANNER}",
        tools=[
            shop.find_user_id_by_email,
            shop.find_user_id_by_name_zip,
            shop.get_user_details,
            shop.modify_user_address,
        ],
    )
    orders = Agent(
        "orders",
        description="Looks up any order, and cancels or changes a pending one",
        instructions=f"Items can be swapped only once, so collect all swaps first. {MANNER}",
        tools=[
            shop.get_order_details,
            shop.cancel_pending_order,
            shop.modify_pending_order_address,
            shop.modify_pending_order_payment,
            shop.modify_pending_order_items,
        ],
    )
    returns = Agent(
        "returns",
        description="Returns and exchanges of delivered orders",
        instructions=f"An order is sent back only once, so collect all items first. {MANNER}",
        tools=[shop.return_delivered_order_items, shop.exchange_delivered_order_items],
    )
    catalogue = Agent(
        "catalogue",
        description="Products, prices and stock",
        instructions=MANNER,
        tools=[shop.list_all_product_types, shop.get_product_details],
    )
    model = FunctionModel(lambda request: "This example needs a model. Pass --model NAME.")
    return Runner(Handoff(accounts, [orders, returns, catalogue]), model=model, rules=rules)


team = desk(Shop())
