"""The routes under /conversations."""

from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing
from dataclasses import fields
from functools import partial
from typing import Annotated, Any

import anyio
from pydantic import Field, TypeAdapter
from pydantic_core import to_json
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from batonpass.core.errors import CommandRefused, StoreError, suggest
from batonpass.core.log.commands import Answer, Approve, Command, Reject, Send
from batonpass.core.log.events import Event, LiveEvent
from batonpass.core.machine.streaming import plain_speakers
from batonpass.runtime.player import checked_id
from batonpass.runtime.result import Result
from batonpass.runtime.runner import config_of
from batonpass.server import sse
from batonpass.server.access import CHAT_ID, Access, new_chat_id
from batonpass.server.bodies import MAX_FILES, check_message, invalid, read_object, whole_number
from batonpass.server.errors import describe
from batonpass.server.public import public_event, public_result
from batonpass.server.shown import RecentRequests, shown
from batonpass.server.turns import Turns, detached
from batonpass.stores.protocol import INDEX_PREFIX, ConversationInfo
from batonpass.stores.summary import STATUS_EVENTS, summarise

COMMAND = TypeAdapter[Command](Annotated[Command, Field(discriminator="type")])
MAX_LISTED = 1000
DECISIONS = ("approve", "reject", "answer")  # all that a chat client may send to /commands


def json_response(value: object, status: int = 200) -> Response:
    return Response(to_json(value), status, media_type="application/json")


class Conversations:
    def __init__(self, turns: Turns, access: Access, recent: RecentRequests) -> None:
        self._turns = turns
        self._runner = turns.runner
        self._access = access
        self._recent = recent
        self._speakers = plain_speakers(config_of(turns.runner).team)

    def routes(self) -> list[Route]:
        one = "/conversations/{id:path}"
        return [
            Route("/conversations", self.start, methods=["POST"]),
            Route("/conversations", self.listing),
            Route(f"{one}/messages", self.message, methods=["POST"]),
            Route(f"{one}/commands", self.command, methods=["POST"]),
            Route(f"{one}/cancel", self.cancel, methods=["POST"]),
            Route(f"{one}/events", self.events),
            Route(f"{one}/state", self.state),
            Route(f"{one}/calls/{{seq}}", self.call),
        ]

    async def start(self, request: Request) -> Response:
        self._access.admit(request)
        return json_response({"conversation": new_chat_id()}, 201)

    async def message(self, request: Request) -> Response:
        operator = self._access.admit(request, request.path_params["id"])
        body = await read_object(request)
        if body.setdefault("type", "send") != "send":
            raise HTTPException(400, "This route takes only messages. Commands go to /commands.")
        if body.get("data") is not None and not operator:
            raise HTTPException(403, "A chat client cannot set data. It needs the operator token.")
        result = await self._play(_conversation(request), *_read_command(body))
        return json_response(_full_result(result) if operator else public_result(result))

    async def command(self, request: Request) -> Response:
        if not CHAT_ID.fullmatch(request.path_params["id"]):
            self._access.admit_operator(request)
        operator = self._access.admit(request)
        id, body = _conversation(request), await read_object(request)
        if operator:
            return json_response(_full_result(await self._play(id, *_read_command(body))))
        if not await self._is_the_users_to_send(id, body):
            self._access.admit_operator(request)
        return json_response(public_result(await self._play_decision(id, *_read_command(body))))

    async def cancel(self, request: Request) -> Response:
        self._access.admit_operator(request)
        return json_response({"cancelled": await self._runner.cancel(_conversation(request))})

    async def state(self, request: Request) -> Response:
        self._access.admit_operator(request)
        return json_response(await self._runner.state(_conversation(request)))

    async def call(self, request: Request) -> Response:
        self._access.admit_operator(request)
        id, seq = _conversation(request), whole_number("seq", request.path_params["seq"])
        log = await self._runner.events(id)
        return json_response(shown(config_of(self._runner).team, self._recent, id, log, seq))

    async def listing(self, request: Request) -> Response:
        self._access.admit_operator(request)
        limit = whole_number("limit", request.query_params.get("limit", "50"))
        rows = await self._runner.store.conversations(min(limit, MAX_LISTED))
        listed = [await self._row(row) for row in rows if not row.id.startswith(INDEX_PREFIX)]
        return json_response({"conversations": listed})

    async def events(self, request: Request) -> Response:
        operator = self._access.admit(request, request.path_params["id"])
        id, query = _conversation(request), request.query_params
        last = request.headers.get("last-event-id") or query.get("after", "0")
        after = whole_number("Last-Event-ID, or after,", last)
        if query.get("follow") == "false":
            log = await self._runner.store.read(id, after)
            text = "".join(self._line(event, operator) for event in log)
            return Response(text, media_type="text/event-stream")
        return sse.EventStream(self._lines(id, after, operator))

    async def _play(self, id: str, command: Command, message_id: str | None) -> Result:
        return await detached(partial(self._turns.play, command, id, message_id))

    async def _is_the_users_to_send(self, id: str, body: dict[str, Any]) -> bool:
        """The request need not be pending still, so that a repeated `message_id` gets its result.

        A request's approver never changes, so this holds until the command is played.
        """
        if body.get("type") not in DECISIONS or body.get("arguments") is not None:
            return False
        return any(
            event.type == "approval_requested"
            and event.id == body.get("id")
            and event.approver == "user"
            for event in await self._runner.events(id)
        )

    async def _play_decision(self, id: str, command: Command, message_id: str | None) -> Result:
        """Play a chat client's decision. The engine's refusal could name others' requests."""
        assert isinstance(command, Approve | Reject | Answer)
        try:
            return await self._play(id, command, message_id)
        except CommandRefused:
            if any(a.id == command.id for a in (await self._runner.state(id)).approvals):
                raise
            raise HTTPException(409, "That request is no longer pending.") from None

    async def _lines(self, id: str, after: int, operator: bool) -> AsyncGenerator[str]:
        due = 0.0
        try:
            async with aclosing(self._turns.follow(id, after)) as events:
                async for event in events:
                    if line := event and self._line(event, operator):
                        yield line
                    elif anyio.current_time() >= due:
                        due = anyio.current_time() + sse.KEEP_ALIVE_SECONDS
                        yield sse.KEEP_ALIVE
        except StoreError as error:
            yield f"event: error\n{sse.data(describe(error)[1])}"

    def _line(self, event: Event, operator: bool) -> str:
        value = event if operator else public_event(event, self._speakers)
        return sse.data(value, None if isinstance(event, LiveEvent) else event.seq) if value else ""

    async def _row(self, row: ConversationInfo) -> dict[str, Any]:
        tail: Sequence[Event]
        try:
            tail = await self._runner.store.read(row.id, max(row.events - STATUS_EVENTS, 0))
        except StoreError:
            tail = ()  # One damaged log must not hide the others; opening it gives the error.
        last = tail[-1] if tail else None
        said = (event.text for event in reversed(tail) if event.type == "user_message")
        waiting = last.approvals if last and last.type == "turn_ended" else ()
        external = {"external": True} if waiting and all(a.external for a in waiting) else {}
        return {
            "id": row.id,
            "events": row.events,
            "updated": row.updated,
            "status": summarise(tail).status if tail else None,
            "owner": last.owner if last and last.type == "turn_ended" else None,
            "last_message": next(said, "")[:200],
            **external,
        }


def _read_command(body: dict[str, Any]) -> tuple[Command, str | None]:
    """The command in `body`, and its `message_id`."""
    if (message_id := body.pop("message_id", None)) is not None:
        _checked(message_id, "message_id")
    if isinstance(files := body.get("attachments"), list) and len(files) > MAX_FILES:
        raise HTTPException(413, f"A message may have at most {MAX_FILES} files.")
    with invalid("The body is not valid"):
        command = COMMAND.validate_python(body)
    known = [field.name for field in fields(command)]
    for name in (name for name in body if name not in known):
        hint = suggest(name[:80], [*known, "message_id"])
        raise HTTPException(400, f"The body has the unknown field {name[:80]!r}. {hint}")
    if isinstance(command, Send):
        check_message(command)
    return command, message_id


def _conversation(request: Request) -> str:
    return checked_conversation(request.path_params["id"])


def checked_conversation(id: str) -> str:
    if _checked(id, "conversation id").startswith(INDEX_PREFIX):
        raise HTTPException(400, f"Ids that begin with {INDEX_PREFIX!r} are the server's own.")
    return id


def _checked(id: str, what: str) -> str:
    try:
        return checked_id(id, what)
    except CommandRefused as error:
        raise HTTPException(400, str(error)) from None


def _full_result(result: Result) -> dict[str, Any]:
    names = ("reason", "replied_by", "owner", "approvals", "usage", "trace", "data")
    return public_result(result) | {name: getattr(result, name) for name in names}
