"""Code that runs around model calls, tools and transfers. Guardrails are written as hooks."""

from collections.abc import Awaitable
from typing import Any, TypeAlias, TypeVar

from batonpass.core.errors import BatonpassError
from batonpass.core.log.events import Event, Transferred
from batonpass.core.messages import Reply, Request
from batonpass.core.team.tool_context import ToolContext

T = TypeVar("T")
Later: TypeAlias = T | Awaitable[T]


class Refuse(BatonpassError):
    """Raise this in a hook to refuse what it was shown. The text is the reason given."""


class Hooks:
    """Override any of these, as plain or async methods. Returning None changes nothing."""

    def before_turn(self, ctx: ToolContext[Any], text: str) -> Later[str | Reply | None]:
        """See a user's message before it is stored. Return other text to store in its place.

        Return `say(...)` to send that reply, or raise `Refuse` to stop the turn. After those two,
        no model ever sees the message, and whatever was pending stays so.
        """
        return None

    def before_model(
        self, ctx: ToolContext[Any], request: Request
    ) -> Later[Request | Reply | str | None]:
        """Return another request, or a reply to use in the model's place.

        `Refuse` stops the visit.
        """
        return None

    def after_model(self, ctx: ToolContext[Any], reply: Reply) -> Later[Reply | str | None]:
        """Return another reply. On `Refuse` the agent is asked once more, then stopped.

        While an agent has a hook with this method, its text streams only once it has passed.
        """
        return None

    def before_tool(
        self, ctx: ToolContext[Any], tool: str, arguments: dict[str, Any]
    ) -> Later[dict[str, Any] | None]:
        """Return other arguments, before any approval is asked. `Refuse` refuses the call."""
        return None

    def after_tool(self, ctx: ToolContext[Any], tool: str, result: str) -> Later[str | None]:
        """Return another result. `Refuse` withholds it, and the call counts as failed."""
        return None

    def before_transfer(
        self, ctx: ToolContext[Any], target: str, task: str | None
    ) -> Later[Reply | None]:
        """See a transfer that a model or a tool asks for, and return another `transfer(...)`.

        `Refuse` refuses it. Data that it writes is committed if the transfer happens.
        """
        return None

    def after_transfer(self, ctx: ToolContext[Any], event: Transferred) -> Later[None]:
        """See every transfer, once it is stored."""
        return None

    def on_event(self, ctx: ToolContext[Any], event: Event) -> Later[None]:
        """See every event, once it is stored."""
        return None
