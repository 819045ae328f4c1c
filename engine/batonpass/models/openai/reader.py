"""What the two APIs share in reading a reply."""

import json
from abc import ABC, abstractmethod
from typing import Any

from batonpass.core.log.records import Native, Tokens
from batonpass.core.messages import Reply
from batonpass.models.openai.encoding import Json, dump
from batonpass.models.words import Words


class Reader(ABC):
    """Puts one reply together, from a whole body or from the chunks of a stream."""

    def __init__(self, origin: str, words: Words) -> None:
        self.origin = origin
        self.words = words
        self.began = False
        self.usage: Tokens | None = None

    @property
    @abstractmethod
    def ended(self) -> bool:
        """Whether the endpoint has said that the reply is over. Usage may still follow."""

    @abstractmethod
    def whole(self, body: Json) -> None:
        """Take a reply that was not streamed."""

    @abstractmethod
    def chunk(self, chunk: Json) -> None:
        """Take one event of a stream."""

    def done(self) -> None:  # noqa: B027
        """Take the `[DONE]` that closes a stream."""

    @abstractmethod
    def reply(self) -> Reply:
        """The reply, if it is complete. Otherwise this raises."""

    def native(self, data: Any) -> Native:
        # JSON can spell half a surrogate pair, which no store can hold.
        return Native(origin=self.origin, data=json.loads(dump(data)))


def tokens(usage: Any, read: str, written: str) -> Tokens | None:
    """The usage in a reply, whose totals are named `read` and `written`. None if it has none."""
    if not isinstance(usage, dict) or not isinstance(usage.get(read), int):
        return None
    output = usage.get(written) or 0
    inputs = usage.get(f"{read}_details") or {}
    outputs = usage.get(f"{written}_details") or {}
    cached = (
        inputs.get("cached_tokens")
        or usage.get("prompt_cache_hit_tokens")  # DeepSeek
        or usage.get("num_cached_tokens")  # Mistral
    )
    # Gemini counts thinking only in the total.
    unlisted = max(0, (usage.get("total_tokens") or 0) - usage[read] - output)
    return Tokens(
        input=usage[read],
        output=output + unlisted,
        cached=cached or 0,
        cache_write=inputs.get("cache_write_tokens") or 0,
        reasoning=outputs.get("reasoning_tokens") or unlisted,
    )
