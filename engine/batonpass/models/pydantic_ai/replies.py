"""What pydantic-ai gives back, as a reply or as one of our errors."""

import json
import re
from collections.abc import Iterator
from dataclasses import replace

from pydantic_ai import exceptions
from pydantic_ai import messages as ai

from batonpass.core.log.records import Citation, Native, ProviderToolUse, Tokens
from batonpass.core.messages import Reply, ToolCall
from batonpass.models import errors
from batonpass.models.error_bodies import classify
from batonpass.models.words import Words

# The first that fits is taken.
_KINDS: dict[type[Exception], type[errors.EndpointError]] = {
    exceptions.ModelContextWindowExceededError: errors.ContextOverflow,
    exceptions.ModelAuthenticationError: errors.AuthenticationFailed,
    exceptions.ModelNotFoundError: errors.NotFound,
    exceptions.ModelQuotaExceededError: errors.QuotaExceeded,
    exceptions.ModelRateLimitError: errors.RateLimited,
    exceptions.ContentFilterError: errors.ModelRefused,
    exceptions.ModelRequestTimeout: errors.DeadlineExceeded,
    exceptions.ModelConnectionError: errors.EndpointUnavailable,
    exceptions.ModelUnavailableError: errors.EndpointUnavailable,
    exceptions.ModelServerError: errors.EndpointUnavailable,
}
# For these, the error's words are more exact than pydantic-ai's class for it.
_KNOWN_BY_WORDING = (errors.StateRejected, errors.QuotaExceeded, errors.ContextOverflow)
# How Gemini ends a reply whose call it threw away.
_BAD_CALLS = ("MALFORMED_FUNCTION_CALL", "UNEXPECTED_TOOL_CALL")
# What pydantic-ai reads back from a reply's details: that Claude has dropped stale thinking, and
# must be asked to go on doing so, and where the provider ran its code.
_NEEDED_LATER = ("input_transformations", "container_id")
_ABOUT_A_PROVIDER_TOOL = re.compile("WebSearchTool|CodeExecutionTool")


class ReplyReader:
    def __init__(self, origin: str, words: Words) -> None:
        self._origin = origin
        self._words = words
        self.began = False
        self.response = ai.ModelResponse([], state="incomplete")
        self._spoke = False
        self._gap = ""

    def add(self, response: ai.ModelResponse) -> None:
        """Take all that one request gave. After a pause, it continues what came before."""
        before = self.response
        if before.state == "suspended":
            response = replace(
                response,
                parts=[*before.parts, *response.parts],
                usage=before.usage + response.usage,
                provider_details=_needed_later(before) | (response.provider_details or {}),
            )
        self.response = response

    @property
    def usage(self) -> Tokens | None:
        used = self.response.usage
        if not (used.input_tokens or used.output_tokens):
            return None
        details = used.details
        return Tokens(
            input=used.input_tokens,
            output=used.output_tokens,
            cached=used.cache_read_tokens,
            cache_write=used.cache_write_tokens,
            reasoning=details.get("thoughts_tokens")
            or details.get("reasoning_tokens")
            or details.get("thinking_tokens")
            or 0,
        )

    def whole(self, response: ai.ModelResponse) -> None:
        self.add(response)
        if response.state != "suspended":
            self._check_ending()
        for part in response.parts:
            self._take(part)

    def event(self, event: ai.ModelResponseStreamEvent) -> None:
        if isinstance(event, ai.PartStartEvent):
            self._take(event.part)
        elif isinstance(event, ai.PartDeltaEvent):
            self._take(event.delta)

    def reply(self, is_typed: bool) -> Reply:
        self._check_ending()
        calls = tuple(map(_call, self.response.tool_calls))
        text, uses = self._words.finish(), tuple(_uses(self.response))
        if is_typed and uses and not calls:
            text = _last_words(self.response) or text
        citations = tuple(_citations(self.response))
        if citations and not uses:  # Gemini need not say what it searched for.
            uses = (ProviderToolUse(tool="web_search"),)
        return Reply(text, calls, self.usage, self._native(), uses=uses, citations=citations)

    def _take(self, piece: ai.ModelResponsePart | ai.ModelResponsePartDelta) -> None:
        self.began = True
        match piece:
            case ai.TextPart(content=text) | ai.TextPartDelta(content_delta=text):
                if text:
                    self._words.add(self._gap + text)
                    self._spoke, self._gap = True, ""
            case ai.NativeToolCallPart() | ai.NativeToolReturnPart() if self._spoke:
                self._gap = "\n\n"
            case ai.ThinkingPart(content=text) | ai.ThinkingPartDelta(content_delta=str(text)):
                self._words.add_reasoning(text)

    def _check_ending(self) -> None:
        details = self.response.provider_details or {}
        reason = details.get("finish_reason") or details.get("block_reason")
        if reason == "UNEXPECTED_TOOL_CALL" and self.response.tool_calls:
            return  # The engine tells the model which tools it has.
        if reason in _BAD_CALLS:
            raise errors.MalformedCall(f"the endpoint could not use the call ({reason})")
        if reason == "model_context_window_exceeded":
            raise errors.ContextOverflow("the reply ran past the end of the model's context")
        match self.response.finish_reason:
            case "content_filter":
                raise errors.ModelRefused(f"it refused, or a content filter stopped it ({reason})")
            case "length":
                raise errors.ReplyCutOff(errors.CUT_AT_LIMIT)
            case "error":
                raise errors.ReplyCutOff(f"the endpoint gave up part way ({reason})")
        if self.response.state != "complete":
            raise errors.ReplyCutOff(errors.ENDED_EARLY)

    def _native(self) -> Native | None:
        response = self.response
        details = _needed_later(response)
        plain = ai.TextPart | ai.ToolCallPart
        if not details and all(
            isinstance(p, plain) and not p.provider_details for p in response.parts
        ):
            return None
        kept = ai.ModelResponse(
            response.parts,
            model_name=response.model_name,
            provider_name=response.provider_name,
            provider_url=response.provider_url,
            provider_details=details or None,
        )
        data = ai.ModelMessagesTypeAdapter.dump_python([kept], mode="json", exclude_none=True)
        return Native(origin=self._origin, data=data)


def _needed_later(response: ai.ModelResponse) -> dict[str, object]:
    details = response.provider_details or {}
    return {name: details[name] for name in _NEEDED_LATER if details.get(name)}


def _uses(response: ai.ModelResponse) -> Iterator[ProviderToolUse]:
    for part in response.parts:
        if isinstance(part, ai.NativeToolCallPart):
            yield ProviderToolUse(tool=part.tool_name, arguments=part.args_as_dict())


def _citations(response: ai.ModelResponse) -> Iterator[Citation]:
    texts = (part for part in response.parts if isinstance(part, ai.TextPart))
    for citation in (citation for part in texts for citation in part.citations or ()):
        for source in citation.sources:
            if isinstance(source, ai.WebCitationSource):
                yield Citation(url=source.url, title=source.title or "")


def _last_words(response: ai.ModelResponse) -> str:
    """What follows the provider's tools. Words before them, as in "I'll search", are no value."""
    words = ""
    for part in response.parts:
        if isinstance(part, ai.NativeToolReturnPart):
            words = ""
        elif isinstance(part, ai.TextPart):
            words += part.content
    return words.strip()


def _call(part: ai.ToolCallPart) -> ToolCall:
    # Text that is not JSON is kept as written, so that the model is told of its mistake.
    arguments = (
        part.args if isinstance(part.args, str) else json.dumps(part.args or {}, ensure_ascii=False)
    )
    return ToolCall(part.tool_name, arguments or "{}", part.tool_call_id)


def failure_of(error: Exception, began: bool) -> errors.EndpointError:
    if isinstance(error, errors.EndpointError):
        return error
    if began and isinstance(error, exceptions.ModelConnectionError):
        return errors.ReplyCutOff(f"the stream broke ({error})")
    if isinstance(error, exceptions.UserError) and _ABOUT_A_PROVIDER_TOOL.search(str(error)):
        lacking = str(error).partition(". ")[0]  # The rest is advice for pydantic-ai's own agents.
        return errors.EndpointError(f"it cannot run the agent's ProviderTool ({lacking})")
    if not isinstance(error, exceptions.AgentRunError) or isinstance(error, exceptions.UserError):
        return errors.Unsendable(f"the call could not be made ({type(error).__name__}: {error})")
    status = getattr(error, "status_code", None)
    failure = classify(getattr(error, "body", None) or error.message, status)
    if not isinstance(failure, _KNOWN_BY_WORDING):
        kind = next((ours for theirs, ours in _KINDS.items() if isinstance(error, theirs)), None)
        failure = kind(str(failure)) if kind else failure
    failure.status = status
    code = getattr(error, "provider_error_code", None)
    failure.code = code or getattr(error, "provider_error_type", None)
    failure.retry_after = getattr(error, "retry_after", None)
    return failure
