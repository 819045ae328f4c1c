"""An agent's request, in pydantic-ai's terms."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby
from typing import Any

from pydantic_ai import messages as ai
from pydantic_ai.models import ModelRequestParameters
from pydantic_ai.tools import ToolDefinition

from batonpass.core.log.records import Attachment
from batonpass.core.log.text_files import bytes_in
from batonpass.core.messages import Message, Request
from batonpass.models.attachments import is_image, is_inline, parts, text_of
from batonpass.models.message_cache import MessageCache
from batonpass.models.profiles import Profile
from batonpass.models.roles import arrange
from batonpass.models.schemas import finite

# Bedrock refuses calls in the history of a request that has no tools.
_ROLES = Profile("pydantic-ai", narrate_without_tools=True)


def parameters(request: Request) -> ModelRequestParameters:
    tools = [
        ToolDefinition(
            name=tool.name,
            description=tool.description or None,
            parameters_json_schema=finite(tool.parameters),
            strict=False,
        )
        for tool in request.tools
    ]
    told = [ai.InstructionPart(m.text) for m in request.messages if m.role == "system"]
    return ModelRequestParameters(function_tools=tools, instruction_parts=told or None)


class History:
    """Converts messages for one model on one account: its `origin`."""

    def __init__(self, origin: str, system: str) -> None:
        self._origin = origin
        self._system = system
        self._converted: MessageCache[Sequence[ai.ModelResponse | ai.ModelRequestPart]] = (
            MessageCache()
        )

    def messages(self, request: Request) -> list[ai.ModelMessage]:
        items: list[Any] = []
        names: dict[str | None, str] = {}
        for message in arrange(request, _ROLES, results_hold_files=True):
            names.update((call.id, call.name) for call in message.calls)
            found = self._converted.get(message)
            if found is None:
                found = self._converted.put(message, self._convert(message, names))
            items += found
        # All the results of one reply must come in one request.
        messages: list[ai.ModelMessage] = []
        for are_replies, run in groupby(items, lambda item: isinstance(item, ai.ModelResponse)):
            neighbours = list(run)
            messages += neighbours if are_replies else [ai.ModelRequest(neighbours)]
        return messages

    def _convert(
        self, message: Message, names: dict[str | None, str]
    ) -> Sequence[ai.ModelResponse | ai.ModelRequestPart]:
        if message.role == "system":
            return []
        if message.role == "assistant":
            return [self._own(message)] if message.calls or message.text.strip() else []
        content: Any = text_of(message)
        if message.attachments:
            content = [_content(part) for part in parts(message, self._takes)]
        if message.role == "tool":
            return [ai.ToolReturnPart(names[message.call_id], content, message.call_id or "")]
        return [ai.UserPromptPart(content)]

    def _takes(self, file: Attachment) -> bool:
        # For any other link, pydantic-ai may download it here, on our side of the firewall.
        fetched = is_image(file) or file.media_type == "application/pdf"
        return is_inline(file) or (self._system == "anthropic" and fetched)

    def _own(self, message: Message) -> ai.ModelResponse:
        calls = [ai.ToolCallPart(call.name, call.arguments, call.id) for call in message.calls]
        if message.native and message.native.origin == self._origin:
            [kept] = ai.ModelMessagesTypeAdapter.validate_python(message.native.data)
            assert isinstance(kept, ai.ModelResponse)
            if len(kept.tool_calls) == len(calls) and _words_in(kept) == message.text.strip():
                ours = iter(calls)
                return replace(kept, parts=[_as_logged(part, ours) for part in kept.parts])
        said = [ai.TextPart(message.text)] if message.text.strip() else []
        return ai.ModelResponse([*said, *calls])


def _words_in(response: ai.ModelResponse) -> str:
    texts = (part.content for part in response.parts if isinstance(part, ai.TextPart))
    return "".join(texts).strip()


def _as_logged(
    part: ai.ModelResponsePart, calls: Iterator[ai.ToolCallPart]
) -> ai.ModelResponsePart:
    """A call keeps its signature, but takes the name, arguments and id that the log has."""
    if not isinstance(part, ai.ToolCallPart):
        return part
    call = next(calls)
    return replace(
        call, id=part.id, provider_name=part.provider_name, provider_details=part.provider_details
    )


def _content(part: str | Attachment) -> ai.UserContent:
    if isinstance(part, str):
        return part
    if not is_inline(part):
        link = ai.ImageUrl if is_image(part) else ai.DocumentUrl
        return link(part.url, media_type=part.media_type)
    return ai.BinaryContent(bytes_in(part), media_type=part.media_type.partition(";")[0].lower())
