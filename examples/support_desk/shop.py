"""The shop's SQLite database: orders, parcels and refunds. It knows nothing of agents."""

import sqlite3
import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager

from batonpass import ToolError

SETUP = """
CREATE TABLE IF NOT EXISTS orders (
    id TEXT PRIMARY KEY, email TEXT, item TEXT, cents INTEGER, parcel TEXT);
CREATE TABLE IF NOT EXISTS refunds (key TEXT PRIMARY KEY, order_id TEXT, cents INTEGER);
INSERT OR IGNORE INTO orders VALUES
    ('1042', 'home@example.com', 'kettle', 3990, 'delivered on Monday'),
    ('1043', 'home@example.com', 'desk lamp', 2450, 'in transit, due on Friday'),
    ('1044', 'home@example.com', 'espresso machine', 34900, 'delivered on Tuesday'),
    ('1051', 'office@example.com', 'chair', 18900, 'being packed, due next week'),
    ('1052', 'office@example.com', 'keyboard', 7900, 'delayed at the depot, due on Saturday');
"""


class Shop:
    """A database at `path`, stocked with five orders when it is new."""

    def __init__(self, path: str = ":memory:") -> None:
        # Plain tools run in threads, and the calls of one reply run at once.
        self._lock = threading.Lock()
        self._db = sqlite3.connect(path, check_same_thread=False)
        self._db.row_factory = sqlite3.Row
        self._db.executescript(SETUP)
        weakref.finalize(self, self._db.close)

    def invoice(self, order_id: str) -> dict[str, str | float]:
        with self._order(order_id) as order:
            paid, refunded = order["cents"] / 100, order["refunded"] / 100
            return {"item": order["item"], "paid": paid, "refunded": refunded}

    def parcel(self, order_id: str) -> dict[str, str]:
        with self._order(order_id) as order:
            return {"item": order["item"], "status": order["parcel"]}

    def email(self, order_id: str) -> str:
        with self._order(order_id) as order:
            return str(order["email"])

    def refund(self, order_id: str, amount: float, key: str) -> None:
        """Pay `amount` back. A `key` that has been used pays nothing more."""
        with self._order(order_id) as order:
            if self._db.execute("SELECT 1 FROM refunds WHERE key = ?", (key,)).fetchone():
                return
            cents, left = round(amount * 100), order["cents"] - order["refunded"]
            if not 0 < cents <= left:
                raise ToolError(
                    f"${amount:.2f} cannot be refunded: order {order['id']} has "
                    f"${left / 100:.2f} left."
                )
            self._db.execute("INSERT INTO refunds VALUES (?, ?, ?)", (key, order["id"], cents))

    @contextmanager
    def _order(self, order_id: str) -> Iterator[sqlite3.Row]:
        """The order's row, inside a transaction that no other writer can enter."""
        with self._lock, self._db:
            self._db.execute("BEGIN IMMEDIATE")
            order = self._db.execute(
                "SELECT *, (SELECT coalesce(sum(cents), 0) FROM refunds WHERE order_id = id)"
                " AS refunded FROM orders WHERE id = ?",
                (order_id.strip().removeprefix("#"),),
            ).fetchone()
            if order is None:
                raise ToolError(f"There is no order {order_id}.")
            yield order
