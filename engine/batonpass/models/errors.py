"""The ways in which a call to an endpoint fails, and how to tell them apart."""

import json
import re
from collections.abc import Iterable
from typing import Any, ClassVar

from batonpass.core.errors import ModelError
from batonpass.core.log.records import Tokens

__all__ = [
    "AuthenticationFailed",
    "ContextOverflow",
    "DeadlineExceeded",
    "EndpointError",
    "EndpointUnavailable",
    "MalformedCall",
    "ModelRefused",
    "QuotaExceeded",
    "RateLimited",
    "ReplyCutOff",
]


class EndpointError(ModelError):
    """A call to a model's endpoint failed. Its text is one line and holds no key.

    `status` is the HTTP status, `code` the provider's own, `retry_after` the seconds that it
    asked to wait, and `usage` what the failed call used. Each is None when unknown.
    `began` says whether the model had started to reply.
    """

    _advice: ClassVar[str] = ""
    _detail = ""
    status: int | None = None
    code: str | None = None
    retry_after: float | None = None
    usage: Tokens | None = None
    began: bool = False


class AuthenticationFailed(EndpointError):
    """The key is missing or wrong, or may not use this model."""


class QuotaExceeded(EndpointError):
    """The account is out of credit. Waiting does not help."""

    _advice = "Check the account's billing."


class RateLimited(EndpointError):
    """The endpoint still asked for fewer requests after the retries."""


class ContextOverflow(EndpointError):
    """The request is longer than the model's context."""

    _advice = "Give the agent a Window or a Summary as its context."


class ModelRefused(EndpointError):
    """The model declined to answer, or a content filter stopped the request or the reply."""


class ReplyCutOff(EndpointError):
    """The reply hit the output limit, or its stream broke. None of its calls runs."""


class MalformedCall(EndpointError):
    """The endpoint threw away a tool call that the model wrote badly. The model is asked again.

    `written` is what the model wrote, if the endpoint tells.
    """

    written: str = ""

    @property
    def problem(self) -> str:
        """What the model is told. It leaves out where the endpoint is."""
        wrote = f" You wrote: {json.dumps(self.written[:2000])}" if self.written else ""
        return f"Your tool call was not valid, and did not run: {self._detail}{wrote}"


class EndpointUnavailable(EndpointError):
    """The endpoint could not be reached, or failed on its own side."""


class DeadlineExceeded(EndpointUnavailable):
    """The call, with its retries, took longer than the model's `timeout`."""


class NotFound(EndpointError):
    """The endpoint has no such path or model."""

    _advice = "Check the model's name and the base URL, which often ends in /v1."


class Unsendable(EndpointError):
    """The provider's client would not make the request, as for a kind of file that it lacks."""


class StateRejected(EndpointError):
    """The endpoint no longer accepts reasoning that it once sent."""


class RolesRejected(EndpointError):
    """The chat template of a self-hosted model refused the order of the messages."""

    _advice = "Pass profile='vllm' or profile='llama.cpp' to OpenAIModel."


_BY_CODE: dict[str, type[EndpointError]] = {
    "context_length_exceeded": ContextOverflow,
    "exceed_context_size_error": ContextOverflow,
    "string_above_max_length": ContextOverflow,
    "insufficient_quota": QuotaExceeded,
    "billing_hard_limit_reached": QuotaExceeded,
    "Arrearage": QuotaExceeded,
    "rate_limit_exceeded": RateLimited,
    "rate_limit_error": RateLimited,
    "invalid_api_key": AuthenticationFailed,
    "authentication_error": AuthenticationFailed,
    "content_filter": ModelRefused,
    "content_policy_violation": ModelRefused,
    "data_inspection_failed": ModelRefused,
    "invalid_encrypted_content": StateRejected,
    "model_not_found": NotFound,
    "tool_use_failed": MalformedCall,
    "server_error": EndpointUnavailable,
}
_BY_WORDING: dict[str, type[EndpointError]] = {
    "maximum context length": ContextOverflow,
    "exceeds the available context size": ContextOverflow,
    "exceeds the context window": ContextOverflow,
    "reduce the length of the messages": ContextOverflow,
    "prompt is too long": ContextOverflow,
    "exceeds the maximum number of tokens allowed": ContextOverflow,
    "range of input length": ContextOverflow,
    "credit balance is too low": QuotaExceeded,
    "api key not valid": AuthenticationFailed,
    "invalid `signature` in `thinking` block": StateRejected,
    "thought signature is not valid": StateRejected,
    "corrupted thought signature": StateRejected,
    "roles must alternate": RolesRejected,
}
_BY_STATUS: dict[int, type[EndpointError]] = {
    401: AuthenticationFailed,
    402: QuotaExceeded,
    403: AuthenticationFailed,
    404: NotFound,
    408: EndpointUnavailable,
    413: ContextOverflow,
    429: RateLimited,
} | dict.fromkeys(range(500, 600), EndpointUnavailable)

_KEY = re.compile(r"\b(sk-[\w*.-]{8,}|AIza[\w-]{20,})")
_LONGEST_DETAIL = 400


def past_deadline(timeout: float | None) -> DeadlineExceeded:
    return DeadlineExceeded(f"no whole reply came in {timeout:g} s. Raise timeout")


def classify(body: Any, status: int | None = None) -> EndpointError:
    """The error that a provider's error body stands for: by code, then wording, then status."""
    if isinstance(body, list) and body:
        body = body[0]
    if isinstance(body, dict) and body.get("error"):
        body = body["error"]
    fields = body if isinstance(body, dict) else {"message": body}
    message = str(fields.get("message") or fields.get("detail") or body or "no reason was given")
    # OpenRouter keeps the words of the provider behind it here.
    if isinstance(metadata := fields.get("metadata"), dict) and metadata.get("raw"):
        message += f": {metadata['raw']}"
    code = fields.get("code")
    # Inside a stream, OpenRouter gives the status as the code, and Groq beside it.
    stated = fields.get("status_code", code)
    if status is None and isinstance(stated, int):
        status = stated
    lowered = message.lower()
    kind = (
        # One request that is over a whole minute's tokens has a rate limit's code. No wait helps.
        (ContextOverflow if lowered.startswith("request too large for") else None)
        or _BY_CODE.get(str(code))
        or next((kind for words, kind in _BY_WORDING.items() if words in lowered), None)
        or _BY_CODE.get(str(fields.get("type")))
        or _BY_STATUS.get(status or 0, EndpointError)
    )
    error = kind(f"HTTP {status}: {message}" if status else message)
    error.status = status
    error.code = None if code is None else str(code)
    if isinstance(error, MalformedCall):
        error.written = str(fields.get("failed_generation") or "")
    return error


def reword(error: EndpointError, where: str, secrets: Iterable[str]) -> None:
    """Make `error` fit for a log: one short line that says where, with no key in it."""
    detail = str(error)
    for secret in secrets:
        detail = re.sub(rf"(?<![^\W_]){re.escape(secret)}(?![^\W_])", "***", detail)
    detail = _KEY.sub("***", detail)[: 10 * _LONGEST_DETAIL]
    detail = " ".join("".join(c if c.isprintable() else " " for c in detail).split())
    if len(detail) > _LONGEST_DETAIL:
        detail = detail[:_LONGEST_DETAIL] + "…"
    elif not detail.endswith((".", "?", "!")):
        detail += "."
    error._detail = detail
    error.args = (f"{where}: {detail} {error._advice}".rstrip(),)
