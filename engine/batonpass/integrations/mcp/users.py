"""Keeps users apart on a server that has state. All of this runs in one event loop."""

from collections import Counter, OrderedDict
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from typing import Any, TypeAlias

from mcp import types

from batonpass.core.team.tool_context import ToolContext
from batonpass.integrations.headers import Headers
from batonpass.integrations.mcp.session import Session

CONVERSATIONS_REMEMBERED = 100_000

Holder: TypeAlias = Callable[[ToolContext[Any]], Hashable]
"""Whose session a call is made in. None stands for the app's own, which also lists the tools."""


class UserSessions:
    """A session for each user and set of headers. None ever passes to another user.

    Args:
        new_session: Makes a session that sends the given headers.
        max_idle: How many stay open with no call under way.
        holder: Calls for which it gives the same share a session.
    """

    def __init__(
        self, new_session: Callable[[Headers], Session], max_idle: int, holder: Holder
    ) -> None:
        self._new_session, self._max_idle, self._holder = new_session, max_idle, holder
        self._sessions = OrderedDict[Hashable, Session]()  # the least recently used first
        self._calls: Counter[Hashable] = Counter()
        # By conversation, the number of the session that answered its last call.
        self._answered_by = OrderedDict[Hashable, int]()

    async def list_tools(self, headers: Headers) -> list[types.Tool]:
        with self._use(None, headers) as session:
            return await session.list_tools()

    async def call(
        self, tool: str, arguments: dict[str, Any], ctx: ToolContext[Any] | None, headers: Headers
    ) -> tuple[types.CallToolResult, bool]:
        """The result, and whether the conversation's last one came from another session."""
        with self._use(ctx, headers) as session:
            result, link = await session.call(tool, arguments)
        if ctx is None or link.stateless:
            return result, False
        conversation = _conversation(ctx)
        before = self._answered_by.pop(conversation, link.number)
        self._answered_by[conversation] = link.number
        if len(self._answered_by) > CONVERSATIONS_REMEMBERED:
            self._answered_by.popitem(last=False)
        return result, before != link.number

    @contextmanager
    def _use(self, ctx: ToolContext[Any] | None, headers: Headers) -> Iterator[Session]:
        key = self._key(ctx, headers)
        if key not in self._sessions:
            self._sessions[key] = self._new_session(headers)
        self._calls[key] += 1
        try:
            yield self._sessions[key]
        finally:
            self._calls -= Counter([key])
            self._sessions.move_to_end(key)
            idle = [other for other in self._sessions if other not in self._calls]
            for oldest in idle[: -self._max_idle]:
                self._sessions.pop(oldest).close()

    def _key(self, ctx: ToolContext[Any] | None, headers: Headers) -> Hashable:
        """The session that lists the tools serves users only while it can hold nothing for them."""
        sent = frozenset(headers.items())
        listing = self._sessions.get((None, sent))
        if ctx is None or (listing and listing.is_open_and_stateless):
            return None, sent
        return self._holder(ctx), sent


def user_or_conversation(ctx: ToolContext[Any]) -> Hashable:
    return _conversation(ctx) if ctx.user is None else ctx.user


def _conversation(ctx: ToolContext[Any]) -> Hashable:
    """Its id and when it began, since an id can be used again after a deletion or on two stores."""
    born, _, _ = ctx._call.partition(":")
    return ctx.conversation, born


HOLDERS: dict[str, Holder] = {
    "user": lambda ctx: ctx.user,
    "conversation": _conversation,
    "everyone": lambda ctx: None,
}
