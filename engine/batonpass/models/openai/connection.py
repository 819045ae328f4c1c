"""Posts a request through the `openai` package, and reads it. Importing this imports `openai`."""

import json
import math
from collections.abc import AsyncGenerator, Mapping
from contextlib import aclosing, nullcontext
from functools import partial
from typing import Any, cast
from urllib.parse import quote

import anyio
import httpx2
import openai
from pydantic_core import from_json

from batonpass.models.error_bodies import classify
from batonpass.models.errors import (
    EndpointError,
    EndpointUnavailable,
    ReplyCutOff,
)
from batonpass.models.openai.address import Address
from batonpass.models.openai.clients import failure_of, new_client
from batonpass.models.openai.encoding import Json
from batonpass.models.openai.event_stream import EventSplitter
from batonpass.models.openai.reader import Reader
from batonpass.models.per_loop import PerLoop

# How long a stream whose reply is over may take to send its usage and close.
_LINGER = 5.0


class Connection:
    """Posts requests, with the SDK's retries, through the user's client or through its own."""

    def __init__(
        self,
        address: Address,
        key: str,
        client: openai.AsyncOpenAI | None,
        options: Mapping[str, Any],
    ) -> None:
        self._address = address
        self._given = client
        self._own = PerLoop(partial(new_client, address, key))
        headers = dict(options.get("headers", {}))
        if client is None and not key and "authorization" not in map(str.lower, headers):
            headers["Authorization"] = openai.omit
        # Without `security`, the SDK may fall back on OPENAI_ADMIN_KEY.
        self._options: Any = {**options, "headers": headers, "security": {"bearer_auth": True}}

    def route(self, path: str, model: str) -> str:
        """What to post to, for an API's `path`."""
        client = self._given
        if client is None:
            return self._address.url + path  # Spares the SDK a join on every call.
        # Azure's client finds the deployment only in a body that it encodes itself.
        if (
            isinstance(client, openai.AsyncAzureOpenAI)
            and path == "/chat/completions"
            and "/deployments" not in client.base_url.path
        ):
            return f"/deployments/{quote(model, safe='')}{path}"
        return path

    async def post(self, path: str, body: bytes, stream: bool, reader: Reader) -> None:
        """Send `body` and give `reader` what comes back."""
        async with nullcontext(self._given) if self._given else self._own.client() as client:
            try:
                response = await client.post(
                    path,
                    cast_to=httpx2.Response,
                    content=body,
                    options=self._options,
                    stream=stream,
                )
            except openai.APIStatusError as error:
                raise failure_of(error.response) from None
            except openai.APIConnectionError as error:
                raise EndpointUnavailable(
                    f"no connection ({_cause(error)}). Check the address and that it is running"
                ) from None
            except RuntimeError as error:
                if self._given is None or "loop" not in str(error):
                    raise
                raise EndpointError(
                    "its client has connections from another event loop. Keep to one loop, or to "
                    "run_sync in one thread, or pass base_url and api_key with no client"
                ) from None
            try:
                await _read(response, stream, reader)
            except httpx2.RequestError as error:
                if not reader.ended:
                    raise ReplyCutOff(f"the stream broke ({_cause(error)})") from None
            finally:
                await response.aclose()

    async def aclose(self) -> None:
        """Close this loop's client, once the calls that are using it have ended."""
        await self._own.aclose()


async def _read(response: httpx2.Response, stream: bool, reader: Reader) -> None:
    kind = response.headers.get("content-type", "")
    if not stream or "json" in kind or "html" in kind:
        reader.whole(_object(await response.aread()))
        return
    splitter, lingers = EventSplitter(), False
    async with aclosing(_body(response)) as body:
        with anyio.CancelScope() as scope:
            async for received in body:
                for data in splitter.split(received):
                    if data == b"[DONE]":
                        reader.done()
                    elif data:
                        reader.chunk(_object(data))
                if reader.ended != lingers:  # It goes back if another choice begins.
                    lingers = reader.ended
                    scope.deadline = anyio.current_time() + _LINGER if lingers else math.inf


def _body(response: httpx2.Response) -> AsyncGenerator[bytes, None]:
    """Going through httpx's decoders with nothing to decode adds a tenth to a streamed turn."""
    if "content-encoding" in response.headers or response.is_stream_consumed:
        return response.aiter_bytes()
    stream = cast(httpx2.AsyncByteStream, response.stream)
    return cast(AsyncGenerator[bytes, None], aiter(stream))


def _object(data: bytes) -> Json:
    try:
        value = from_json(data)
    except ValueError:
        # The slower parser also takes half a surrogate pair, which a later chunk may complete.
        text = data.decode("utf-8-sig", errors="replace")
        try:
            value = json.loads(text)
        except ValueError:
            problem = f"the reply is not JSON. Check the base URL. It was: {text}"
            raise EndpointError(problem) from None
    if not isinstance(value, dict):
        raise classify(value)
    return value


def _cause(error: BaseException) -> str:
    while error.__cause__ and not isinstance(error, httpx2.RequestError):
        error = error.__cause__
    # aiohttp may quote the URL, whose query can hold a key.
    return str(error).partition("?")[0] or type(error).__name__
