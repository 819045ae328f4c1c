"""Puts the routes, the inspector and their guard together."""

from collections.abc import Iterable
from pathlib import Path

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.middleware.cors import CORSMiddleware
from starlette.requests import Request
from starlette.responses import FileResponse, Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles

from batonpass.core.errors import BatonpassError, TeamError
from batonpass.diagrams import team_graph
from batonpass.runtime.runner import Runner, config_of
from batonpass.server.access import Access, Guard
from batonpass.server.errors import error_response
from batonpass.server.openai.completions import Completions
from batonpass.server.routes import Conversations, json_response
from batonpass.server.shown import RecentRequests
from batonpass.server.turns import Turns

INSPECTOR = Path(__file__).with_name("inspector")


def create_app(
    runner: Runner,
    *,
    operator_token: str | None = None,
    chat_token: str | None = None,
    hosts: Iterable[str] = (),
    origins: Iterable[str] = (),
) -> Starlette:
    """An ASGI app that serves `runner`'s team. Run it, or mount it under any prefix.

    It needs no lifespan. Closing `runner` is left to the caller.

    Args:
        operator_token: Lets its bearer approve, take over and read logs. With none, nobody may.
        chat_token: Needed to chat. With none, whoever reaches the app may chat.
        hosts: Names that the app is reached by, besides loopback. With neither these nor a
            `chat_token`, it answers only on a loopback address.
        origins: Other sites whose pages may call it, such as `"https://example.com"`.
    """
    if not isinstance(runner, Runner):
        raise TeamError(f"{runner!r} is not a Runner. Pass create_app(Runner(team, model=...)).")
    access = Access(operator_token, chat_token, hosts, origins)
    recent = RecentRequests()
    turns = Turns(runner.replace(hooks=[*runner.hooks, recent]))

    async def page(_: Request) -> Response:
        return FileResponse(INSPECTOR / "index.html")

    async def team(request: Request) -> Response:
        access.admit_operator(request)
        owners = list(dict.fromkeys(seat.name for seat in config_of(runner).team.owners.values()))
        return json_response(
            {"name": runner.team.name, "graph": team_graph(runner), "owners": owners}
        )

    app = Starlette(
        routes=[
            *Conversations(turns, access, recent).routes(),
            *Completions(turns, access).routes(),
            Route("/team", team),
            Route("/", page),
            Mount("/inspector", StaticFiles(directory=INSPECTOR)),
        ],
        middleware=[
            Middleware(Guard, access),
            Middleware(
                CORSMiddleware,
                allow_origins=access.origins,
                allow_methods=["GET", "POST"],
                allow_headers=["*"],
            ),
        ],
        exception_handlers={HTTPException: error_response, BatonpassError: error_response},
    )
    app.state.turns = turns
    return app
