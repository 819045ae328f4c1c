"""A FastAPI app that signs users in, and mounts a team for them at /api."""

import argparse
import hashlib
import secrets
from contextlib import suppress
from pathlib import Path
from socket import socket

import uvicorn
from clerk import StandIn, clerk
from fastapi import FastAPI, HTTPException, Request, Response
from fastapi.staticfiles import StaticFiles
from pydantic import BaseModel, Field

from batonpass import Runner
from batonpass.server import create_app


class Credentials(BaseModel):
    name: str = Field(pattern=r"^[A-Za-z0-9_.@-]{1,40}$")
    password: str = Field(min_length=8, max_length=200)


def make_app(runner: Runner) -> FastAPI:
    app = FastAPI(openapi_url=None)
    accounts: dict[str, tuple[bytes, bytes]] = {}  # by name, a salt and the password's hash
    sessions: dict[str, str] = {}  # by cookie, the name

    def signed_in(request: Request) -> str | None:
        return sessions.get(request.cookies.get("session", ""))

    @app.post("/session", status_code=204)
    def sign_in(given: Credentials, response: Response) -> None:
        """The first sign-in under a name makes its account."""
        salt = accounts[given.name][0] if given.name in accounts else secrets.token_bytes(16)
        hashed = hashlib.scrypt(given.password.encode(), salt=salt, n=2**14, r=8, p=1)
        _, known = accounts.setdefault(given.name, (salt, hashed))
        if not secrets.compare_digest(hashed, known):
            raise HTTPException(401, "That name has another password.")
        cookie = secrets.token_urlsafe()
        sessions[cookie] = given.name
        response.set_cookie("session", cookie, httponly=True, samesite="strict")

    @app.get("/session")
    def whoami(request: Request) -> str | None:
        return signed_in(request)

    @app.delete("/session", status_code=204)
    def sign_out(request: Request) -> None:
        sessions.pop(request.cookies.get("session", ""), None)

    # `identify` is all that batonpass needs to keep each user to their own chats.
    app.mount("/api", create_app(runner, identify=signed_in, stream="eager"))
    app.mount("/", StaticFiles(directory=Path(__file__).with_name("page"), html=True))
    return app


class Server(uvicorn.Server):
    async def shutdown(self, sockets: list[socket] | None = None) -> None:
        """Hang up, since an open page's event stream never ends. Running turns still finish."""
        for connection in list(self.server_state.connections):
            connection.transport.close()
        await super().shutdown(sockets)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--port", type=int, default=8000)
    parser.add_argument("--model", help="a model's name, in place of the offline stand-in")
    options = parser.parse_args()
    app = make_app(Runner(clerk, model=options.model or StandIn()))
    with suppress(KeyboardInterrupt):
        Server(uvicorn.Config(app, port=options.port, access_log=False)).run()
