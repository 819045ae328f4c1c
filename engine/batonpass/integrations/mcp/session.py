"""A session with one server, opened again when it is lost. All of this runs in one event loop."""

import logging
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Any, TypeAlias, TypeVar

import anyio
import httpx2
import mcp
from anyio.abc import TaskGroup, TaskStatus
from mcp import types

from batonpass.core.errors import OutcomeUnknown, ToolError
from batonpass.core.machine.draft import UNKNOWN
from batonpass.integrations.headers import Headers, without_secrets
from batonpass.integrations.mcp.transports import Link, Transport, TurnedAway

T = TypeVar("T")
Opener: TypeAlias = Callable[[Headers, Link], Transport]

MAX_PAGES = 1000
# The request was turned away whole. After any other error the tool may have run.
REJECTED = (types.INVALID_PARAMS, types.METHOD_NOT_FOUND)

logger = logging.getLogger("batonpass.mcp")


class Unreachable(Exception):
    """No session could be opened, so nothing was asked of the server."""


@dataclass
class OpenClient:
    client: mcp.Client
    link: Link
    # One event for each request under way, set when it ends.
    requests: set[anyio.Event] = field(default_factory=set)


class Session:
    def __init__(
        self, name: str, transport: Opener, timeout: float, tasks: TaskGroup, headers: Headers
    ) -> None:
        self._name, self._transport, self._timeout, self._tasks = name, transport, timeout, tasks
        self._headers = headers
        self._opening = anyio.Lock()
        self._open: OpenClient | None = None
        self.was_called = False

    @property
    def is_open_and_stateless(self) -> bool:
        return bool(self._open and self._open.link.stateless and not self._open.link.over.is_set())

    def close(self) -> None:
        if self._open:
            self._open.link.over.set()

    async def list_tools(self) -> list[types.Tool]:
        try:
            tools, _ = await self._request(self._all_pages)
        except Exception as error:
            raise ConnectionError(self._cause(error)) from None
        return tools

    async def call(self, tool: str, arguments: dict[str, Any]) -> tuple[types.CallToolResult, Link]:
        """Raises `OutcomeUnknown` if the call may have had its effect, and else `ToolError`."""
        self.was_called = True
        try:
            return await self._request(lambda client: client.call_tool(tool, arguments))
        except Exception as error:
            why = self._cause(error)
            if isinstance(error, mcp.MCPError) and error.code in REJECTED:
                raise ToolError(f"The MCP server refused the call: {why}") from None
            if isinstance(refusal := error.__cause__, TurnedAway):
                raise ToolError(f"The MCP server refused the call: {refusal}") from None
            if _never_sent(error):
                logger.warning("MCP server %r cannot be reached: %s", self._name, why)
                raise ToolError("Not run: the MCP server cannot be reached.") from None
            logger.warning("MCP server %r failed in %r: %s", self._name, tool, why)
            raise OutcomeUnknown(f"The MCP server failed. {UNKNOWN}") from None

    async def _all_pages(self, client: mcp.Client) -> list[types.Tool]:
        tools: dict[str, types.Tool] = {}
        cursor = None
        with anyio.fail_after(self._timeout):
            for _page in range(MAX_PAGES):
                # An empty cursor is a cursor, but some servers mean the end by it. Sent back,
                # it is then refused, or gives the first page again.
                try:
                    page = await client.list_tools(cursor=cursor, cache_mode="bypass")
                except mcp.MCPError as error:
                    if cursor == "" and error.code == types.INVALID_PARAMS:
                        return list(tools.values())
                    raise
                new = {tool.name: tool for tool in page.tools if tool.name not in tools}
                tools |= new
                repeats = not new and (bool(page.tools) or page.next_cursor == "")
                if page.next_cursor is None or (cursor == "" and repeats):
                    return list(tools.values())
                cursor = page.next_cursor
        raise ConnectionError(f"its list had not ended after {MAX_PAGES:,} pages")

    async def _request(self, send: Callable[[mcp.Client], Awaitable[T]]) -> tuple[T, Link]:
        """A request is sent again only if a restarted server did not know its session."""
        for _attempt in range(2):
            opened, ended = await self._connect(), anyio.Event()
            opened.requests.add(ended)
            try:
                return await send(opened.client), opened.link
            except mcp.SessionNotFoundError:
                opened.link.over.set()
            finally:
                opened.requests.remove(ended)
                ended.set()
        raise Unreachable("it does not know the session that it has just opened")

    async def _connect(self) -> OpenClient:
        if self._open and self.is_open_and_stateless:
            return self._open  # With no wait, in which it could be replaced by one that has state.
        try:
            with anyio.fail_after(self._timeout):
                async with self._opening:
                    if self._open is None or self._open.link.over.is_set():
                        self._open = await self._tasks.start(self._hold)
                    assert self._open
                    return self._open
        except Exception as error:
            raise Unreachable(self._cause(error)) from None

    async def _hold(self, task_status: TaskStatus[OpenClient]) -> None:
        """Keep a client open until it is over. The task that opens one must also close it."""
        opened, link = None, Link()
        try:
            transport = self._transport(self._headers, link)
            # The SDK's check on results would throw away the answer of a tool that has run.
            async with mcp.Client(transport, validate_tool_results=False) as client:
                task_status.started(opened := OpenClient(client, link))
                await link.over.wait()
                while opened.requests:  # Closing now would leave their outcomes unknown.
                    await next(iter(opened.requests)).wait()
        except Exception as error:
            if opened is None:
                raise
            why = self._cause(error)
            logger.warning("The session with MCP server %r broke: %s", self._name, why)
        finally:
            link.over.set()

    def _cause(self, error: BaseException) -> str:
        return without_secrets(_reason(error), self._headers)


def _never_sent(error: Exception) -> bool:
    unconnected = isinstance(error.__cause__, httpx2.ConnectError | httpx2.ConnectTimeout)
    # Failing to resume an answer has the same cause. Only the SDK's words tell the two apart.
    return isinstance(error, Unreachable) or (unconnected and "HTTP request failed" in str(error))


def _reason(error: BaseException) -> str:
    """Why, in a few words. An HTTP client's own text is left out, as it can hold a secret."""
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    if isinstance(error, TimeoutError):
        return "it did not answer within connect_timeout"
    return type(error).__name__ if isinstance(error, httpx2.HTTPError) else str(error)
