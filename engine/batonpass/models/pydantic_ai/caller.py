"""Makes one call through `pydantic_ai.direct`, which runs no tool and keeps no history."""

import math
import pkgutil
import re
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import replace
from functools import partial
from itertools import takewhile
from operator import attrgetter
from typing import Any, cast
from urllib.parse import urlsplit

import anyio
from pydantic_ai import direct, models
from pydantic_ai.exceptions import UserError
from pydantic_ai.messages import (
    ModelMessage,
    ModelResponse,
    ThinkingPart,
    ToolCallPart,
    ToolReturnPart,
)
from pydantic_ai.settings import ModelSettings

from batonpass.core.errors import suggest
from batonpass.core.messages import Reply, Request
from batonpass.models.endpoints import host_of, origin_of
from batonpass.models.errors import (
    AuthenticationFailed,
    EndpointError,
    ReplyCutOff,
    past_deadline,
    reword,
)
from batonpass.models.per_loop import PerLoop
from batonpass.models.pydantic_ai.bedrock import bedrock_retries
from batonpass.models.pydantic_ai.replies import ReplyReader, failure_of
from batonpass.models.pydantic_ai.requests import History, parameters, without_blanks
from batonpass.models.request_repair import RequestRepair
from batonpass.models.words import ChatTemplate, OnText, Words

# Where the providers' clients keep a key, which must be kept out of errors. Google's client has
# no public way to it.
_KEYS = ("client.api_key", "client.auth_token", "client._api_client.api_key")
# Claude pauses a long run of its own tools, and goes on when it is sent the reply so far.
_MAX_PAUSES = 10


def settings_problem(settings: dict[str, Any]) -> str | None:
    """pydantic-ai ignores a setting that it does not know, so a mistake would pass unnoticed."""
    known = ModelSettings.__annotations__
    prefixes = tuple(f"{module.name}_" for module in pkgutil.iter_modules(models.__path__))
    for name in settings:
        if name in ("api_key", "base_url"):
            return f"give {name} to a pydantic-ai provider, and pass a model object that has it."
        if name not in known and not name.startswith(prefixes):
            return f"there is no setting {name!r}. {suggest(name, known)}"
    return None


class _Account:
    """What a model needs once it has a key."""

    def __init__(self, model: models.Model, headers: dict[str, str]) -> None:
        url = model.base_url or ""
        self.host = host_of(url) or model.system
        keys = []
        for path in _KEYS:
            with suppress(AttributeError):
                keys.append(attrgetter(path)(model))
        self.secrets = [*keys, urlsplit(url).password, *headers.values()]
        account = [model.system, model.base_url, [key for key in keys if isinstance(key, str)]]
        self.origin = origin_of(model.model_name, self.host, ascii(account).encode())
        self.history = History(self.origin, model.system)
        self.concessions = RequestRepair(self.origin)


class Caller:
    def __init__(
        self,
        model: str | models.Model,
        name: str,
        system: str,
        timeout: float | None,
        settings: dict[str, Any],
    ) -> None:
        defaults: dict[str, Any] = {}
        if system in ("anthropic", "bedrock"):
            defaults["cache"] = True
        if system in ("google", "bedrock") and isinstance(model, str):
            defaults["max_retries"] = 2  # As the other providers' clients do.
        own = {} if isinstance(model, str) else model.settings or {}
        given = {key: value for key, value in settings.items() if value is not None}
        merged = {**defaults, **own, **given}
        self._bedrock_retries = merged.pop("max_retries", None) if system == "bedrock" else None
        self._settings = cast(ModelSettings, merged)
        self._name = name
        self._template = ChatTemplate(name)
        self._timeout = timeout
        self._clients = PerLoop(partial(_new_client, model))
        self._account: _Account | None = None

    async def call(self, request: Request, on_text: OnText | None, stream: bool) -> Reply:
        deadline = anyio.current_time() + (self._timeout or math.inf)
        try:
            async with self._clients.client() as model:
                account = self._account or _Account(model, self._settings.get("extra_headers", {}))
                self._account = account

                async def send(reduced: Request) -> Reply:
                    words = Words(on_text, reduced.on_reasoning, self._template)
                    reader = ReplyReader(account.origin, words)
                    try:
                        with anyio.CancelScope(deadline=deadline), self._retrying(model):
                            await self._post(model, account.history, reduced, reader, stream)
                            return reader.reply(is_typed=request.output is not None)
                        raise past_deadline(self._timeout)
                    except Exception as error:
                        failure = failure_of(error, reader.began)
                    failure.usage, failure._began = reader.usage, reader.began
                    raise failure

                return await account.concessions.ask(request, send)
        except EndpointError as error:
            where = f" at {self._account.host}" if self._account else ""
            secrets = self._account.secrets if self._account else ()
            reword(error, f"Model {self._name!r}{where}", secrets)
            raise error from None

    async def aclose(self) -> None:
        await self._clients.aclose()

    def _retrying(self, model: models.Model) -> AbstractContextManager[None]:
        if self._bedrock_retries is None:
            return nullcontext()
        return bedrock_retries(cast(Any, model).client, self._bedrock_retries)

    async def _post(
        self,
        model: models.Model,
        history: History,
        request: Request,
        reader: ReplyReader,
        stream: bool,
    ) -> None:
        messages = history.messages(request)
        options: dict[str, Any] = {
            "model_settings": _settings_for(self._settings, messages),
            "model_request_parameters": parameters(request),
        }
        so_far: list[ModelResponse] = []
        for _ in range(_MAX_PAUSES + 1):
            await _read(model, [*messages, *so_far], options, reader, stream)
            if reader.response.state != "suspended":
                return
            so_far = [replace(reader.response, parts=without_blanks(reader.response.parts))]
        raise ReplyCutOff(f"the provider's tools were still at work after {_MAX_PAUSES} pauses")


def _settings_for(settings: ModelSettings, messages: list[ModelMessage]) -> ModelSettings:
    """Claude cannot begin to think on a budget in the middle of calls that another model made."""
    thinking: Any = settings.get("anthropic_thinking") or {}
    if thinking.get("type") != "enabled":
        return settings
    kinds = ({type(part) for part in message.parts} for message in reversed(messages))
    under_way = list(takewhile(lambda parts: parts & {ToolCallPart, ToolReturnPart}, kinds))
    if not under_way or any(ThinkingPart in parts for parts in under_way):
        return settings
    return cast(ModelSettings, {**settings, "anthropic_thinking": {"type": "disabled"}})


async def _read(
    model: models.Model,
    messages: list[ModelMessage],
    options: dict[str, Any],
    reader: ReplyReader,
    stream: bool,
) -> None:
    if not stream:
        return reader.whole(await direct.model_request(model, messages, **options))
    async with direct.model_request_stream(model, messages, **options) as events:
        try:
            async for event in events:
                reader.event(event)
        finally:
            reader.add(events.get())


def _new_client(model: str | models.Model) -> models.Model:
    try:
        return models.infer_model(model)
    except UserError as error:
        if variable := re.search(r"\w+_API_KEY", str(error)):
            raise AuthenticationFailed(f"there is no API key. Set {variable[0]}") from None
        raise EndpointError(str(error)) from None
