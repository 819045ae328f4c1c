"""Several models as one: the next is asked when one fails."""

import logging
from collections.abc import Awaitable, Callable, Iterator, Sequence
from dataclasses import replace

from batonpass.core.errors import ModelError, TeamError
from batonpass.core.log.records import Tokens
from batonpass.core.messages import Charge, Model, Reply, Request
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
        return await respond_or_fall_back(self, self._first.respond, self._rest, request, on_text)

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


def charges_of(model: Model, outcome: Reply | Exception) -> tuple[Charge, ...]:
    """What each model is known to have used, when asking `model` came to `outcome`."""
    charges: tuple[Charge, ...] = getattr(outcome, "_charges", ())
    usage = getattr(outcome, "usage", None)
    if charges or not isinstance(usage, Tokens):
        return charges
    if isinstance(outcome, Reply):
        provider = outcome.provider or provider_of(model)
        return (Charge(outcome.model or model.name, provider, usage),)
    return (Charge(model.name, provider_of(model), usage),)


def failures_before(outcome: Reply | Exception) -> tuple[str, ...]:
    """Each model that failed before the one that gave `outcome` was asked, with why."""
    return getattr(outcome, "_fell_back", ())


def total_usage(charges: Sequence[Charge]) -> Tokens | None:
    if len(charges) < 2:
        return charges[0].usage if charges else None
    counts = {name: sum(getattr(c.usage, name) for c in charges) for name in Tokens.model_fields}
    return Tokens(**counts)


async def respond_or_fall_back(
    model: Model, respond: Respond, fallback: Model | None, request: Request, on_text: OnText | None
) -> Reply:
    """`respond` asks `model` itself."""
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
    wasted = charges_of(model, first)
    failed = (*failures_before(first), f"{model.name} failed with {type(first).__name__}: {first}")
    try:
        reply = await fallback.respond(request, on_text)
    except Exception as error:
        charges = vars(error)["_charges"] = wasted + charges_of(fallback, error)
        vars(error)["_fell_back"] = failed + failures_before(error)
        if isinstance(error, ModelError):
            error.args = (f"{error} It was the fallback for: {first}",)
        if isinstance(error, EndpointError):
            error.usage = total_usage(charges)
        raise
    charges = wasted + charges_of(fallback, reply)
    return replace(
        reply,
        usage=reply.usage and total_usage(charges),
        model=reply.model or fallback.name,
        provider=reply.provider if reply.model else provider_of(fallback),
        _charges=charges,
        _fell_back=failed + failures_before(reply),
    )
