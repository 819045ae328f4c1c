"""What the two APIs share: a body built from cached pieces, and the reading of a reply."""

import json
import re
from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, ClassVar, TypeAlias

from batonpass.core.log.records import Attachment, Native, Tokens
from batonpass.core.messages import Message, Reply, Request, ToolCall, ToolSpec
from batonpass.models.attachments import is_image, is_inline, parts
from batonpass.models.errors import EndpointError
from batonpass.models.message_cache import MessageCache
from batonpass.models.openai.output_format import output_format
from batonpass.models.profiles import Profile
from batonpass.models.roles import arrange
from batonpass.models.schemas import finite
from batonpass.models.words import OnText, Words

Json: TypeAlias = dict[str, Any]

LIMIT_NAMES = ("max_tokens", "max_completion_tokens", "max_output_tokens")
_NEED_TOOLS = ("tool_choice", "parallel_tool_calls")
_encode = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), allow_nan=False).encode


def dump(value: Any) -> bytes:
    return _encode(value).encode(errors="replace")


class Reader(ABC):
    """Puts one reply together, from a whole body or from the chunks of a stream."""

    def __init__(self, origin: str, on_text: OnText | None, on_reasoning: OnText | None) -> None:
        self.origin = origin
        self.words = Words(on_text, on_reasoning)
        self.thoughts = Words(on_reasoning, on_reasoning)
        self.began = False
        self.usage: Tokens | None = None

    @property
    @abstractmethod
    def ended(self) -> bool:
        """Whether the endpoint has said that the reply is over. Usage may still follow."""

    @abstractmethod
    def whole(self, body: Json) -> None:
        """Take a reply that was not streamed."""

    @abstractmethod
    def chunk(self, chunk: Json) -> None:
        """Take one event of a stream."""

    def done(self) -> None:  # noqa: B027
        """Take the `[DONE]` that closes a stream."""

    @abstractmethod
    def reply(self) -> Reply:
        """The reply, if it is complete. Otherwise this raises."""

    def native(self, data: Any) -> Native:
        # JSON can spell half a surrogate pair, which no store can hold.
        return Native(origin=self.origin, data=json.loads(dump(data)))


class Wire(ABC):
    """One API's form of a request, for one model on one endpoint and account: its `origin`."""

    path: ClassVar[str]
    history: ClassVar[str]
    fetches_files: ClassVar[bool]
    results_hold_files: ClassVar[bool]
    reader: ClassVar[type[Reader]]

    def __init__(
        self, model: str, profile: Profile, origin: str, settings: Mapping[str, Any]
    ) -> None:
        self.model = model
        self.profile = profile
        self.origin = origin
        self.fixed = {"model": model, **self.fields(dict(settings))}
        self._outputs: dict[str, tuple[object, Json]] = {}  # by agent
        self._pieces: MessageCache[bytes] = MessageCache()

    @abstractmethod
    def fields(self, settings: Json) -> Json:
        """The user's settings under this API's names."""

    @abstractmethod
    def tools(self, request: Request) -> list[Json]:
        """The request's tools."""

    @abstractmethod
    def items(self, message: Message, state: Any) -> list[Json]:
        """One message. `state` is the data of its `Native`, if that came from this origin."""

    @abstractmethod
    def asking_for(self, form: Json) -> Json:
        """The fields that ask for structured output. There are none if the user set a format."""

    def output_fields(self, request: Request) -> Json:
        if request.output is None or not self.profile.structured_output:
            return {}
        output, fields = self._outputs.get(request.agent, (None, {}))
        if output != request.output:
            form = output_format(request.output)
            fields = self.asking_for(form) if form else {}
            self._outputs[request.agent] = request.output, fields
        return fields

    def streaming(self) -> Json:
        return {"stream": True}

    def gives_way(self, error: EndpointError, body: bytes) -> bool:
        """Stop sending a field of ours that `error` refuses. False if `body` had no such field."""
        return False

    def content(self, message: Message) -> list[str | Attachment]:
        """The text and the attachments of a message that has some."""
        return parts(message, self._takes)

    def body(self, request: Request, stream: bool) -> bytes:
        head = self.streaming() | self.fixed if stream else dict(self.fixed)
        if not stream:
            head.pop("stream_options", None)
        if request.tools:
            head["tools"] = self.tools(request)
        else:
            for name in _NEED_TOOLS:
                head.pop(name, None)
        head |= self.output_fields(request)
        # The history comes last, so that one request's bytes open the next.
        head[self.history] = []
        try:
            opening = dump(head)
        except ValueError:
            opening = dump(head | {"tools": finite(head["tools"])})
        messages = arrange(request, self.profile, self.results_hold_files)
        cached = zip(messages, self._pieces.get_each(messages), strict=True)
        pieces = [piece or self._render(message) for message, piece in cached]
        return b"".join((opening[:-2], b",".join(filter(None, pieces)), b"]}"))

    def _takes(self, file: Attachment) -> bool:
        if is_image(file):
            return self.profile.images
        return self.profile.files and (self.fetches_files or is_inline(file))

    def _render(self, message: Message) -> bytes:
        native = message.native
        state = native.data if native and native.origin == self.origin else None
        return self._pieces.put(message, dump(self.items(message, state))[1:-1])


def text_of(message: Message) -> str:
    """A user's or a tool's text. Some endpoints refuse an empty one."""
    return message.text if message.text.strip() else "(empty)"


def function(call: ToolCall) -> Json:
    """A past call, under a name that is valid whatever the model invented."""
    name = re.sub(r"[^A-Za-z0-9_-]", "_", call.name)[:64] or "unnamed"
    return {"name": name, "arguments": call.arguments}


def declaration(tool: ToolSpec) -> Json:
    described = {"description": tool.description} if tool.description else {}
    return {"name": tool.name, **described, "parameters": tool.parameters}


def arguments_text(arguments: Any) -> str:
    """Some servers send a call's arguments as an object, not as its JSON."""
    return arguments or "" if isinstance(arguments, str | None) else _encode(arguments)


def tokens(usage: Any, read: str, written: str) -> Tokens | None:
    """The usage in a reply, whose totals are named `read` and `written`. None if it has none."""
    if not isinstance(usage, dict) or not isinstance(usage.get(read), int):
        return None
    output = usage.get(written) or 0
    inputs = usage.get(f"{read}_details") or {}
    outputs = usage.get(f"{written}_details") or {}
    cached = (
        inputs.get("cached_tokens")
        or usage.get("prompt_cache_hit_tokens")  # DeepSeek
        or usage.get("num_cached_tokens")  # Mistral
    )
    # Gemini counts thinking only in the total.
    unlisted = max(0, (usage.get("total_tokens") or 0) - usage[read] - output)
    return Tokens(
        input=usage[read],
        output=output + unlisted,
        cached=cached or 0,
        cache_write=inputs.get("cache_write_tokens") or 0,
        reasoning=outputs.get("reasoning_tokens") or unlisted,
    )
