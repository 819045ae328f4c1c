"""The ways in which a call to an endpoint fails, and the words for them."""

import json
import re
from collections.abc import Iterable
from typing import ClassVar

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
    """

    _advice: ClassVar[str] = ""
    _detail = ""
    _began = False  # whether the model had started to reply
    status: int | None = None
    code: str | None = None
    retry_after: float | None = None
    usage: Tokens | None = None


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
    """The endpoint threw away a tool call that the model wrote badly. The model is asked again."""

    _written = ""  # what the model wrote, if the endpoint tells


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


CUT_AT_LIMIT = "the reply was cut at the output limit. Raise max_tokens"
ENDED_EARLY = "the stream ended before the reply did"

_KEY = re.compile(r"\b(sk-[\w*.-]{8,}|AIza[\w-]{20,})")
_LONGEST_DETAIL = 400


def past_deadline(timeout: float | None) -> DeadlineExceeded:
    return DeadlineExceeded(f"no whole reply came in {timeout:g} s. Raise timeout")


def correction_for(error: MalformedCall) -> str:
    """What the model is told. It leaves out where the endpoint is."""
    wrote = f" You wrote: {json.dumps(error._written[:2000])}" if error._written else ""
    return f"Your tool call was not valid, and did not run: {error._detail}{wrote}"


def reword(error: EndpointError, where: str, secrets: Iterable[object]) -> None:
    """Make `error` fit for a log: one short line that says where, with no key in it."""
    detail = str(error)
    for secret in secrets:
        if isinstance(secret, str) and secret.strip():
            # A header may be "Bearer" and a key, and a server may repeat the key alone.
            key = re.escape(secret.split()[-1])
            detail = re.sub(rf"(?<![^\W_]){key}(?![^\W_])", "***", detail)
    detail = _KEY.sub("***", detail)[: 10 * _LONGEST_DETAIL]
    detail = " ".join("".join(c if c.isprintable() else " " for c in detail).split())
    if len(detail) > _LONGEST_DETAIL:
        detail = detail[:_LONGEST_DETAIL] + "…"
    elif not detail.endswith((".", "?", "!")):
        detail += "."
    error._detail = detail
    error.args = (f"{where}: {detail} {error._advice}".rstrip(),)
