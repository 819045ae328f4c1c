"""A session with one server, opened again when it is lost. All of this runs in one event loop."""

import logging
import sys
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from typing import Any, TypeAlias

import anyio
import httpx2
import mcp
from anyio.abc import TaskGroup, TaskStatus
from mcp import types
from mcp.client.streamable_http import streamable_http_client

from batonpass.core.errors import ToolError
from batonpass.core.machine.draft import UNKNOWN

Transport: TypeAlias = AbstractAsyncContextManager[tuple[Any, Any]]

MAX_PAGES = 1000
# The request was turned away whole. After any other error the tool may have run.
REJECTED = (types.INVALID_PARAMS, types.METHOD_NOT_FOUND)

logger = logging.getLogger("batonpass.mcp")


def over_stdio(parameters: mcp.StdioServerParameters) -> Transport:
    # Where `sys.stderr` is replaced, as in a notebook, a child process cannot inherit it.
    return mcp.stdio_client(parameters, errlog=sys.__stderr__ or sys.stderr)


@asynccontextmanager
async def over_http(url: str, headers: Mapping[str, str] | None) -> AsyncIterator[tuple[Any, Any]]:
    async with (
        # How long an answer may take is each tool's own `timeout`.
        httpx2.AsyncClient(headers=headers, timeout=httpx2.Timeout(30, read=None)) as http,
        streamable_http_client(url, http_client=http, keep_open_on_network_error=True) as streams,
    ):
        yield streams


class Session:
    def __init__(
        self, name: str, transport: Callable[[], Transport], timeout: float, tasks: TaskGroup
    ) -> None:
        self._name, self._transport, self._timeout, self._tasks = name, transport, timeout, tasks
        self._opening = anyio.Lock()
        self._open: tuple[mcp.Client, anyio.Event] | None = None

    @classmethod
    async def serve(
        cls,
        name: str,
        transport: Callable[[], Transport],
        timeout: float,
        task_status: TaskStatus["Session"],
    ) -> None:
        """Hand over a session that lasts until this task is cancelled."""
        async with anyio.create_task_group() as tasks:
            task_status.started(cls(name, transport, timeout, tasks))
            await anyio.sleep_forever()

    async def list_tools(self) -> list[types.Tool]:
        client, _ = await self._connect()
        tools, cursor = [], None
        with anyio.fail_after(self._timeout):
            for _page in range(MAX_PAGES):
                page = await client.list_tools(cursor=cursor, cache_mode="bypass")
                tools += page.tools
                if not (cursor := page.next_cursor):
                    return tools
        raise ConnectionError(f"its list had not ended after {MAX_PAGES:,} pages")

    async def call(self, tool: str, arguments: dict[str, Any]) -> types.CallToolResult:
        """Raises a `ToolError` that says whether the call may have had its effect."""
        for _attempt in range(2):
            try:
                client, over = await self._connect()
            except Exception as error:
                logger.warning("MCP server %r cannot be reached: %s", self._name, cause(error))
                break
            try:
                return await client.call_tool(tool, arguments)
            except mcp.SessionNotFoundError:
                over.set()  # The server has restarted, and did not accept the request.
            except Exception as error:
                if isinstance(error, mcp.MCPError) and error.code in REJECTED:
                    raise ToolError(f"The MCP server refused the call: {error}") from None
                logger.warning("MCP server %r failed in %r: %s", self._name, tool, cause(error))
                raise ToolError(f"The MCP server failed. {UNKNOWN}") from None
        raise ToolError("Not run: the MCP server cannot be reached.")

    async def _connect(self) -> tuple[mcp.Client, anyio.Event]:
        with anyio.fail_after(self._timeout):
            async with self._opening:
                if self._open is None or self._open[1].is_set():
                    over = anyio.Event()
                    self._open = await self._tasks.start(self._hold, over), over
                return self._open

    async def _hold(self, over: anyio.Event, task_status: TaskStatus[mcp.Client]) -> None:
        """Keep a client open until `over`. The SDK has it closed by the task that opened it."""
        started = False
        try:
            async with mcp.Client(_watched(self._transport(), over)) as client:
                task_status.started(client)
                started = True
                await over.wait()
        except Exception as error:
            if not started:
                raise
            logger.warning("The session with MCP server %r broke: %s", self._name, cause(error))
        finally:
            over.set()


@asynccontextmanager
async def _watched(transport: Transport, over: anyio.Event) -> AsyncIterator[tuple[Any, Any]]:
    """Set `over` as soon as the server hangs up, so that no later call is sent into the void."""
    send, receive = anyio.create_memory_object_stream[Any]()

    async def relay(incoming: Any) -> None:
        with send, suppress(anyio.BrokenResourceError, anyio.ClosedResourceError):
            async for message in incoming:
                await send.send(message)
            over.set()

    with send, receive:
        async with transport as (incoming, outgoing), anyio.create_task_group() as tasks:
            tasks.start_soon(relay, incoming)
            yield receive, outgoing
            tasks.cancel_scope.cancel()


def cause(error: BaseException) -> str:
    """Why, in a few words. An HTTP client's own text is left out, as it can hold a secret."""
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    if isinstance(error, TimeoutError):
        return "it did not answer within connect_timeout"
    return type(error).__name__ if isinstance(error, httpx2.HTTPError) else str(error)
