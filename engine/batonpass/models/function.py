"""Plain code as a model."""

import inspect
from collections.abc import Awaitable, Callable

from batonpass.core.errors import ModelError
from batonpass.core.messages import Reply, Request


class FunctionModel:
    """A model whose replies come from `fn(request)`, which returns a `Reply` or a string.

    A synchronous `fn` runs in the event loop, so make one that waits for anything `async`.

    Args:
        name: What events and prices call it.
    """

    def __init__(
        self, fn: Callable[[Request], Reply | str | Awaitable[Reply | str]], name: str = "function"
    ) -> None:
        self.name = name
        self._fn = fn

    async def respond(self, request: Request, on_text: Callable[[str], None] | None) -> Reply:
        reply = self._fn(request)
        if not isinstance(reply, Reply) and inspect.isawaitable(reply):
            reply = await reply
        if isinstance(reply, Reply):
            return reply
        if isinstance(reply, str):
            return Reply(reply)
        raise ModelError(
            f"The function behind {request.agent!r} returned {type(reply).__name__}. "
            "Return say(...), call(...) or transfer(...)."
        )
