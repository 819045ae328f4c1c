"""The two ways to reach a server. Each sets `over` when its session is of no more use."""

import re
import sys
from collections.abc import AsyncIterator, Mapping
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from functools import partial
from typing import Any, TypeAlias

import anyio
import httpx2
import mcp
from mcp.client.streamable_http import streamable_http_client
from pydantic_core import from_json

Streams: TypeAlias = tuple[Any, Any]
Transport: TypeAlias = AbstractAsyncContextManager[Streams]

MAX_EVENT_BYTES = 64_000_000
SESSION_UNKNOWN = re.compile(rb"session|not initiali[sz]ed", re.IGNORECASE)
# With these, a server or its gateway turns a request away before any tool sees it.
TURNED_AWAY = (401, 403, 405, 413, 415, 429)


class TurnedAway(httpx2.RequestError):
    """The SDK hides a response's status, but gives an error of this family as the cause."""


@asynccontextmanager
async def over_stdio(
    parameters: mcp.StdioServerParameters, over: anyio.Event
) -> AsyncIterator[Streams]:
    """Sets `over` as soon as the program hangs up, so that no later call is sent into the void."""
    send, receive = anyio.create_memory_object_stream[Any]()

    async def relay(incoming: Any) -> None:
        with send, suppress(anyio.BrokenResourceError, anyio.ClosedResourceError):
            async for message in incoming:
                await send.send(message)
            over.set()

    # Where `sys.stderr` is replaced, as in a notebook, a child process cannot inherit it.
    program = mcp.stdio_client(parameters, errlog=sys.__stderr__ or sys.stderr)
    with send, receive:
        async with program as (incoming, outgoing), anyio.create_task_group() as tasks:
            tasks.start_soon(relay, incoming)
            yield receive, outgoing
            tasks.cancel_scope.cancel()


@asynccontextmanager
async def over_http(
    url: str, headers: Mapping[str, str] | None, over: anyio.Event
) -> AsyncIterator[Streams]:
    async with (
        httpx2.AsyncClient(
            headers=headers,
            # How long an answer may take is each tool's own `timeout`.
            timeout=httpx2.Timeout(30, read=None),
            event_hooks={"response": [partial(_read_refusal, over)]},
        ) as http,
        streamable_http_client(
            url,
            http_client=http,
            max_sse_event_size=MAX_EVENT_BYTES,
            keep_open_on_network_error=True,
        ) as streams,
    ):
        yield streams


async def _read_refusal(over: anyio.Event, response: httpx2.Response) -> None:
    request, status = response.request, response.status_code
    if request.method != "POST" or not response.is_client_error:
        return
    if status in TURNED_AWAY and from_json(await request.aread()).get("method") == "tools/call":
        raise TurnedAway(f"HTTP {status}")
    if status == 400 and "mcp-session-id" in request.headers:
        body = await response.aread()
        if SESSION_UNKNOWN.search(body):
            # The protocol asks for 404 here, but the reference server and its copies send 400.
            response.status_code = 404
        elif str(mcp.types.INVALID_PARAMS).encode() not in body:
            over.set()  # It may mean the same in other words, so the next call starts afresh.
