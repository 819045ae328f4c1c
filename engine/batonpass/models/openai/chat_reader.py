"""Reads a reply of the Chat Completions API."""

import json
from contextlib import suppress
from typing import Any

from batonpass.core.messages import Reply, ToolCall
from batonpass.models.error_bodies import classify
from batonpass.models.errors import (
    CUT_AT_LIMIT,
    ENDED_EARLY,
    MalformedCall,
    ModelRefused,
    ReplyCutOff,
)
from batonpass.models.openai.encoding import Json, arguments_text
from batonpass.models.openai.fragments import PartialCalls
from batonpass.models.openai.reader import Reader, tokens
from batonpass.models.words import Words, joined


class ChatReader(Reader):
    """One choice is asked for, so several are parts of one reply that a gateway has split."""

    def __init__(self, origin: str, words: Words) -> None:
        super().__init__(origin, words)
        self._partials = PartialCalls()
        self._refusal = ""
        self._reasoning: dict[str, list[str]] = {}  # by the field that it came in
        self._shown_field = ""
        self._opaque: Json = {}
        self._finishes: list[str] = []
        self._finished: set[int] = set()  # the choices that have a finish reason
        self._speaking = 0  # the choice that last had something to say
        self._done = False

    @property
    def ended(self) -> bool:
        return self._done or self._speaking in self._finished

    def whole(self, body: Json) -> None:
        self._count(body)
        if not body.get("choices"):
            raise classify(body)
        said = []
        for place, choice in enumerate(body["choices"]):
            message = dict(choice.get("message") or {})
            # The content goes last, since reasoning in another field tells that it holds none.
            content = message.pop("content", None)
            if content not in said:
                message["content"] = content
                said.append(content)
            self._take(choice, place, message, whole=True)
        self.done()

    def chunk(self, chunk: Json) -> None:
        self._count(chunk)
        for choice in chunk.get("choices") or ():
            self._take(choice, choice.get("index") or 0, choice.get("delta") or {}, whole=False)

    def done(self) -> None:
        self._done = True

    def reply(self) -> Reply:
        self._check_ending()
        text, found = self.words.finish(), self._partials.finished()
        fields = {name: joined(pieces) for name, pieces in self._reasoning.items()}
        if "reasoning_details" in self._opaque:
            fields.pop("reasoning", None)  # The same words again.
        # What came inside the content is kept apart from the message's own fields.
        inside = {"thinking": fields.pop("thinking", ""), "think": self.words.thought}
        thoughts = {name: thought for name, thought in inside.items() if thought.strip()}
        state = {
            "message": fields | self._opaque,
            "calls": [{"id": call.id, "extra": call.extra} for call, _ in found],
            **thoughts,
        }
        opaque = state["message"] or thoughts or any(call.extra for call, _ in found)
        calls = tuple(ToolCall(call.name, arguments, call.id) for call, arguments in found)
        return Reply(text, calls, self.usage, self.native(state) if opaque else None)

    def _check_ending(self) -> None:
        if self._refusal:
            raise ModelRefused(f"it refused: {self._refusal}")
        for finish in self._finishes:
            match finish.lower():
                case "length" | "model_length" | "max_tokens":
                    raise ReplyCutOff(CUT_AT_LIMIT)
                case "content_filter" | "refusal":
                    raise ModelRefused("a content filter stopped the reply")
                case "error" | "abort" | "insufficient_system_resource":
                    raise ReplyCutOff(f"the endpoint gave up part way ({finish})")
        if not self.ended:
            raise ReplyCutOff(ENDED_EARLY)

    def _count(self, body: Json) -> None:
        if usage := body.get("usage") or (body.get("x_groq") or {}).get("usage"):
            self.usage = tokens(usage, "prompt_tokens", "completion_tokens") or self.usage
        if error := body.get("error"):
            raise classify(error)

    def _take(self, choice: Json, place: int, message: Json, *, whole: bool) -> None:
        if error := choice.get("error"):
            raise classify(error)
        if finish := choice.get("finish_reason"):
            self._finishes.append(finish)
            self._finished.add(place)
            self._speaking = place
        for name, value in message.items():
            if value and name != "role":
                self.began, self._speaking = True, place
                self._field(name, value, place, whole=whole)

    def _field(self, name: str, value: Any, place: int, *, whole: bool) -> None:
        match name:
            case "content" if isinstance(value, str):
                self.words.add(value)
            case "content":
                # Mistral's reasoning models send a list of parts.
                for part in value:
                    if part.get("type") == "text":
                        self.words.add(part["text"])
                    elif part.get("type") == "thinking":
                        self._reason("thinking", _thinking(part["thinking"]))
            case "tool_calls":
                for fragment in value:
                    self._partials.add(fragment, place, whole=whole)
            case "refusal":
                self._refusal += value
            case "reasoning_content" | "reasoning" if isinstance(value, str):
                self._reason(name, value)
            case "reasoning_details":
                for block in value:
                    self._show(name, block.get("text") or block.get("summary") or "")
                if whole:
                    self._opaque[name] = value
                else:
                    _extend_details(self._opaque.setdefault(name, []), value)
            case "extra_content":
                self._opaque[name] = value

    def _reason(self, name: str, piece: str) -> None:
        self._reasoning.setdefault(name, []).append(piece)
        self._show(name, piece)

    def _show(self, name: str, piece: str) -> None:
        """Some servers send the same reasoning in two fields, so only the first one is shown."""
        if piece and self._shown_field in ("", name):
            self._shown_field = name
            self.words.add_reasoning(piece)


def rejected_call(error: MalformedCall) -> ToolCall | None:
    """The call that Groq would not pass on, if it can be read. The engine then judges it."""
    with suppress(ValueError, RecursionError):
        match json.loads(error._written):
            case {"name": str(name), "arguments": arguments}:
                return ToolCall(name, arguments_text(arguments))
    return None


def _thinking(parts: str | list[Json]) -> str:
    return parts if isinstance(parts, str) else "".join(part.get("text", "") for part in parts)


def _extend_details(details: list[Json], pieces: list[Json]) -> None:
    """OpenRouter streams one block of reasoning in pieces, and wants it back whole."""
    for piece in pieces:
        words = {"reasoning.text": "text", "reasoning.summary": "summary"}.get(piece["type"])
        last = details[-1] if details else {}
        if words and all(last.get(key) == piece.get(key) for key in ("type", "index")):
            text = joined((last.get(words) or "", piece.get(words) or ""))
            last |= {key: value for key, value in piece.items() if value} | {words: text}
        else:
            details.append(piece)
