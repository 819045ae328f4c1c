"""Keeps users apart on a server that has state. All of this runs in one event loop."""

import math
from collections import Counter, OrderedDict
from collections.abc import AsyncIterator, Callable, Hashable
from contextlib import asynccontextmanager
from typing import Any, TypeAlias

from mcp import types

from batonpass.core.team.tool_context import ToolContext
from batonpass.integrations.headers import Headers
from batonpass.integrations.mcp.session import Session
from batonpass.runtime.bell import Bell

CONVERSATIONS_REMEMBERED = 100_000
BUSY_PROGRAMS = 32

Holder: TypeAlias = Callable[[ToolContext[Any]], Hashable]
"""Whose session a call is made in. None stands for the app's own, which also lists the tools."""


class UserSessions:
    """A session for each user and set of headers. None ever passes to another user.

    Args:
        new_session: Makes a session that sends the given headers.
        max_idle: How many stay open with no call under way.
        holder: Calls for which it gives the same share a session.
        is_program: Whether each session is a process of ours, and so is dear.
    """

    def __init__(
        self,
        new_session: Callable[[Headers], Session],
        max_idle: int,
        holder: Holder,
        *,
        is_program: bool,
    ) -> None:
        self._new_session, self._max_idle, self._holder = new_session, max_idle, holder
        self._is_program = is_program
        self._max_busy = max(BUSY_PROGRAMS, max_idle) if is_program else math.inf
        self._call_ended = Bell()
        self._sessions = OrderedDict[Hashable, Session]()  # the least recently used first
        self._calls: Counter[Hashable] = Counter()
        # By conversation, the number of the session that answered its last call here, and the turn.
        self._answered_by = OrderedDict[Hashable, tuple[int, int]]()

    async def list_tools(self, headers: Headers) -> list[types.Tool]:
        async with self._use(None, headers) as session:
            return await session.list_tools()

    async def call(
        self,
        tool: str,
        arguments: dict[str, Any],
        ctx: ToolContext[Any] | None,
        headers: Headers,
        last_use: int,
    ) -> tuple[types.CallToolResult, bool]:
        """The result, and whether the conversation's last one came from another session.

        `last_use` is the latest turn in which, by its log, any process used this server for it.
        """
        async with self._use(ctx, headers) as session:
            result, link = await session.call(tool, arguments)
        if ctx is None or link.stateless:
            return result, False
        conversation = _conversation(ctx)
        before, turn = self._answered_by.pop(conversation, (link.number, 0))
        self._answered_by[conversation] = link.number, ctx._turn
        if len(self._answered_by) > CONVERSATIONS_REMEMBERED:
            self._answered_by.popitem(last=False)
        return result, before != link.number or turn < last_use

    @asynccontextmanager
    async def _use(self, ctx: ToolContext[Any] | None, headers: Headers) -> AsyncIterator[Session]:
        key = self._key(ctx, headers)
        while key not in self._calls and len(self._calls) >= self._max_busy:
            await self._call_ended.wait(self._call_ended.rings)
        if key not in self._sessions:
            self._sessions[key] = self._take_unused(headers) or self._new_session(headers)
        self._calls[key] += 1
        try:
            yield self._sessions[key]
        finally:
            self._calls -= Counter([key])
            self._sessions.move_to_end(key)
            idle = [other for other in self._sessions if other not in self._calls]
            for oldest in idle[: -self._max_idle]:
                self._sessions.pop(oldest).close()
            self._call_ended.ring()

    def _take_unused(self, headers: Headers) -> Session | None:
        """The process that only listed the tools, so that one conversation starts no second."""
        key = self._key(None, headers)
        listing = self._sessions.get(key)
        if self._is_program and listing and not listing.was_called and key not in self._calls:
            return self._sessions.pop(key)
        return None

    def _key(self, ctx: ToolContext[Any] | None, headers: Headers) -> Hashable:
        """The session that lists the tools serves users only while it can hold nothing for them."""
        sent = frozenset(headers.items())
        listing = self._sessions.get((None, sent))
        if ctx is None or (listing and listing.is_open_and_stateless):
            return None, sent
        return self._holder(ctx), sent


def _user_or_conversation(ctx: ToolContext[Any]) -> Hashable:
    return _conversation(ctx) if ctx.user is None else ctx.user


def _conversation(ctx: ToolContext[Any]) -> Hashable:
    """Its id and when it began, since an id can be used again after a deletion or on two stores."""
    born, _, _ = ctx._call.partition(":")
    return ctx.conversation, born


HOLDERS: dict[str, Holder] = {
    "user": _user_or_conversation,
    "conversation": _conversation,
    "everyone": lambda ctx: None,
}
