"""A shop's policy as rules. The sentences that only a reader can judge stay in the instructions."""

from typing import Any

from batonpass.rules import at_most, only_after, only_if, result_of

Record = dict[str, Any]
Ids = list[str]

FIND_USER = ["find_user_id_by_email", "find_user_id_by_name_zip"]
CANCEL, READDRESS = "cancel_pending_order", "modify_pending_order_address"
REPAY, SWAP = "modify_pending_order_payment", "modify_pending_order_items"
RETURN, EXCHANGE = "return_delivered_order_items", "exchange_delivered_order_items"
CHANGE_ORDER = [CANCEL, READDRESS, REPAY, SWAP, RETURN, EXCHANGE]
OF_PROFILE = ["get_user_details", "modify_user_address"]
REASONS = ("no longer needed", "ordered by mistake")

user = result_of(FIND_USER, keep="first")
order = result_of(["get_order_details", *CHANGE_ORDER], same="order_id")
profile = result_of(OF_PROFILE)
products = result_of("get_product_details", keep="all")


def variants(products: list[Record]) -> Record:
    return {id: p | variant for p in products for id, variant in p["variants"].items()}


def swaps_are_alike(item_ids: Ids, new_item_ids: Ids, order: Record, products: Any) -> bool:
    product_of = {item["item_id"]: item["product_id"] for item in order["items"]}
    stock = {id: v["product_id"] for id, v in variants(products).items() if v["available"]}
    return len(item_ids) == len(new_item_ids) and all(
        old != new and new in stock and stock[new] == product_of.get(old)
        for old, new in zip(item_ids, new_item_ids, strict=True)
    )


def gift_card(method: str, profile: Record | None) -> Any:
    """That gift card, if it is in the customer's profile and the profile has been looked up."""
    return method.startswith("gift_card") and profile and profile["payment_methods"].get(method)


def covers(method: str, due: float, profile: Record | None) -> bool:
    card = gift_card(method, profile)
    return card["balance"] >= due if card else not method.startswith("gift_card")


def can_pay_difference(order: Record, products: Any, profile: Any = None, **call: Any) -> bool:
    old = {item["item_id"]: item["price"] for item in order["items"]}
    new = {id: variant["price"] for id, variant in variants(products).items()}
    due = sum(new.get(id, 0) for id in call["new_item_ids"])
    due -= sum(old.get(id, 0) for id in call["item_ids"])
    return covers(call["payment_method_id"], round(due, 2), profile)


def can_pay_anew(payment_method_id: str, order: Record, profile: Any = None) -> bool:
    paid = order["payment_history"][0]
    is_another = payment_method_id != paid["payment_method_id"]
    return is_another and covers(payment_method_id, paid["amount"], profile)


def refund_goes_home(payment_method_id: str, order: Record, profile: Any = None) -> bool:
    paid_with = order["payment_history"][0]["payment_method_id"]
    return payment_method_id == paid_with or bool(gift_card(payment_method_id, profile))


# fmt: off
rules = [
    only_after(["get_order_details", "get_product_details"], FIND_USER),
    only_if(OF_PROFILE, lambda user_id, user: user_id == user,
            "You serve one customer, and that is another", user=user),
    only_if(CHANGE_ORDER, lambda order, user: order["user_id"] == user,
            "It is not their order", order=order, user=user),
    only_if([CANCEL, READDRESS, REPAY, SWAP], lambda order: order["status"] == "pending",
            "Only a pending order can be changed", order=order),
    only_if([RETURN, EXCHANGE], lambda order: order["status"] == "delivered",
            "Only a delivered order can be sent back", order=order),
    only_if(CANCEL, lambda reason: reason in REASONS,
            f"The reason must be one of {REASONS}"),
    only_if([SWAP, EXCHANGE], swaps_are_alike,
            "Each new item must be another variant of its product, looked up and in stock",
            order=order, products=products),
    only_if([SWAP, EXCHANGE], can_pay_difference,
            "A gift card must be in their profile, looked up, and cover the difference",
            order=order, profile=profile, products=products),
    only_if(RETURN, refund_goes_home,
            "A refund goes to the method that paid, or to a gift card in their profile, looked up",
            order=order, profile=profile),
    only_if(REPAY, can_pay_anew,
            "The method must be a new one. A gift card must be looked up, and cover the order",
            order=order, profile=profile),
    at_most(1, [SWAP, EXCHANGE], same="order_id"),
]
# fmt: on

# These are not enforced. `check` proves that they follow from the rules and the team.
promises = [
    only_after([*CHANGE_ORDER, "modify_user_address"], FIND_USER),
    only_after(CANCEL, "get_order_details", same="order_id"),
]
