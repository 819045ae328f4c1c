"""Runs the app on uvicorn."""

import socket

from batonpass.core.errors import BatonpassError, needs_extra
from batonpass.server.turns import Turns

with needs_extra("server"):
    import uvicorn
    from starlette.applications import Starlette

# How long running turns may take to end once the server is told to stop.
GRACE_SECONDS = 20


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
    def __init__(self, app: Starlette) -> None:
        # No access log: a chat conversation's id, which is in the path, is a secret.
        config = uvicorn.Config(
            app,
            log_level="warning",
            access_log=False,
            lifespan="off",
            ws="none",
            timeout_graceful_shutdown=GRACE_SECONDS,
        )
        super().__init__(config)
        self._turns: Turns = app.state.turns

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        self._turns.dismiss_followers()
        await super().shutdown(sockets)
        await self._turns.cancel_all()
        await self._turns.runner.aclose()
