"""Runs the app on uvicorn."""

import asyncio
import socket
import time

from batonpass.core.errors import BatonpassError, needs_extra
from batonpass.server.turns import Turns

with needs_extra("server"):
    import uvicorn
    from starlette.applications import Starlette

# How long running turns may take to end once the server is told to stop.
GRACE_SECONDS = 20
# How long clients then have to read their answers.
FLUSH_SECONDS = 2


def listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        made = socket.create_server((host, port), family=family, backlog=2048)
    except (OSError, TypeError) as error:
        reason = getattr(error, "strerror", None) or error
        raise BatonpassError(
            f"Cannot listen on port {port} of {host}: {reason}. Choose another --port or --host."
        ) from None
    # asyncio turns Nagle's delay off only for a socket that is known to be TCP.
    return socket.socket(family, socket.SOCK_STREAM, socket.IPPROTO_TCP, made.detach())


class Server(uvicorn.Server):
    def __init__(self, app: Starlette, sweep: bool = False) -> None:
        # No access log: a chat conversation's id, which is in the path, is a secret.
        config = uvicorn.Config(
            app, log_level="warning", access_log=False, lifespan="off", ws="none"
        )
        super().__init__(config)
        self._turns: Turns = app.state.turns
        self._sweeps = sweep
        self._sweeping: asyncio.Task[None] | None = None

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup(sockets)
        if self._sweeps:
            self._sweeping = asyncio.create_task(self._turns.sweep())

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        """uvicorn's own time limit would cancel the requests, which then answer 500."""
        deadline = time.monotonic() + GRACE_SECONDS
        async with asyncio.TaskGroup() as tasks:
            closing = tasks.create_task(super().shutdown(sockets))
            await self._turns.stop(lambda: not self.force_exit and time.monotonic() < deadline)
            await asyncio.wait([closing], timeout=FLUSH_SECONDS)
            for connection in list(self.server_state.connections):
                connection.transport.abort()
            await asyncio.wait([closing], timeout=FLUSH_SECONDS)
            self.force_exit = True
        if self._sweeping:
            self._sweeping.cancel()
        await self._turns.runner.aclose()
