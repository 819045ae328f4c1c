"""Requests for the tests that call a model without a runner."""

from dataclasses import replace

from batonpass.core.messages import Message, Request, ToolSpec

LOOKUP = ToolSpec("lookup", "Find an order.", {"type": "object", "properties": {}})


def ask(*later, tools=(LOOKUP,)):
    """A request with instructions, a user message and then `later`."""
    return Request("agent", [Message("system", "Help."), Message("user", "Hi"), *later], tools)


def played(reply, first_id=0):
    """The messages that the engine adds for `reply`: the reply, and a result for each call."""
    calls = tuple(replace(c, id=f"{n:09x}") for n, c in enumerate(reply.calls, first_id))
    results = [Message("tool", "done", call_id=call.id) for call in calls]
    return [Message("assistant", reply.text, calls, native=reply.native), *results]
