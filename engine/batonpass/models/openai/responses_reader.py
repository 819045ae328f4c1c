"""Reads a reply of the Responses API."""

from collections.abc import Iterator

from batonpass.core.log.records import Citation, ProviderToolUse
from batonpass.core.messages import Reply, ToolCall
from batonpass.models.error_bodies import classify
from batonpass.models.errors import CUT_AT_LIMIT, ENDED_EARLY, ModelRefused, ReplyCutOff
from batonpass.models.openai.encoding import Json, arguments_text
from batonpass.models.openai.reader import Reader, tokens
from batonpass.models.words import Words


class ResponsesReader(Reader):
    def __init__(self, origin: str, words: Words) -> None:
        super().__init__(origin, words)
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
                    self.words.add_reasoning(part.get("text", ""))
        self.words.add(_written(self._items))

    def chunk(self, chunk: Json) -> None:
        match chunk.get("type"):
            case "response.output_text.delta":
                if chunk["delta"] and not self._commentary:
                    self.words.add(self._gap + chunk["delta"])
                    self._gap, self.began = "", True
            case "response.reasoning_summary_text.delta" | "response.reasoning_text.delta":
                self.words.add_reasoning(chunk["delta"])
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
            raise ReplyCutOff(ENDED_EARLY)
        items = self._items
        if refusal := "".join(content_of(item, "refusal", "refusal") for item in items):
            raise ModelRefused(f"it refused: {refusal}")
        status = self._response.get("status") or "completed"
        match (self._response.get("incomplete_details") or {}).get("reason") or status:
            case "completed":
                pass
            case "content_filter":
                raise ModelRefused("a content filter stopped the reply")
            case "max_output_tokens":
                raise ReplyCutOff(CUT_AT_LIMIT)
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
        said = self.words.finish()
        text = said if self.words.thought else answer_in(items)
        uses, citations = tuple(_uses(items)), tuple(_citations(items))
        return Reply(text, calls, self.usage, native, uses=uses, citations=citations)

    def _end(self, response: Json) -> None:
        self._response = response
        self.usage = tokens(response.get("usage"), "input_tokens", "output_tokens")
        if response.get("error"):
            raise classify(response)
        # In a stream, encrypted reasoning is complete only in the items' own events.
        streamed = {item.get("id"): item for item in self._items if item["type"] == "reasoning"}
        if output := response.get("output"):
            self._items = [streamed.get(item.get("id") or "", item) for item in output]


def _uses(items: list[Json]) -> Iterator[ProviderToolUse]:
    for item in items:
        if item["type"] == "web_search_call":
            yield ProviderToolUse(tool="web_search", arguments=item.get("action") or {})
        elif item["type"] == "code_interpreter_call":
            yield ProviderToolUse(tool="code_execution", arguments={"code": item.get("code")})


def _citations(items: list[Json]) -> Iterator[Citation]:
    messages = (item for item in items if item["type"] == "message")
    for part in (part for message in messages for part in message.get("content") or ()):
        for note in part.get("annotations") or ():
            if note.get("type") == "url_citation":
                yield Citation(url=note["url"], title=note.get("title") or "")


def content_of(item: Json, kind: str = "output_text", key: str = "text") -> str:
    if item["type"] != "message":
        return ""
    return "".join(part[key] for part in item.get("content") or () if part["type"] == kind)


def answer_in(items: list[Json]) -> str:
    words = Words()
    words.add(_written(items))
    return words.finish()


def _written(items: list[Json]) -> str:
    texts = (content_of(item) for item in items if item.get("phase") != "commentary")
    return "\n\n".join(filter(None, texts))
