"""The routes under /v1, which make a team look like one model to an OpenAI client."""

import hashlib
import secrets
import time
from collections.abc import Callable
from functools import partial
from typing import Any

from pydantic_core import to_json
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from batonpass.core.log.commands import Send
from batonpass.core.log.events import Event
from batonpass.core.machine.streaming import plain_speakers
from batonpass.runtime.result import Result
from batonpass.runtime.runner import config_of
from batonpass.server import sse
from batonpass.server.access import Access, bearer, checked_conversation
from batonpass.server.bodies import invalid, read_object
from batonpass.server.errors import describe
from batonpass.server.openai.chat_request import ChatRequest, Said
from batonpass.server.openai.histories import Histories, Thread
from batonpass.server.public import notice
from batonpass.server.routes import json_response
from batonpass.server.turns import Turns, detached

CONVERSATION_HEADER = "x-conversation"


class Answer:
    """The text for one request. Each piece goes to `write` once it is sure to be part of it."""

    def __init__(self, speakers: frozenset[str], write: Callable[[str], None]) -> None:
        self._speakers = speakers
        self._write = write
        self._parts: list[str] = []
        self._live = ""  # what has been written of a reply that is still arriving
        self._blank = ""

    @property
    def text(self) -> str:
        return "\n\n".join(self._parts)

    def see(self, event: Event) -> None:
        if event.type == "model_called":
            self._blank = ""
        elif event.type == "text_delta" and event.to_user and event.agent in self._speakers:
            self._blank += event.text
            # A reply of only whitespace is asked for again, so that much is held back.
            if self._live or self._blank.strip():
                self._extend(self._blank)
                self._blank = ""

    def add(self, part: str) -> None:
        if not part.startswith(self._live):
            raise HTTPException(502, "The reply broke off before its end. Please try again.")
        self._extend(part[len(self._live) :])
        self._parts.append(part)
        self._live = ""

    def _extend(self, text: str) -> None:
        if text:
            self._write(f"\n\n{text}" if self._parts and not self._live else text)
            self._live += text


class Completions:
    def __init__(self, turns: Turns, access: Access) -> None:
        self._turns = turns
        self._store = turns.runner.store
        self._access = access
        self._histories = Histories(turns.runner)
        self._speakers = plain_speakers(config_of(turns.runner).team)
        self._name = turns.runner.team.name
        self._model = {
            "id": self._name,
            "object": "model",
            "created": int(time.time()),
            "owned_by": "batonpass",
        }

    def routes(self) -> list[Route]:
        return [
            Route("/v1/models", self.models),
            Route("/v1/models/{name:path}", self.model),
            Route("/v1/chat/completions", self.complete, methods=["POST"]),
        ]

    async def models(self, request: Request) -> Response:
        await self._access.admit(request)
        return json_response({"object": "list", "data": [self._model]})

    async def model(self, request: Request) -> Response:
        await self._access.admit(request)
        if request.path_params["name"] != self._name:
            raise HTTPException(404, f"The only model here is {self._name!r}.")
        return json_response(self._model)

    async def complete(self, request: Request) -> Response:
        await self._access.admit(request, request.headers.get(CONVERSATION_HEADER))
        with invalid("The body is not valid"):
            asked = ChatRequest.model_validate(await read_object(request))
        dialogue = asked.dialogue()
        thread = await self._thread(request, asked, dialogue)
        message = Send(dialogue[-1].text, dialogue[-1].attachments)
        head = {
            "id": f"chatcmpl-{secrets.token_hex(12)}",
            "created": int(time.time()),
            "model": self._name,
        }
        if asked.stream:
            with_usage = bool(asked.stream_options and asked.stream_options.include_usage)
            return sse.DetachedStream(partial(self._stream, thread, message, head, with_usage))
        text, result = await detached(partial(self._answer, thread, message, None))
        said = {"role": "assistant", "content": text, "refusal": None}
        choice = {"index": 0, "message": said, "finish_reason": "stop", "logprobs": None}
        rest = {"choices": [choice], "usage": _usage(result), "turn_status": result.status}
        return json_response({**head, "object": "chat.completion", **rest})

    async def _thread(self, request: Request, asked: ChatRequest, dialogue: list[Said]) -> Thread:
        if (id := request.headers.get(CONVERSATION_HEADER)) is not None:
            log = await self._store.read(checked_conversation(id))
            turn = max((event.turn for event in log if event.type == "user_message"), default=0)
            return Thread(id, sum(event.turn <= turn for event in log))
        # A chat token is the same for everyone, and may be changed. Any other key tells who asks.
        key = bearer(request) if self._access.chat_is_open else ""
        who = to_json([self._name, key, asked.user, asked.safety_identifier])
        return await self._histories.find(hashlib.sha256(who).hexdigest(), dialogue)

    async def _answer(
        self, thread: Thread, message: Send, write: Callable[[str], None] | None
    ) -> tuple[str, Result]:
        """Play the turn. Replies that came since the client's last request go before its own."""
        answer = Answer(self._speakers if write else frozenset(), write or (lambda _: None))
        missed: list[Event] = []

        async def watch(event: Event) -> None:
            if event.type == "user_message" and event.seq > thread.seen + 1:
                since = await self._store.read(thread.conversation, thread.seen)
                missed.extend(earlier for earlier in since if earlier.turn < event.turn)
                for earlier in missed:
                    if earlier.type == "replied" or earlier.type == "human_replied":
                        answer.add(earlier.text)
            else:
                answer.see(event)

        result = await self._turns.play(message, thread.conversation, watch=watch)
        if result.reply is not None:
            answer.add(result.reply)
        elif not (result.status == "with_human" and answer.text):
            # The reference also makes this history unlike any other, so that what an operator
            # does next is sure to reach the right client.
            reference = thread.conversation[-8:]
            answer.add(f"{notice(result)} (Reference {reference})")
        await self._histories.remember(thread, [*missed, *result.events], answer.text)
        return answer.text, result

    async def _stream(
        self,
        thread: Thread,
        message: Send,
        head: dict[str, Any],
        with_usage: bool,
        write: Callable[[str], None],
    ) -> None:
        head = {**head, "object": "chat.completion.chunk"}

        def chunk(delta: dict[str, str], finish: str | None = None, **rest: Any) -> None:
            choice = {"index": 0, "delta": delta, "finish_reason": finish, "logprobs": None}
            write(sse.data({**head, "choices": [choice], **rest}))

        chunk({"role": "assistant", "content": ""})
        try:
            _, result = await self._answer(thread, message, lambda text: chunk({"content": text}))
        except Exception as error:
            write(sse.data(describe(error)[1]))
            return
        chunk({}, "stop", turn_status=result.status)
        if with_usage:
            write(sse.data({**head, "choices": [], "usage": _usage(result)}))
        write("data: [DONE]\n\n")


def _usage(result: Result) -> dict[str, int] | None:
    read, written = result.usage.input_tokens, result.usage.output_tokens
    if read is None or written is None:
        return None
    return {"prompt_tokens": read, "completion_tokens": written, "total_tokens": read + written}
