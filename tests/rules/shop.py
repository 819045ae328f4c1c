"""A small shop, and a conversation with it that a test plays one reply at a time."""

import anyio

from batonpass import Agent, Runner, ToolError, call, tool, transfer
from batonpass.core.errors import OutcomeUnknown
from batonpass.rules import only_if, result_of
from batonpass.testing import ScriptedModel, audit

ORDER = result_of(["get_order", "cancel"], same="order_id")
PENDING = only_if("cancel", lambda order: order["status"] == "pending", "Too late", order=ORDER)


def get(order_id="A", **more):
    return call("get_order", order_id=order_id, **more)


def cancel(order_id="A", **more):
    return call("cancel", order_id=order_id, **more)


def refund(amount=1, order_id="A", **more):
    return call("refund", order_id=order_id, amount=amount, **more)


class Shop:
    """Its tools check nothing themselves. `end` makes one fail, and `lag` makes it finish late."""

    def __init__(self):
        self.status = {"A": "pending", "B": "pending", "S": "shipped"}
        self.cancelled = []
        self.refunded = []

    async def find_user(self, name: str):
        return name

    async def get_order(self, order_id: str, end: str = "ok", lag: int = 0):
        return await ending(self.order(order_id), end, lag)

    async def latest_order(self, which: str = "A", end: str = "ok", lag: int = 0):
        return await ending(self.order(which), end, lag)

    async def cancel(self, order_id: str, end: str = "ok", lag: int = 0):
        if end != "error":
            self.cancelled.append(order_id)
            self.status[order_id] = "cancelled"
        return await ending(self.order(order_id), end, lag)

    async def ship(self, which: str, end: str = "ok", lag: int = 0):
        if end != "error":
            self.status[which] = "shipped"
        return await ending(self.order(which), end, lag)

    async def refund(self, order_id: str, amount: float = 900, end: str = "ok"):
        self.refunded.append(amount)
        return await ending("Refunded.", end, 0)

    async def log_case(self, end: str = "ok"):
        return await ending("Logged.", end, 0)

    def order(self, order_id):
        return {"order_id": order_id, "user_id": "ann", "status": self.status[order_id]}

    def agent(self, name="desk", **options):
        """`options` gives, by a tool's name, the arguments of `tool`."""
        names = ("find_user", "get_order", "latest_order", "cancel", "ship", "refund", "log_case")
        return Agent(name, tools=[tool(**options.get(n, {}))(getattr(self, n)) for n in names])


async def ending(value, end, lag):
    for _ in range(lag):
        await anyio.lowlevel.checkpoint()
    if end == "error":
        raise ToolError("It failed.")
    if end == "unknown":
        raise OutcomeUnknown("The line went dead.")
    return transfer("other") if end == "transfer" else value


class Chat:
    """One conversation. After every turn, its log must pass an audit of the enforced rules."""

    def __init__(self, team, *rules, **options):
        self.runner = Runner(team, model=ScriptedModel({}), rules=rules, **options)
        self.audited = True

    def turn(self, *replies, input="Hello.", **script):
        """`desk` gives `replies`, and then says that it is done."""
        self.model = ScriptedModel({"desk": [*replies, "Done."], **script})
        self.runner.model.respond = self.model.respond
        result = self.runner.run_sync(input, conversation="c")
        if self.audited:
            assert audit(self.log(), self.runner.rules, data=self.runner.data) == []
        return result

    def send(self, command, *replies, **script):
        return self.turn(*replies, input=command, **script)

    def log(self):
        return anyio.run(self.runner.events, "c")

    def pending(self):
        return anyio.run(self.runner.state, "c").approvals

    def restart(self, **changes):
        self.runner = self.runner.replace(**changes)

    def crash(self, store, *, during):
        """Go on in `store`, from the log as it stood when `during` had last started."""
        log = self.log()
        start = max(e.seq for e in log if e.type == "tool_started" and e.tool == during)

        async def copy():
            async with store.hold("c", wait=1, on_cancel=lambda: None) as lease:
                await lease.append(log[:start])

        anyio.run(copy)
        self.restart(store=store)


def finished(result, name=None):
    """The results of a turn's calls, in the order in which the calls were made."""
    ends = [e for e in result.events if e.type == "tool_finished" and name in (None, e.tool)]
    return sorted(ends, key=lambda event: event.call)


def statuses(result, name=None):
    return [event.status for event in finished(result, name)]


def starts(result):
    return [event for event in result.events if event.type == "tool_started"]


def most_at_once(result):
    running, most = set(), 0
    for event in result.events:
        if event.type == "tool_started":
            running.add(event.call)
        elif event.type == "tool_finished":
            running.discard(event.call)
        most = max(most, len(running))
    return most
