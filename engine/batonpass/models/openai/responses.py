"""The Responses API, used without state on the server: every request holds the whole history."""

import json
import re
from typing import Any

from batonpass.core.log.records import Attachment
from batonpass.core.messages import Message, Reply, Request, ToolCall
from batonpass.models.attachments import is_image, is_inline
from batonpass.models.errors import EndpointError, ModelRefused, ReplyCutOff, classify
from batonpass.models.openai.wire import (
    LIMIT_NAMES,
    Json,
    Reader,
    Wire,
    arguments_text,
    declaration,
    function,
    text_of,
    tokens,
)
from batonpass.models.words import OnText, Words

_ENCRYPTED = "reasoning.encrypted_content"
# OpenAI's models that do not reason refuse a request for encrypted reasoning.
_DOES_NOT_REASON = re.compile(r"(ft:)?(chatgpt|gpt-[34]|gpt-5-chat)")
_ENCRYPTION_REFUSED = re.compile(
    r"encrypted content is not supported|reasoning\.encrypted_content|['\"`]include\b", re.I
)


class ResponsesReader(Reader):
    def __init__(self, origin: str, on_text: OnText | None, on_reasoning: OnText | None) -> None:
        super().__init__(origin, on_text, on_reasoning)
        self._response: Json | None = None
        self._items: list[Json] = []
        self._commentary = False
        self._gap = ""

    @property
    def ended(self) -> bool:
        return self._response is not None

    def whole(self, body: Json) -> None:
        self._end(body)
        if "output" not in body:
            raise classify(body)
        for item in self._items:
            if item["type"] == "reasoning":
                for part in item.get("summary") or item.get("content") or ():
                    self.thoughts.add(part.get("text", ""))
        self.words.add(_written(self._items))

    def chunk(self, chunk: Json) -> None:
        match chunk.get("type"):
            case "response.output_text.delta":
                if chunk["delta"] and not self._commentary:
                    self.words.add(self._gap + chunk["delta"])
                    self._gap, self.began = "", True
            case "response.reasoning_summary_text.delta" | "response.reasoning_text.delta":
                self.thoughts.add(chunk["delta"])
            case "response.output_item.added":
                self._commentary = chunk["item"].get("phase") == "commentary"
                self._gap = "\n\n" if self.began else ""
            case "response.output_item.done":
                self._items.append(chunk["item"])
            case "response.completed" | "response.incomplete" | "response.failed" as ending:
                self._end({"status": ending.removeprefix("response.")} | chunk["response"])
            case kind if kind == "error" or chunk.get("error"):
                raise classify(chunk)

    def reply(self) -> Reply:
        if self._response is None:
            raise ReplyCutOff("the stream ended before the reply did")
        items = self._items
        if refusal := "".join(_content(item, "refusal", "refusal") for item in items):
            raise ModelRefused(f"it refused: {refusal}")
        status = self._response.get("status") or "completed"
        match (self._response.get("incomplete_details") or {}).get("reason") or status:
            case "completed":
                pass
            case "content_filter":
                raise ModelRefused("a content filter stopped the reply")
            case "max_output_tokens":
                raise ReplyCutOff("the reply was cut at the output limit. Raise max_tokens")
            case reason:
                raise ReplyCutOff(f"the endpoint gave up part way ({reason})")
        calls = tuple(
            ToolCall(
                str(item["name"]),
                arguments_text(item.get("arguments")).strip() or "{}",
                item.get("call_id") or "",
            )
            for item in items
            if item["type"] == "function_call"
        )
        opaque = any(item["type"] == "reasoning" or item.get("phase") for item in items)
        native = self.native(items) if opaque else None
        self.thoughts.finish()
        self.words.finish()
        return Reply(_answer(items), calls, self.usage, native)

    def _end(self, response: Json) -> None:
        self._response = response
        self.usage = tokens(response.get("usage"), "input_tokens", "output_tokens")
        if response.get("error"):
            raise classify(response)
        # In a stream, encrypted reasoning is complete only in the items' own events.
        streamed = {item.get("id"): item for item in self._items if item["type"] == "reasoning"}
        if output := response.get("output"):
            self._items = [streamed.get(item.get("id") or "", item) for item in output]


def _content(item: Json, kind: str = "output_text", key: str = "text") -> str:
    if item["type"] != "message":
        return ""
    return "".join(part[key] for part in item.get("content") or () if part["type"] == kind)


def _answer(items: list[Json]) -> str:
    words = Words()
    words.add(_written(items))
    return words.finish()


def _written(items: list[Json]) -> str:
    texts = (_content(item) for item in items if item.get("phase") != "commentary")
    return "\n\n".join(filter(None, texts))


class Responses(Wire):
    path = "/responses"
    history = "input"
    fetches_files = True
    results_hold_files = True
    reader = ResponsesReader

    def fields(self, settings: Json) -> Json:
        fields = {"max_output_tokens" if k in LIMIT_NAMES else k: v for k, v in settings.items()}
        if effort := fields.pop("reasoning_effort", None):
            fields["reasoning"] = {"effort": effort, **fields.get("reasoning", {})}
        if not _DOES_NOT_REASON.match(self.model):
            fields["include"] = list(dict.fromkeys([*fields.get("include", ()), _ENCRYPTED]))
        return {"store": False, **fields}

    def asking_for(self, form: Json) -> Json:
        text = self.fixed.get("text", {})
        if "format" in text:
            return {}
        return {"text": text | {"format": {"type": "json_schema", **form}}}

    def gives_way(self, error: EndpointError, body: bytes) -> bool:
        # A deployment's name does not tell whether the model behind it reasons.
        refused = type(error) is EndpointError and _ENCRYPTION_REFUSED.search(str(error))
        if not refused or _ENCRYPTED not in json.loads(body).get("include", ()):
            return False
        others = [name for name in self.fixed.pop("include", ()) if name != _ENCRYPTED]
        self.fixed |= {"include": others} if others else {}
        return True

    def tools(self, request: Request) -> list[Json]:
        # Left out, `strict` may default to true, and most schemas do not qualify for it.
        return [{"type": "function", **declaration(t), "strict": False} for t in request.tools]

    def items(self, message: Message, state: Any) -> list[Json]:
        if message.role == "assistant":
            return _own(message, state)
        content: str | list[Json] = text_of(message)
        if message.attachments:
            content = [_part(part) for part in self.content(message)]
        if message.role == "tool":
            return [{"type": "function_call_output", "call_id": message.call_id, "output": content}]
        return [{"role": message.role, "content": content}]


def _own(message: Message, output: list[Json] | None) -> list[Json]:
    calls = [{"type": "function_call", "call_id": c.id, **function(c)} for c in message.calls]
    if (
        not output
        or sum(item["type"] == "function_call" for item in output) != len(calls)
        or _answer(output).strip() != message.text.strip()
    ):
        said = [{"role": "assistant", "content": message.text}] if message.text.strip() else []
        return [*said, *calls]
    # Reasoning and item ids are valid only together, and reasoning only with what follows it.
    thoughts = [item for item in output if item["type"] == "reasoning"]
    whole = (
        bool(thoughts)
        and output[-1]["type"] != "reasoning"
        and all(item.get("encrypted_content") or item.get("content") for item in thoughts)
    )
    ours = iter(calls)
    items = []
    for item in output:
        if item["type"] == "function_call":
            items.append(item | next(ours) if whole else next(ours))
        elif whole:
            items.append(item)
        elif text := _content(item):
            phase = {"phase": item["phase"]} if item.get("phase") else {}
            items.append({"role": "assistant", "content": text, **phase})
    return items


def _part(part: str | Attachment) -> Json:
    if isinstance(part, str):
        return {"type": "input_text", "text": part}
    if is_image(part):
        return {"type": "input_image", "image_url": part.url, "detail": "auto"}
    if is_inline(part):
        return {"type": "input_file", "filename": part.name, "file_data": part.url}
    return {"type": "input_file", "file_url": part.url}
