"""A tiny shop in memory. Its tools enforce no policy at all: that is left to the rules."""

from typing import Any

from batonpass import ToolError

Record = dict[str, Any]


def _order(order_id: str, user_id: str, status: str) -> Record:
    return {
        "order_id": order_id,
        "user_id": user_id,
        "status": status,
        "items": [{"product_id": "kettle", "item_id": "kettle-1l", "price": 40.0}],
        "payment_history": [{"amount": 40.0, "payment_method_id": f"card_{user_id}"}],
    }


def _user(user_id: str) -> Record:
    methods = {f"card_{user_id}": {}, f"gift_card_{user_id}": {"balance": 5.0}}
    return {"user_id": user_id, "email": f"{user_id}@example.com", "payment_methods": methods}


def _find(table: Record, id: str) -> Record:
    if id not in table:
        raise ToolError(f"Nothing has the id {id}.")
    return dict(table[id])


class Shop:
    def __init__(self) -> None:
        self.users = {
            id: _user(id) | {"last_name": id, "zip": "10001"} for id in ("home", "office")
        }
        self.orders = {
            "W1": _order("W1", "home", "pending"),
            "W2": _order("W2", "home", "delivered"),
            "W3": _order("W3", "office", "pending"),
        }
        variants = {
            "kettle-1l": {"available": True, "price": 40.0},
            "kettle-2l": {"available": True, "price": 52.5},
            "kettle-3l": {"available": False, "price": 61.0},
        }
        self.products = {"kettle": {"product_id": "kettle", "variants": variants}}

    def _user_with(self, **fields: str) -> str:
        for id, user in self.users.items():
            if fields.items() <= user.items():
                return id
        raise ToolError("No customer has those details.")

    def _change(self, order_id: str, **changes: object) -> Record:
        self.orders[order_id] = _find(self.orders, order_id) | changes
        return self.orders[order_id]

    def find_user_id_by_email(self, email: str) -> str:
        """Identify the customer by their email address."""
        return self._user_with(email=email)

    def find_user_id_by_name_zip(self, first_name: str, last_name: str, zip: str) -> str:
        """Identify the customer by their name and zip code."""
        return self._user_with(last_name=last_name, zip=zip)

    def get_user_details(self, user_id: str) -> Record:
        """A customer's profile, with their payment methods and orders."""
        orders = [id for id, order in self.orders.items() if order["user_id"] == user_id]
        return _find(self.users, user_id) | {"orders": orders}

    def modify_user_address(self, user_id: str, address: str) -> Record:
        """Change a customer's default address."""
        self.users[user_id] = _find(self.users, user_id) | {"address": address}
        return self.get_user_details(user_id)

    def list_all_product_types(self) -> list[str]:
        """The id of every product."""
        return list(self.products)

    def get_product_details(self, product_id: str) -> Record:
        """A product's variants, with their prices and stock."""
        return _find(self.products, product_id)

    def get_order_details(self, order_id: str) -> Record:
        """An order's owner, status, items and payments."""
        return _find(self.orders, order_id)

    def cancel_pending_order(self, order_id: str, reason: str) -> Record:
        """Cancel an order."""
        return self._change(order_id, status="cancelled", reason=reason)

    def modify_pending_order_address(self, order_id: str, address: str) -> Record:
        """Send an order to another address."""
        return self._change(order_id, address=address)

    def modify_pending_order_payment(self, order_id: str, payment_method_id: str) -> Record:
        """Pay for an order in another way."""
        [paid] = _find(self.orders, order_id)["payment_history"]
        payments = [paid | {"payment_method_id": payment_method_id}]
        return self._change(order_id, payment_history=payments)

    def modify_pending_order_items(
        self, order_id: str, item_ids: list[str], new_item_ids: list[str], payment_method_id: str
    ) -> Record:
        """Swap items of an order that has not been sent."""
        return self._change(order_id, status="pending (items modified)", new_items=new_item_ids)

    def exchange_delivered_order_items(
        self, order_id: str, item_ids: list[str], new_item_ids: list[str], payment_method_id: str
    ) -> Record:
        """Swap items that have arrived."""
        return self._change(order_id, status="exchange requested", new_items=new_item_ids)

    def return_delivered_order_items(
        self, order_id: str, item_ids: list[str], payment_method_id: str
    ) -> Record:
        """Take items back, and refund them."""
        return self._change(order_id, status="return requested", returned=item_ids)
