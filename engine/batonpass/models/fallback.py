"""Several models as one: the next is asked when one fails."""

import logging
from collections.abc import Awaitable, Callable, Iterator
from dataclasses import replace

from batonpass.core.errors import ModelError, TeamError
from batonpass.core.log.records import Tokens
from batonpass.core.messages import Model, Reply, Request
from batonpass.models.errors import EndpointError, MalformedCall, ModelRefused
from batonpass.models.words import OnText

Respond = Callable[[Request, OnText | None], Awaitable[Reply]]

logger = logging.getLogger("batonpass.models")


class FallbackModel:
    """Asks `first`, and after a failure each of `others` in turn. It goes by `first`'s name.

    No other model is asked after a refusal, after a malformed tool call, or once text has been
    streamed. The reply names the model that gave it, and counts the failed calls' tokens too.
    """

    def __init__(self, first: Model, *others: Model) -> None:
        for model in (first, *others):
            if isinstance(model, type) or not hasattr(model, "respond"):
                raise TeamError(f"FallbackModel takes models, such as OpenAIModel, not {model!r}.")
        self._first = first
        self._rest = FallbackModel(*others) if others else None
        self.name = first.name
        self.provider = provider_of(first)

    async def respond(self, request: Request, on_text: Callable[[str], None] | None) -> Reply:
        """Answer `request`. If `on_text` is given, it gets the text as it arrives."""
        return await respond_or_fall_back(self._first.respond, self._rest, request, on_text)

    async def aclose(self) -> None:
        """Close every model."""
        await close_model(self._first)
        await close_model(self._rest)


async def close_model(model: Model | None) -> None:
    """A model need not have `aclose`."""
    if close := getattr(model, "aclose", None):
        await close()


def provider_of(model: Model) -> str | None:
    provider = getattr(model, "provider", None)
    return provider if isinstance(provider, str) else None


def may_answer(model: Model | None) -> Iterator[Model]:
    """`model`, and every model that it may fall back on."""
    if isinstance(model, FallbackModel):
        yield from may_answer(model._first)
        yield from may_answer(model._rest)
    elif model is not None:
        yield model
        yield from may_answer(getattr(model, "fallback", None))


async def respond_or_fall_back(
    respond: Respond, fallback: Model | None, request: Request, on_text: OnText | None
) -> Reply:
    if fallback is None:
        return await respond(request, on_text)
    spoke = False

    def watched(text: str) -> None:
        nonlocal spoke
        spoke = spoke or bool(text)
        if on_text:
            on_text(text)

    try:
        return await respond(request, watched if on_text else None)
    except Exception as error:
        # A second reply would run on from the part of the first that the user has seen.
        if spoke or isinstance(error, ModelRefused | MalformedCall):
            raise
        first = error
    unexpected = None if isinstance(first, ModelError) else first
    logger.warning("%s Asking %r instead.", first, fallback.name, exc_info=unexpected)
    wasted = first.usage if isinstance(first, EndpointError) else None
    try:
        reply = await fallback.respond(request, on_text)
    except ModelError as error:
        error.args = (f"{error} It was the fallback for: {first}",)
        if isinstance(error, EndpointError):
            error.usage = _total(error.usage, wasted) or wasted
        raise
    return replace(
        reply,
        usage=_total(reply.usage, wasted),
        model=reply.model or fallback.name,
        provider=reply.provider if reply.model else provider_of(fallback),
    )


def _total(usage: Tokens | None, wasted: Tokens | None) -> Tokens | None:
    if usage is None or wasted is None:
        return usage
    return Tokens(**{name: count + getattr(wasted, name) for name, count in usage})
