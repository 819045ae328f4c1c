"""Who may reach the server, and which of them may chat or operate."""

import hmac
import inspect
import re
import secrets
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass
from ipaddress import ip_address

from starlette.concurrency import run_in_threadpool
from starlette.datastructures import MutableHeaders
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from batonpass.core.errors import CommandRefused, TeamError
from batonpass.core.team.signature import takes
from batonpass.runtime.hooks import resolved
from batonpass.runtime.player import checked_id
from batonpass.server.errors import NO_SUCH_CONVERSATION, error_response
from batonpass.stores.catalog import Catalog
from batonpass.stores.protocol import INDEX_PREFIX

TOKEN = re.compile(r"[!-~]{16,}")
# Knowing such an id is the right to chat in that conversation, so it must be past guessing.
CHAT_ID = re.compile(r"chat-[0-9a-f]{32}")
# The server derives such ids, so a user who could begin one could take another's place.
DERIVED_IDS = ("v1-", "ag-ui-", "a2a-")
HOST = re.compile(r"(?:\[([0-9a-f:.]+)\]|([\w.-]+))(?::[0-9]+)?")
ORIGIN = re.compile(r"[a-z][a-z0-9+.-]*://[^/*\s]+")
HEADERS = {
    "content-security-policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; "
        "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
        "require-trusted-types-for 'script'"
    ),
    "referrer-policy": "no-referrer",
    "x-content-type-options": "nosniff",
    "cache-control": "no-store",
}

Identify = Callable[[Request], str | Awaitable[str | None] | None]


def new_chat_id() -> str:
    return f"chat-{secrets.token_hex(16)}"


def is_loopback(host: str) -> bool:
    try:
        return ip_address(host.removeprefix("::ffff:")).is_loopback
    except ValueError:
        return host == "localhost"


def bearer(request: Request) -> str:
    scheme, _, token = request.headers.get("authorization", "").partition(" ")
    return token.strip() if scheme.lower() == "bearer" else ""


@dataclass(frozen=True, slots=True)
class Caller:
    operator: bool
    user: str | None
    """The signed-in user. An operator has none, and nor has anyone without `identify`."""


class Access:
    def __init__(
        self,
        operator_token: str | None,
        chat_token: str | None,
        hosts: Iterable[str],
        origins: Iterable[str],
        identify: Identify | None,
        catalog: Catalog,
    ) -> None:
        if identify is not None and not takes(identify, 1):
            raise TeamError("identify takes a function of one argument, the request.")
        self._identify = identify
        self._catalog = catalog
        for right, token in (("operator", operator_token), ("chat", chat_token)):
            if token is not None and not TOKEN.fullmatch(token):
                raise TeamError(
                    f"The {right} token must be 16 or more ASCII characters, with no spaces. "
                    "Make one with: python -c 'import secrets; print(secrets.token_urlsafe())'"
                )
        if chat_token and chat_token == operator_token:
            raise TeamError("The two tokens must differ, or every chat client could operate.")
        self._operator_token = operator_token
        self._chat_token = chat_token
        self._hosts = {_host_name(host) for host in _each(hosts)}
        self.origins = [origin.lower().removesuffix("/") for origin in _each(origins)]
        if "" in self._hosts:
            raise TeamError("An allowed host is a bare name, such as 'desk.example.com'.")
        if not all(map(ORIGIN.fullmatch, self.origins)):
            raise TeamError("An allowed origin is a scheme and a host: 'https://example.com'.")

    @property
    def chat_is_open(self) -> bool:
        return self._chat_token is None

    @property
    def signs_in(self) -> bool:
        return self._identify is not None

    def check_address(self, request: Request) -> None:
        """Refuse what a web page elsewhere could make a browser send here."""
        host = request.headers.get("host", "").lower()
        name, local = _host_name(host), (request.scope.get("server") or [""])[0]
        if not name or not (is_loopback(name) or name == local or name in self._hosts):
            raise HTTPException(
                403, "This Host is not allowed. Name it with --allow-host, or in hosts=."
            )
        origin = request.headers.get("origin", f"http://{host}").lower()
        if origin not in (f"http://{host}", f"https://{host}", *self.origins):
            raise HTTPException(
                403, "This Origin is not allowed. Name it with --allow-origin, or in origins=."
            )
        # Any program can write `Host: localhost`, so the socket has a say too.
        if self.chat_is_open and not (self._hosts or self.signs_in) and _is_network(local):
            raise HTTPException(403, "With no chat token, this server answers only on loopback.")

    async def admit(self, request: Request, conversation: str | None = None) -> Caller:
        """Require the right to chat, in `conversation` if one is given.

        Another user may begin that conversation a moment later, so whatever reads or plays it must
        be given the caller's `user` too.
        """
        token = bearer(request)
        if _same(token, self._operator_token):
            return Caller(operator=True, user=None)
        if not (self.chat_is_open or _same(token, self._chat_token)):
            raise _unknown("the chat token")
        if self._identify is None:
            if conversation is not None and not CHAT_ID.fullmatch(conversation):
                raise HTTPException(403, "A chat client needs an id from POST /conversations.")
            return Caller(operator=False, user=None)
        user = await _signed_in(self._identify, request)
        if conversation is not None:
            row = await self._catalog.row(checked_conversation(conversation))
            may_use = row.user == user if row else not conversation.startswith(DERIVED_IDS)
            if not may_use:
                raise HTTPException(404, NO_SUCH_CONVERSATION)
        return Caller(operator=False, user=user)

    def admit_operator(self, request: Request) -> None:
        token = bearer(request)
        if _same(token, self._chat_token):
            raise HTTPException(403, "The chat token cannot do this. It needs the operator token.")
        if not _same(token, self._operator_token):
            raise _unknown("the operator token")


class Guard:
    """Checks each request's address, sets the safety headers, and answers for any failure."""

    def __init__(self, app: ASGIApp, access: Access) -> None:
        self._app = app
        self._access = access

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        request, started = Request(scope), False

        async def send_guarded(message: Message) -> None:
            nonlocal started
            if message["type"] == "http.response.start":
                started = True
                MutableHeaders(scope=message).update(HEADERS)
            await send(message)

        try:
            self._access.check_address(request)
            await self._app(scope, receive, send_guarded)
        except ClientDisconnect:
            pass
        except Exception as error:
            if started:
                raise
            response = await error_response(request, error)
            await response(scope, receive, send_guarded)
        return None


def checked_conversation(id: str) -> str:
    if checked_name(id, "conversation id").startswith(INDEX_PREFIX):
        raise HTTPException(400, f"Ids that begin with {INDEX_PREFIX!r} are the server's own.")
    return id


def checked_name(name: str, what: str) -> str:
    try:
        return checked_id(name, what)
    except CommandRefused as error:
        raise HTTPException(400, str(error)) from None


async def _signed_in(identify: Identify, request: Request) -> str:
    """A sync function runs in a thread, as in Starlette, since it may ask a database."""
    is_async = inspect.iscoroutinefunction(identify)
    user = await resolved(
        identify(request) if is_async else await run_in_threadpool(identify, request)
    )
    if user is None or user == "":
        raise HTTPException(401, "Sign in first.")
    if not isinstance(user, str):
        raise TypeError(
            f"identify gave a {type(user).__name__}. Return the user's id as text, or None."
        )
    return checked_name(user, "user")


def _each(values: Iterable[str]) -> Iterable[str]:
    return [values] if isinstance(values, str) else values


def _host_name(host: str) -> str:
    found = HOST.fullmatch(host.lower())
    return (found[1] or found[2]) if found else ""


def _is_network(address: str) -> bool:
    try:
        ip_address(address)
    except ValueError:
        return False  # A Unix socket, or a client in the same process.
    return not is_loopback(address)


def _same(given: str, token: str | None) -> bool:
    return token is not None and hmac.compare_digest(given.encode(), token.encode())


def _unknown(token: str) -> HTTPException:
    message = f"This needs {token}, sent as 'Authorization: Bearer TOKEN'."
    return HTTPException(401, message, {"www-authenticate": "Bearer"})
