"""Who may reach the server, and which of them may chat or operate."""

import hmac
import re
import secrets
from collections.abc import Iterable
from ipaddress import ip_address

from starlette.datastructures import MutableHeaders
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from batonpass.core.errors import TeamError
from batonpass.server.errors import error_response

TOKEN = re.compile(r"[!-~]{16,}")
# Knowing such an id is the right to chat in that conversation, so it must be past guessing.
CHAT_ID = re.compile(r"chat-[0-9a-f]{32}")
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


class Access:
    def __init__(
        self,
        operator_token: str | None,
        chat_token: str | None,
        hosts: Iterable[str],
        origins: Iterable[str],
    ) -> None:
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
        if self.chat_is_open and not self._hosts and _is_network(local):
            raise HTTPException(403, "With no chat token, this server answers only on loopback.")

    def admit(self, request: Request, conversation: str | None = None) -> bool:
        """Require the right to chat, in `conversation` if given. Returns whether it may operate."""
        token = bearer(request)
        if _same(token, self._operator_token):
            return True
        if not (self.chat_is_open or _same(token, self._chat_token)):
            raise _unknown("the chat token")
        if conversation is not None and not CHAT_ID.fullmatch(conversation):
            raise HTTPException(403, "A chat client needs an id from POST /conversations.")
        return False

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
