"""Makes a model's own client of the `openai` package, and reads the errors that it is sent."""

import asyncio
import json
import ssl
from contextlib import suppress
from functools import cache
from typing import Any
from urllib.parse import urlsplit
from urllib.request import getproxies

import aiohttp
import anyio
import httpx2
import openai

from batonpass.models.error_bodies import classify
from batonpass.models.errors import EndpointError, EndpointUnavailable, RateLimited
from batonpass.models.openai.address import Address

# The model's deadline covers the whole call, so only connecting needs a limit of its own.
_TIMEOUT = httpx2.Timeout(None, connect=5)


class _Client(openai.AsyncOpenAI):
    def platform_headers(self) -> dict[str, str]:
        """Every header is copied five times on its way out, and these only describe the machine."""
        return {}


class _ForeignClient(openai.AsyncOpenAI):
    """A client that sends none of the headers that the `OPENAI_*` variables set."""

    @property
    def default_headers(self) -> dict[str, str | openai.Omit]:
        kind = "application/json"
        return {"Accept": kind, "Content-Type": kind, "User-Agent": self.user_agent}


class _AioHttpClient(openai.DefaultAioHttpClient):
    async def send(self, request: httpx2.Request, **options: Any) -> httpx2.Response:
        """The SDK retries only httpx's errors, and leaves that of a garbled response as it is."""
        try:
            return await super().send(request, **options)
        except aiohttp.ClientResponseError as error:
            raise httpx2.RemoteProtocolError(error.message, request=request) from error


def new_client(address: Address, key: str) -> openai.AsyncOpenAI:
    kind = _Client if address.ambient else _ForeignClient
    http_client = _http_client_class(address.url)(
        verify=_ssl_context(), event_hooks={"response": [_spare_retries]}
    )
    return kind(
        base_url=address.url, api_key=key or "none", timeout=_TIMEOUT, http_client=http_client
    )


def _http_client_class(url: str) -> type[httpx2.AsyncClient]:
    """aiohttp costs half as much, but cannot serve trio, a SOCKS proxy or a password in a URL."""
    on_asyncio = anyio.get_cancelled_exc_class() is asyncio.CancelledError
    has_socks = any(proxy.startswith("socks") for proxy in getproxies().values())
    if on_asyncio and not has_socks and "@" not in urlsplit(url).netloc:
        return _AioHttpClient
    return openai.DefaultAsyncHttpxClient


@cache
def _ssl_context() -> ssl.SSLContext:
    # Loading the certificates costs more than ten calls do.
    return httpx2.create_ssl_context()


async def _spare_retries(response: httpx2.Response) -> None:
    """The SDK retries by status, but an empty account or an overlong prompt stays that way."""
    if response.status_code >= 429:
        await response.aread()
        if not isinstance(failure_of(response), RateLimited | EndpointUnavailable):
            response.headers["x-should-retry"] = "false"


def failure_of(response: httpx2.Response) -> EndpointError:
    try:
        body = json.loads(response.content)
    except ValueError:
        body = response.text
    error = classify(body, response.status_code)
    for header, per_second in (("retry-after", 1), ("retry-after-ms", 1000)):
        with suppress(KeyError, ValueError):
            error.retry_after = float(response.headers[header]) / per_second
    return error
