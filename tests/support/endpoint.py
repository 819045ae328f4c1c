"""A strict model endpoint on 127.0.0.1, for both of OpenAI's APIs, Anthropic's and Gemini's.

    with Endpoint([transfer("billing"), say("Refunded.")], dialect="mistral") as endpoint:
        model = endpoint.model()  # or OpenAIModel("m", base_url=endpoint.url)

A request that breaks the dialect's rules gets HTTP 400, and fails the test as the block ends.
"""

import json
import socket
import threading
from collections import deque
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any
from uuid import uuid4

from batonpass import OpenAIModel, PydanticAIModel
from tests.support import endpoint_native, endpoint_replies, endpoint_rules

# The dialects that are a provider's own API, and the model that each serves.
NATIVE = {"claude": "claude-sonnet-4-6", "google": "gemini-3-flash-preview"}


@dataclass
class Raw:
    """An answer sent as it is: a dict as JSON, a str as a page, a list as a stream of events.

    An event with a name is a pair. A `content-type` in `headers` says what a str is instead.

    A stream's `ending` is "clean", "broken" (the socket closes) or "stalled".
    """

    body: Any
    status: int = 200
    headers: dict = field(default_factory=dict)
    ending: str = "clean"


@dataclass
class Seen:
    """A request as it arrived."""

    path: str
    headers: dict
    raw: bytes
    body: dict

    @property
    def messages(self):
        return self.body.get("messages") or endpoint_rules.as_chat(self.body["input"])

    @property
    def tools(self):
        return [tool.get("function", tool)["name"] for tool in self.body.get("tools", ())]


class Endpoint:
    """`answers` is a list of `Reply` or `Raw`, or a function from a `Seen` to one.

    `allowed` names the optional request fields that the test sets.
    """

    def __init__(self, answers=(), *, dialect="generic", allowed=()):
        assert dialect in (*endpoint_rules.DIALECTS, *NATIVE, "bedrock")
        self.dialect = dialect
        self.answers = answers if callable(answers) else deque(answers)
        self.allowed = set(allowed)
        self.requests = []
        self.refusals = []
        self.issued = {}
        self.connections = []
        self._closing = threading.Event()

    def __enter__(self):
        self._server = _Server(("127.0.0.1", 0), _Handler)
        self._server.endpoint = self
        self.root = f"http://127.0.0.1:{self._server.server_port}"
        self.url = f"{self.root}/v1"
        threading.Thread(target=self._server.serve_forever, args=(0.005,), daemon=True).start()
        return self

    def __exit__(self, kind, error, traceback):
        self._closing.set()
        self._server.shutdown()
        for connection in self.connections:
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)
        self._server.server_close()
        assert not self.refusals, f"The {self.dialect} endpoint refused: {self.refusals[:3]}"

    def model(self, name="test-model", **options):
        defaults = {"base_url": self.url, "profile": self.dialect, "max_retries": 0}
        return OpenAIModel(name, **defaults | options)

    def native_model(self, api_key="test-key", **options):
        """A `PydanticAIModel` for the dialects in `NATIVE`."""
        from pydantic_ai.models import infer_model
        from pydantic_ai.providers import infer_provider_class

        def provider(name):
            return infer_provider_class(name)(base_url=self.root, api_key=api_key)

        system = "anthropic" if self.dialect == "claude" else "google"
        model = infer_model(f"{system}:{NATIVE[self.dialect]}", provider)
        return PydanticAIModel(model, **{"max_retries": 0} | options)

    def _check(self, api, seen):
        foreign = endpoint_native.states_in(seen.raw) - set(self.issued)
        endpoint_rules.require(not foreign, "opaque state from another origin")
        if self.dialect == "claude":
            endpoint_native.check_claude(seen.body, self.issued)
        elif self.dialect == "google":
            endpoint_native.check_gemini(seen.body, self.issued)
        elif self.dialect == "bedrock":
            has_calls = b'"toolUse"' in seen.raw
            endpoint_rules.require("toolConfig" in seen.body or not has_calls, "calls need tools")
        else:
            endpoint_rules.check(self.dialect, api, seen.body, self.issued, self.allowed)

    def _answer(self, seen):
        self.requests.append(seen)
        api = "responses" if seen.path.partition("?")[0].endswith("/responses") else "chat"
        try:
            self._check(api, seen)
            endpoint_rules.require(self.answers, "the test has no answer left")
            answer = self.answers(seen) if callable(self.answers) else self.answers.popleft()
        except Exception as error:
            self.refusals.append(f"{type(error).__name__}: {error}")
            return Raw({"error": {"message": str(error), "type": "invalid_request_error"}}, 400)
        if isinstance(answer, Raw):
            return answer

        def mint():
            state = f"opaque-{uuid4().hex}"
            self.issued[state] = seen.body.get("model")
            return state

        if self.dialect == "claude":
            return Raw(endpoint_native.claude(answer, mint, seen.body.get("stream")))
        if self.dialect == "google":
            return Raw(endpoint_native.gemini(answer, mint, "alt=sse" in seen.path))
        if api == "responses":
            return Raw(endpoint_replies.responses(answer, mint, seen.body))
        return Raw(endpoint_replies.chat(self.dialect, answer, mint, seen.body))


class _Server(ThreadingHTTPServer):
    request_queue_size = 128


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    wbufsize = -1

    def handle(self):
        self.server.endpoint.connections.append(self.connection)
        with suppress(ConnectionError):
            super().handle()

    def finish(self):
        with suppress(ConnectionError):
            super().finish()

    def do_POST(self):
        endpoint = self.server.endpoint
        raw = self.rfile.read(int(self.headers["content-length"]))
        headers = {name.lower(): value for name, value in self.headers.items()}
        answer = endpoint._answer(Seen(self.path, headers, raw, json.loads(raw)))
        if isinstance(answer.body, list):
            kind, data = "text/event-stream", "".join(map(_event, answer.body))
        elif isinstance(answer.body, dict):
            kind, data = "application/json", json.dumps(answer.body)
        else:
            kind, data = "text/html", answer.body
        data = data.encode()
        # One byte short of the promised length is what leaves a reply unfinished.
        length = len(data) + (answer.ending != "clean")
        self.send_response(answer.status)
        for name, value in {"content-type": kind, **answer.headers}.items():
            self.send_header(name, value)
        self.send_header("content-length", str(length))
        self.end_headers()
        self.wfile.write(data)
        self.wfile.flush()
        if answer.ending == "stalled":
            endpoint._closing.wait()
        self.close_connection = answer.ending != "clean"

    def log_message(self, *arguments):
        pass


def _event(chunk):
    if isinstance(chunk, tuple):
        return f"event: {chunk[0]}\n{_event(chunk[1])}"
    text = chunk if isinstance(chunk, str) else json.dumps(chunk, ensure_ascii=False)
    text = text.encode(errors="backslashreplace").decode()  # Half a pair goes as its escape.
    return f"data: {text}\n\n"
