"""The Chat Completions API."""

from typing import Any

from batonpass.core.messages import Attachment, Message, Reply, Request, ToolCall
from batonpass.models.errors import EndpointError, ModelRefused, ReplyCutOff, classify
from batonpass.models.openai.attachments import is_image, parts
from batonpass.models.openai.fragments import PartialCalls
from batonpass.models.openai.wire import (
    LIMIT_NAMES,
    Json,
    OnText,
    Reader,
    Wire,
    declaration,
    function,
    text_of,
    tokens,
)
from batonpass.models.profiles import Profile

_NO_SIGNATURE = {"google": {"thought_signature": "skip_thought_signature_validator"}}


class ChatReader(Reader):
    def __init__(self, profile: Profile, origin: str, on_text: OnText | None) -> None:
        super().__init__(profile, origin, on_text)
        self._text: list[str] = []
        self._refusal = ""
        self._partials = PartialCalls()
        self._opaque: Json = {}
        self._finish: str | None = None

    @property
    def ended(self) -> bool:
        return self._finish is not None

    def whole(self, body: Json) -> None:
        self._take(body, "message")
        if not body.get("choices"):
            raise classify(body)
        self._finish = self._finish or "stop"

    def chunk(self, chunk: Json) -> None:
        self._take(chunk, "delta")

    def done(self) -> None:
        if self.profile.omits_finish_reason:
            self._finish = self._finish or "stop"

    def reply(self) -> Reply:
        if self._refusal:
            raise ModelRefused(f"it refused: {self._refusal}")
        match self._finish:
            case None:
                raise ReplyCutOff("the stream ended before the reply did")
            case "length" | "model_length":
                raise ReplyCutOff("the reply was cut at the output limit. Raise max_tokens")
            case "content_filter" | "refusal":
                raise ModelRefused("a content filter stopped the reply")
            case "error" | "abort" | "insufficient_system_resource":
                raise ReplyCutOff(f"the endpoint gave up part way ({self._finish})")
        partials = self._partials.finished()
        native = None
        if "reasoning_details" in self._opaque:
            self._opaque.pop("reasoning", None)  # The same words again.
        if self._opaque or any(partial.extra for partial in partials):
            called = [{"id": partial.id, "extra": partial.extra} for partial in partials]
            native = self.native({"message": self._opaque, "calls": called})
        calls = tuple(ToolCall(d.name, d.arguments.strip() or "{}", d.id) for d in partials)
        return Reply("".join(self._text), calls, self.usage, native)

    def _take(self, body: Json, key: str) -> None:
        if usage := body.get("usage"):
            self.usage = tokens(usage, "prompt_tokens", "completion_tokens") or self.usage
        choice = (body.get("choices") or [{}])[0]
        if error := body.get("error") or choice.get("error"):
            raise classify(error)
        self._finish = choice.get("finish_reason") or self._finish
        for name, value in (choice.get(key) or {}).items():
            if value:
                self._field(name, value, whole=key == "message")

    def _field(self, name: str, value: Any, *, whole: bool) -> None:
        match name:
            case "content":
                # Mistral's reasoning models send a list of parts.
                text = value if isinstance(value, str) else _words(value)
                self._text.append(text)
                if text and self.on_text:
                    self.on_text(text)
            case "tool_calls":
                for fragment in value:
                    self._partials.add(fragment, whole=whole)
            case "refusal":
                self._refusal += value
            case "reasoning_content" | "reasoning" if isinstance(value, str):
                self._opaque[name] = self._opaque.get(name, "") + value
            case "reasoning_details" if not whole:
                _extend_details(self._opaque.setdefault(name, []), value)
            case "reasoning_details" | "extra_content":
                self._opaque[name] = value


def _words(content: list[Json]) -> str:
    return "".join(part["text"] for part in content if part.get("type") == "text")


def _extend_details(details: list[Json], pieces: list[Json]) -> None:
    """OpenRouter streams one block of reasoning in pieces, and wants it back whole."""
    for piece in pieces:
        words = {"reasoning.text": "text", "reasoning.summary": "summary"}.get(piece["type"])
        last = details[-1] if details else {}
        if words and all(last.get(key) == piece.get(key) for key in ("type", "index")):
            joined = (last.get(words) or "") + (piece.get(words) or "")
            last |= {key: value for key, value in piece.items() if value} | {words: joined}
        else:
            details.append(piece)


class Chat(Wire):
    path = "/chat/completions"
    history = "messages"
    reader = ChatReader

    def fields(self, settings: Json) -> Json:
        limit = self.profile.max_tokens_field
        return {limit if limit and k in LIMIT_NAMES else k: v for k, v in settings.items()}

    def streaming(self) -> Json:
        if self.profile.stream_options:
            return {"stream": True, "stream_options": {"include_usage": True}}
        return {"stream": True}

    def tools(self, request: Request) -> list[Json]:
        most = self.profile.max_tools
        if most is not None and len(request.tools) > most:
            raise EndpointError(
                f"{request.agent!r} has {len(request.tools)} tools, counting any for transfers, "
                f"and the endpoint takes {most}. Split them between agents"
            )
        return [{"type": "function", "function": declaration(tool)} for tool in request.tools]

    def items(self, message: Message, state: Any) -> list[Json]:
        if message.role == "assistant":
            return [self._own(message, state)] if message.calls or message.text.strip() else []
        if message.role == "tool":
            return [{"role": "tool", "tool_call_id": message.call_id, "content": text_of(message)}]
        if not message.attachments:
            return [{"role": message.role, "content": text_of(message)}]
        content = parts(message, self.profile, file_links=False)
        texts = [part for part in content if isinstance(part, str)]
        if len(texts) == len(content):
            return [{"role": "user", "content": "\n\n".join(texts)}]
        return [{"role": "user", "content": [_part(part) for part in content]}]

    def _own(self, message: Message, state: Any) -> Json:
        if state is None or len(state["calls"]) != len(message.calls):
            state = {"message": {}, "calls": []}
        item: Json = {"role": "assistant", "content": message.text, **state["message"]}
        if not message.calls:
            return item
        if not (message.text.strip() and self.profile.text_beside_calls):
            item["content"] = None
        calls: list[Json] = [
            {"id": call.id, "type": "function", "function": function(call)}
            for call in message.calls
        ]
        item["tool_calls"] = calls
        ours = {}
        for call, theirs in zip(calls, state["calls"], strict=False):
            ours[theirs["id"]] = call["id"]
            if theirs["extra"]:
                call["extra_content"] = theirs["extra"]
        if details := item.get("reasoning_details"):
            # A block names the call that it belongs to, which now has the engine's id.
            item["reasoning_details"] = [
                block | {"id": ours[block["id"]]} if block.get("id") in ours else block
                for block in details
            ]
        if self.profile.needs_reasoning_content:
            item.setdefault("reasoning_content", "")
        if self.profile.needs_thought_signature:
            calls[0].setdefault("extra_content", _NO_SIGNATURE)
        return item


def _part(part: str | Attachment) -> Json:
    if isinstance(part, str):
        return {"type": "text", "text": part}
    if is_image(part):
        return {"type": "image_url", "image_url": {"url": part.url}}
    return {"type": "file", "file": {"filename": part.name, "file_data": part.url}}
