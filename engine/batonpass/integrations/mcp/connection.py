"""A server's tools, on a connection that has a thread and an event loop of its own.

A team is made in a plain module, before any event loop, and its turns may run on several. A session
must outlive all of those.
"""

import atexit
import os
import threading
from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from concurrent.futures import CancelledError, Future
from contextlib import ExitStack
from functools import partial
from typing import Any, Literal, Self, TypeVar
from weakref import WeakSet

import anyio
import mcp
from anyio.abc import TaskStatus
from anyio.from_thread import BlockingPortal, start_blocking_portal

from batonpass.core.errors import OutcomeUnknown, TeamError, ToolError, suggest
from batonpass.core.machine.draft import UNKNOWN
from batonpass.core.messages import ToolSpec
from batonpass.core.team.tools import Tool
from batonpass.integrations.headers import Headers, HeadersFunction, headers_for, mistake_in
from batonpass.integrations.mcp.schemas import read_schema
from batonpass.integrations.mcp.session import Opener, Session
from batonpass.integrations.mcp.translation import name_for_models, read_result
from batonpass.integrations.mcp.transports import over_http, over_stdio
from batonpass.integrations.mcp.users import HOLDERS, UserSessions
from batonpass.models.endpoints import host_of
from batonpass.runtime.effects.tool_results import Converted

T = TypeVar("T")
# The name under which a call gets its `ctx`. A server's tool may have an argument named "ctx".
CONTEXT = "batonpass context"
IDLE_SESSIONS, IDLE_PROGRAMS = 100, 10


class HeadersFailed(Exception):
    """The user's function gave no headers with which to list the tools."""


class MCPConnection:
    """A connection to one MCP server, for every conversation, thread and event loop.

    Each user, or each conversation that has none, gets its own process of a program, or its own
    session of an HTTP server that issues session ids.

    It opens when `tools` is called, opens again if it is lost, and closes at the end of a `with`
    block, on `close()`, or when Python exits.

    Args:
        server: A Streamable HTTP URL, or a program and its arguments as a list. No shell is used.
        env: For a program: variables to add to the few that it inherits, such as `PATH`.
        cwd: For a program: the folder that it starts in.
        headers: For a URL: sent with every request. A function of `ctx`, sync or async, gives each
            user their own. It gets None when tools are listed.
        one_for: For a program: whom one process serves.
        max_idle: How many stay open between calls: by default 100 sessions, or 10 programs. The
            longest unused is ended first.
        connect_timeout: Seconds that the server has to start, and to list its tools.
    """

    def __init__(
        self,
        server: str | Sequence[str | os.PathLike[str]],
        *,
        env: Mapping[str, str] | None = None,
        cwd: str | os.PathLike[str] | None = None,
        headers: Headers | HeadersFunction | None = None,
        one_for: Literal["user", "conversation", "everyone"] = "user",
        max_idle: int | None = None,
        connect_timeout: float = 60,
    ) -> None:
        self._open: Opener
        self._headers = headers
        # The name leaves out the URL's path and the program's arguments, which can hold secrets.
        if isinstance(server, str) and server.startswith(("http://", "https://")):
            self._name = host_of(server)
            if env is not None or cwd is not None or one_for != "user":
                raise self._mistake("env, cwd and one_for are for a program. A URL takes headers.")
            if mistake := mistake_in(headers):
                raise self._mistake(mistake)
            self._open, self._is_program = partial(over_http, server), False
            max_idle = IDLE_SESSIONS if max_idle is None else max_idle
        elif isinstance(server, list | tuple) and server:
            program, *arguments = map(str, server)
            self._name = os.path.basename(program)
            if headers is not None:
                raise self._mistake("headers are for a URL. A program takes env.")
            if unset := [key for key, value in (env or {}).items() if not isinstance(value, str)]:
                raise self._mistake(f"env[{unset[0]!r}] must be text.")
            if one_for not in HOLDERS:
                raise self._mistake(f"there is no one_for={one_for!r}. {suggest(one_for, HOLDERS)}")
            parameters = mcp.StdioServerParameters(
                command=program,
                args=arguments,
                env=dict(env or {}),
                cwd=None if cwd is None else os.fspath(cwd),
            )
            self._open, self._is_program = partial(over_stdio, parameters), True
            max_idle = IDLE_PROGRAMS if max_idle is None else max_idle
        else:
            raise TeamError(
                "MCPConnection needs an http:// or https:// URL, or a program and its arguments "
                'as a list, such as ["python", "server.py"].'
            )
        if not connect_timeout > 0:
            raise self._mistake("connect_timeout must be above 0 seconds.")
        if not (isinstance(max_idle, int) and max_idle >= 1):
            raise self._mistake("max_idle must be a whole number from 1 up.")
        self._timeout, self._max_idle, self._holder = connect_timeout, max_idle, HOLDERS[one_for]
        self._be_unopened()
        _connections.add(self)

    def _be_unopened(self) -> None:
        self._lock = threading.Lock()
        self._stack = ExitStack()
        self._running: tuple[BlockingPortal, UserSessions] | None = None

    def tools(
        self,
        only: Collection[str] | None = None,
        *,
        prefix: str = "",
        rename: Mapping[str, str] | None = None,
        approval: bool | Collection[str] | Mapping[str, bool | Callable[..., object]] = False,
        idempotent: Collection[str] = (),
        timeout: float | None = 300,
    ) -> list[Tool[..., Any]]:
        """Ask the server for its tools, for `Agent(tools=...)`. Raises `TeamError` if it cannot.

        The arguments name tools as the server does. Rules and events use each result's `name`.

        Args:
            only: The tools to take; all of them by default.
            prefix: Put before each name that `rename` does not set.
            rename: The name that models see, by the server's name.
            approval: True for every tool, a list of names, or by name what `tool` takes.
            idempotent: The tools that `Resume()` may run again after a crash.
            timeout: Seconds after which a call is closed with its outcome unknown.
        """
        try:
            offered = {tool.name: tool for tool in self._start(self._list_tools).result()}
        except HeadersFailed as error:
            raise self._mistake(
                "its headers function failed. When tools are listed, it gets None in place of "
                "ctx, and must return the headers for that."
            ) from error.__cause__
        except Exception as error:
            raise self._mistake(
                f"its tools could not be listed ({error}). "
                "Check that the server starts, or is running and accepts these headers."
            ) from None
        chosen = list(offered) if only is None else self._named("only", only, offered)
        rename = rename or {}
        self._named("rename", rename, offered)
        repeatable = self._named("idempotent", idempotent, offered)
        if isinstance(approval, bool):
            approval = dict.fromkeys(offered, approval)
        gated = self._named("approval", approval, offered)
        gates = approval if isinstance(approval, Mapping) else dict.fromkeys(gated, True)

        tools: list[Tool[..., Any]] = []
        taken: dict[str, str] = {}
        for theirs in chosen:
            ours = rename.get(theirs) or name_for_models(prefix + theirs)
            if taken.setdefault(ours, theirs) != theirs:
                raise self._mistake(
                    f"{taken[ours]!r} and {theirs!r} would both be named {ours!r}. "
                    f"Pass rename={{{theirs!r}: ...}}."
                )
            found = offered[theirs]
            schema, bind = read_schema(found)
            spec = ToolSpec(ours, found.description or found.title or "", schema)
            terms: dict[str, Any] = {
                "approval": gates.get(theirs, False),
                "idempotent": theirs in repeatable,
                "context_parameter": CONTEXT,
            }
            try:
                run = partial(self._call, theirs)
                tools.append(Tool(spec, run, bind, timeout=timeout, **terms))
            except TeamError as error:
                raise self._mistake(f"{error} For an MCP tool, use rename= or only=.") from None
        return tools

    def close(self) -> None:
        """End every session and program. A later call opens them again."""
        with self._lock:
            self._running = None
            self._stack.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"MCP server {self._name!r}"

    async def _serve(self, task_status: TaskStatus[UserSessions]) -> None:
        """Hand over sessions that last until this task is cancelled."""
        async with anyio.create_task_group() as tasks:
            new_session = partial(Session, self._name, self._open, self._timeout, tasks)
            task_status.started(
                UserSessions(new_session, self._max_idle, self._holder, is_program=self._is_program)
            )
            await anyio.sleep_forever()

    async def _list_tools(self, sessions: UserSessions) -> list[mcp.types.Tool]:
        try:
            headers = await headers_for(self._headers, None)
        except ToolError as error:
            raise HeadersFailed from error.__cause__ or error
        return await sessions.list_tools(headers)

    async def _call(self, tool: str, /, **arguments: Any) -> str | bool | Converted:
        ctx = arguments.pop(CONTEXT, None)
        headers = await headers_for(self._headers, ctx)
        last_use = ctx._last_success(self._is_own) if ctx and ctx._last_success else 0
        future = self._start(lambda users: users.call(tool, arguments, ctx, headers, last_use))
        try:
            # With a limiter of its own, a slow server cannot use up the threads of sync tools.
            result, new_session = await anyio.to_thread.run_sync(
                future.result, abandon_on_cancel=True, limiter=anyio.CapacityLimiter(1)
            )
        except CancelledError:
            raise OutcomeUnknown(
                f"The connection to the MCP server was closed. {UNKNOWN}"
            ) from None
        finally:
            future.cancel()
        return read_result(tool, result, headers, new_session=new_session)

    def _is_own(self, function: object) -> bool:
        return isinstance(function, partial) and function.func == self._call

    def _start(self, work: Callable[[UserSessions], Awaitable[T]]) -> Future[T]:
        with self._lock:
            if self._running is None:
                portal = self._stack.enter_context(start_blocking_portal(name=repr(self)))
                # Stopping the portal cancels the sessions, and the SDK then ends the programs.
                self._stack.callback(lambda: portal.call(portal.stop, True))
                self._stack.callback(atexit.unregister, atexit.register(self.close))
                _, sessions = portal.start_task(self._serve)
                self._running = portal, sessions
            portal, sessions = self._running
            return portal.start_task_soon(work, sessions)

    def _named(self, argument: str, names: Collection[str], offered: Collection[str]) -> list[str]:
        """A misspelt name must not leave a tool without its approval."""
        if not isinstance(names, Collection):
            raise self._mistake(f"{argument} takes the names of tools, not {names!r}.")
        found = [names] if isinstance(names, str) else list(dict.fromkeys(names))
        for name in found:
            if name not in offered:
                hint = suggest(name, offered)
                raise self._mistake(f"{argument} names {name!r}, which it does not have. {hint}")
        return found

    def _mistake(self, problem: str) -> TeamError:
        return TeamError(f"{self!r}: {problem}")


_connections: WeakSet[MCPConnection] = WeakSet()
_inherited: list[ExitStack] = []


def _disown_all() -> None:
    """A forked child has none of its parent's threads, so it opens sessions of its own."""
    for connection in _connections:
        _inherited.append(connection._stack)  # To collect it would be to wait for that thread.
        connection._be_unopened()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_disown_all)
