"""A model behind OpenAI's API or a compatible one."""

from __future__ import annotations

import inspect
import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal
from urllib.parse import urlsplit

import anyio

from batonpass.core.errors import TeamError, suggest
from batonpass.core.messages import Model, Reply, Request
from batonpass.models.endpoints import limits_problem, origin_of
from batonpass.models.errors import (
    EndpointError,
    MalformedCall,
    past_deadline,
    reword,
)
from batonpass.models.fallback import close_model, respond_or_fall_back
from batonpass.models.openai.address import locate
from batonpass.models.openai.chat import Chat
from batonpass.models.openai.chat_reader import rejected_call
from batonpass.models.openai.encoding import Json, dump
from batonpass.models.openai.responses import Responses
from batonpass.models.openai.wire import Wire
from batonpass.models.profiles import Profile
from batonpass.models.request_repair import RequestRepair
from batonpass.models.words import ChatTemplate, OnText, Words

if TYPE_CHECKING:
    from openai import AsyncOpenAI

    from batonpass.models.openai.connection import Connection


_APIS: dict[str, type[Wire]] = {"chat": Chat, "responses": Responses}
_ENGINE_FIELDS = (
    *("model", "messages", "input", "instructions", "tools", "n", "stream"),
    *("previous_response_id", "conversation", "background"),
)
_NO_KEY = (
    "no API key was sent to this host. Set OPENAI_BASE_URL to its URL and OPENAI_API_KEY to its "
    "key, or in Python pass api_key."
)


@dataclass(frozen=True, slots=True)
class _Link:
    """What a model needs once it has a key."""

    wire: Wire
    connection: Connection
    path: str
    concessions: RequestRepair


class OpenAIModel:
    """A model on OpenAI, or on any endpoint that speaks its protocol.

    Making one needs no key or network. A failed call raises an `EndpointError`.

    Args:
        name: The model's name on the endpoint; on Azure, the deployment's.
        base_url: The endpoint. By default the profile's, else `OPENAI_BASE_URL`, else OpenAI.
        api_key: By default the provider's own variable, such as `DEEPSEEK_API_KEY`.
            `OPENAI_API_KEY` goes only to OpenAI and to `OPENAI_BASE_URL`.
        api: By default `"responses"` for OpenAI and `"chat"` elsewhere.
        profile: A name such as `"mistral"`, or a `Profile`. By default guessed from the host.
        client: An `openai.AsyncOpenAI` to use instead of `base_url` and `api_key`. Closing it is
            left to you.
        fallback: The model to ask when a call fails, unless this one refused or has already
            streamed text.
        timeout: Seconds for a whole call, with its retries. None means no limit.
        max_retries: Further tries after a lost connection, a rate limit or a server's error. By
            default two, or the client's own number.
        stream: True or False to stream always or never. By default, when text is wanted live.
        extra_headers: Headers to add to every request.
        extra_query: Query parameters to add to every request.
        extra_body: Fields to add to every request's body, as they are.
        **settings: Fields of the request, such as `temperature` or `max_tokens`.
    """

    def __init__(
        self,
        name: str,
        *,
        base_url: str | None = None,
        api_key: str | None = None,
        api: Literal["responses", "chat"] | None = None,
        profile: str | Profile | None = None,
        client: AsyncOpenAI | None = None,
        fallback: Model | None = None,
        timeout: float | None = 600,
        max_retries: int | None = None,
        stream: bool | None = None,
        extra_headers: dict[str, str] | None = None,
        extra_query: dict[str, Any] | None = None,
        extra_body: dict[str, Any] | None = None,
        **settings: Any,
    ) -> None:
        if not isinstance(name, str) or not name.strip():
            raise TeamError(f"OpenAIModel needs the name of a model, not {name!r}.")
        self.name = name
        if client is not None:
            if not inspect.iscoroutinefunction(getattr(client, "post", None)):
                raise self._mistake("client must be an openai.AsyncOpenAI or AsyncAzureOpenAI.")
            if base_url is not None or api_key is not None:
                raise self._mistake("give base_url and api_key to the client, not beside it.")
            base_url = str(client.base_url)
        self._address = locate(base_url, profile)
        self.profile = self._address.profile
        self.provider = self._address.provider
        self.api = api or self.profile.api
        if self.api not in _APIS:
            raise self._mistake(f"there is no api {self.api!r}. {suggest(self.api, _APIS)}")
        if not isinstance(api_key, str | None):
            raise self._mistake("api_key must be text. For a token provider, pass a client.")
        if fallback is not None and not hasattr(fallback, "respond"):
            raise self._mistake(f"fallback must be a model, as in OpenAIModel({fallback!r}).")
        if problem := limits_problem(timeout, max_retries):
            raise self._mistake(problem)
        self._settings = self._checked(settings | (extra_body or {}))
        options = {"max_retries": max_retries, "headers": extra_headers, "params": extra_query}
        self._options: Json = {key: value for key, value in options.items() if value is not None}
        self._key = api_key
        self._client = client
        self.fallback = fallback  # The runner reads this, to ask for its price too.
        self._timeout = timeout
        self._stream = True if stream is None and self.profile.always_stream else stream
        self._template = ChatTemplate(name)
        self._link: _Link | None = None

    def __repr__(self) -> str:
        return f"<OpenAIModel {self.name!r} at {self._address.host}>"

    async def respond(self, request: Request, on_text: Callable[[str], None] | None) -> Reply:
        """Answer `request`. If `on_text` is given, it gets the text as it arrives."""
        return await respond_or_fall_back(self, self._call, self.fallback, request, on_text)

    async def aclose(self) -> None:
        """Close the connections of the current event loop. The next call opens new ones."""
        if self._link:
            await self._link.connection.aclose()
        await close_model(self.fallback)

    async def _call(self, request: Request, on_text: OnText | None) -> Reply:
        try:
            link = self._link or self._connect()
            deadline = anyio.current_time() + (self._timeout or float("inf"))
            return await link.concessions.ask(
                request, lambda reduced: self._attempt(link, reduced, on_text, deadline)
            )
        except EndpointError as error:
            if error.status == 401 and not (self._key or self._client):
                error.args = (f"{_NO_KEY} {error}",)
            reword(error, f"Model {self.name!r} at {self._address.host}", self._secrets())
            raise error from None

    async def _attempt(
        self, link: _Link, request: Request, on_text: OnText | None, deadline: float
    ) -> Reply:
        wire = link.wire
        stream = on_text is not None if self._stream is None else self._stream
        words = Words(on_text, request.on_reasoning, self._template)
        reader, body = wire.reader(wire.origin, words), b""
        try:
            with anyio.CancelScope(deadline=deadline):
                body = wire.body(request, stream)
                await link.connection.post(link.path, body, stream, reader)
                return reader.reply()
            raise past_deadline(self._timeout)
        except EndpointError as error:
            failure = error
        except Exception as error:
            # Replies are not validated, so one of the wrong shape fails wherever it is read.
            failure = EndpointError(f"the call failed ({type(error).__name__}: {error})")
        if isinstance(failure, MalformedCall) and (call := rejected_call(failure)):
            return Reply(words.finish(), (call,), reader.usage)
        if body and not reader.began and wire.drop_refused_field(failure, body):
            return await self._attempt(link, request, on_text, deadline)
        failure.usage, failure._began = reader.usage, reader.began
        raise failure

    def _connect(self) -> _Link:
        client = self._client
        key = self._key = client.api_key if client else self._address.key(self._key)

        from batonpass.models.openai.connection import Connection

        if client:
            account = [client.organization, client.project]
        else:
            account = [os.environ.get(name) for name in ("OPENAI_ORG_ID", "OPENAI_PROJECT_ID")]
        identity = dump([self._address.url, self.api, key, account])
        origin = origin_of(self.name, self._address.host, identity)
        wire = _APIS[self.api](self.name, self.profile, origin, self._settings)
        connection = Connection(self._address, key, client, self._options)
        path = connection.route(wire.path, self.name)
        # Another thread may have got here first, and its client must stay reachable.
        self._link = self._link or _Link(
            wire, connection, path, RequestRepair(origin, wire.output_fields)
        )
        return self._link

    def _secrets(self) -> list[object]:
        return [
            self._client.api_key if self._client else self._key,
            urlsplit(self._address.url).password,
            *self._options.get("headers", {}).values(),
            *self._options.get("params", {}).values(),
        ]

    def _checked(self, settings: Json) -> Json:
        for name, value in settings.items():
            if name in _ENGINE_FIELDS and value is not None:
                raise self._mistake(f"{name!r} cannot be set: the engine decides it. Leave it out.")
            try:
                dump(value)
            except (TypeError, ValueError):
                raise self._mistake(f"the setting {name!r} is not JSON data.") from None
        return {name: value for name, value in settings.items() if value is not None}

    def _mistake(self, problem: str) -> TeamError:
        return TeamError(f"OpenAIModel {self.name!r}: {problem}")
