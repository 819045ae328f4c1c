"""A Router lead's model that learns from examples and calls no LLM."""

from __future__ import annotations

import logging
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from os import PathLike
from pathlib import Path

from anyio import CapacityLimiter, to_thread
from anyio.lowlevel import RunVar

from batonpass.core.errors import TeamError, needs_extra, suggest
from batonpass.core.log.records import Tokens
from batonpass.core.messages import Model, Reply, Request, say, transfer
from batonpass.models.fallback import close_model, provider_of

logger = logging.getLogger("batonpass.models")

# Learning compares every token of the examples with every other.
_MAX_EXAMPLES = 5000
_MAX_CHARACTERS = 250_000
# When the best agent is switched off, another must score this share of its score to stand in.
_STAND_IN = 0.75
# Turns that wait for the model to load must not fill the pool that tools and stores use.
_threads: RunVar[CapacityLimiter] = RunVar("batonpass.intent.threads")


@dataclass(frozen=True, slots=True)
class Tuning:
    """The threshold that `IntentModel.tune` chose, and how it did on the messages given.

    `accuracy` is the share of labelled messages routed rightly, with abstentions as wrong.
    `caught` is the share of out-of-scope messages abstained on, or None if none were given.

    Attributes:
        threshold: The least score that routes a message.
    """

    threshold: float
    accuracy: float
    caught: float | None


class IntentModel:
    """Routes a message to the agent whose examples it is most like. Needs the `intent` extra.

    Args:
        examples: Sample messages for each agent, by the agent's name.
        fallback: The model that gets the request when no target scores `threshold`.
        threshold: The least score that routes, from -1 to 1. By default it follows from the
            examples.
        unsure: What it says when no target scores enough and there is no `fallback`. The Router's
            own fallback then takes over.
        embeddings: A model's name on the Hugging Face hub, or a folder. It is loaded on first use.
        name: What events call it.
    """

    def __init__(
        self,
        examples: Mapping[str, Iterable[str]],
        *,
        fallback: Model | None = None,
        threshold: float | None = None,
        unsure: str = "I'm not sure who can best help with that. Could you tell me more?",
        embeddings: str | PathLike[str] = "Xenova/all-MiniLM-L6-v2",
        name: str = "intent",
    ) -> None:
        self._examples = _by_agent(examples, "examples")
        _check_size([text for texts in self._examples.values() for text in texts])
        if fallback is not None and not hasattr(fallback, "respond"):
            raise TeamError(
                f"IntentModel: fallback must be a model, not {fallback!r}. "
                "To fall back to an agent, use Router(..., fallback=...)."
            )
        if threshold is not None and not (
            isinstance(threshold, int | float) and -1 <= threshold <= 1
        ):
            raise TeamError(f"IntentModel: threshold must be from -1 to 1, not {threshold!r}.")
        source = _source(embeddings)
        with needs_extra("intent"):
            from batonpass.models.intent.classifier import Classifier
            from batonpass.models.intent.encoder import Encoder

        def learn() -> _Learnt:
            encode = Encoder(source).encode
            classifier = Classifier([list(map(encode, each)) for each in self._examples.values()])
            # A Router asks a second time after an abstention; the cache makes that free.
            score = lru_cache(256)(lambda text: classifier.scores(encode(text)))
            return _Learnt(score, classifier.threshold)

        self.name = name
        self.fallback = fallback
        self._threshold = threshold
        self._unsure = unsure
        self._learn = learn
        self._learnt: _Learnt | None = None
        self._learning = threading.Lock()
        self._unchecked = dict.fromkeys(self._examples)

    def load(self) -> None:
        """Download the model if need be and learn now, rather than in the first turn. Blocks."""
        self._loaded()

    @property
    def threshold(self) -> float:
        """The score below which the model abstains. Reading the default one loads the model."""
        return self._loaded().threshold if self._threshold is None else self._threshold

    def scores(self, text: str) -> dict[str, float]:
        """Each agent's score, best first: near 0 if unrelated, near 1 for an example. Blocks."""
        pairs = zip(self._examples, self._loaded().score(text), strict=True)
        return dict(sorted(pairs, key=lambda pair: -pair[1]))

    def tune(
        self,
        labelled: Mapping[str, Iterable[str]],
        *,
        out_of_scope: Iterable[str] = (),
        max_loss: float = 0.025,
    ) -> Tuning:
        """Set the highest threshold that costs at most `max_loss` of accuracy. Blocks.

        `labelled` has the shape of `examples`, but must hold other messages. `out_of_scope`
        messages are only used to report how many the threshold catches.
        """
        groups = _by_agent(labelled, "labelled")
        strays = _texts(out_of_scope, "out_of_scope")
        if not 0 <= max_loss < 1:
            raise TeamError(f"IntentModel: max_loss is a share, such as 0.02, not {max_loss!r}.")
        for agent in groups:
            if agent not in self._examples:
                raise TeamError(
                    f"IntentModel: labelled names {agent!r}, which has no examples. "
                    + suggest(agent, self._examples)
                )
        # An example scores near 1, which would push the threshold above every real message.
        learnt = {text for texts in self._examples.values() for text in texts}
        results = [
            (agent, self.scores(text))
            for agent, texts in groups.items()
            for text in texts
            if text not in learnt
        ]
        # The score of each message whose own agent comes first.
        right = sorted(scores[agent] for agent, scores in results if next(iter(scores)) == agent)
        if not right:
            raise TeamError(
                "IntentModel: there is nothing to tune on, as every labelled message is either "
                "an example or routed wrongly. Give it other messages, and check their labels."
            )
        threshold = self._threshold = right[min(int(max_loss * len(results)), len(right) - 1)]
        accuracy = sum(score >= threshold for score in right) / len(results)
        caught = sum(self._choose(text, list(self._examples)) is None for text in strays)
        return Tuning(threshold, accuracy, caught / len(strays) if strays else None)

    async def respond(self, request: Request, on_text: Callable[[str], None] | None) -> Reply:
        """Transfer to one of `request.targets`, or abstain."""
        self._warn_of_unknown_agents(request)
        target = None
        # After a tool result, the transfer was refused or the fallback is at work.
        if not (request.messages and request.messages[-1].role == "tool"):
            if _threads.get(None) is None:
                _threads.set(CapacityLimiter(4))
            target = await to_thread.run_sync(
                self._choose,
                request.user_text,
                request.targets,
                abandon_on_cancel=True,
                limiter=_threads.get(),
            )
        if target is None and self.fallback is not None:
            reply = await self.fallback.respond(request, on_text)
            provider = reply.provider or provider_of(self.fallback)
            return replace(reply, model=reply.model or self.fallback.name, provider=provider)
        reply = say(self._unsure) if target is None else transfer(target)
        return replace(reply, usage=Tokens(input=0, output=0))

    async def aclose(self) -> None:
        """Close the fallback model."""
        await close_model(self.fallback)

    def _loaded(self) -> _Learnt:
        with self._learning:
            if self._learnt is None:
                self._learnt = self._learn()
            return self._learnt

    def _choose(self, text: str, targets: Sequence[str]) -> str | None:
        if not text.strip():
            return None
        scores = self.scores(text)
        best = max(scores.values())
        needed = max(self.threshold, min(best, best * _STAND_IN))
        return next((a for a, score in scores.items() if score >= needed and a in targets), None)

    def _warn_of_unknown_agents(self, request: Request) -> None:
        # Only a warning: from one request, a typo looks the same as a target that is off.
        unchecked, self._unchecked = self._unchecked, {}
        for agent in unchecked:
            if agent not in request.targets:
                untaught = [target for target in request.targets if target not in self._examples]
                logger.warning(
                    "IntentModel has examples for %r, but %r cannot transfer to it. Unless it is "
                    "only switched off for now, correct the name. %s",
                    agent,
                    request.agent,
                    suggest(agent, untaught or request.targets),
                )


@dataclass(frozen=True, slots=True)
class _Learnt:
    score: Callable[[str], list[float]]
    threshold: float


def _by_agent(groups: Mapping[str, Iterable[str]], where: str) -> dict[str, list[str]]:
    if not isinstance(groups, Mapping) or not groups:
        raise TeamError(
            f"IntentModel: {where} must map agents' names to messages, "
            "such as {'billing': ['Where is my refund?']}."
        )
    checked = {agent: _texts(texts, f"{where}[{agent!r}]") for agent, texts in groups.items()}
    for agent, texts in checked.items():
        if not isinstance(agent, str):
            raise TeamError(f"IntentModel: a key of {where} must be a name, not {agent!r}.")
        if not texts:
            raise TeamError(f"IntentModel: {where}[{agent!r}] is empty. Give it some messages.")
    return checked


def _texts(given: Iterable[str], where: str) -> list[str]:
    if isinstance(given, str) or not isinstance(given, Iterable):
        raise TeamError(f"IntentModel: {where} must be a list of messages, not {given!r}.")
    texts = list(given)
    for index, text in enumerate(texts):
        if not isinstance(text, str) or not text.strip():
            raise TeamError(f"IntentModel: {where}[{index}] must be some text, not {text!r}.")
    return texts


def _check_size(texts: Sequence[str]) -> None:
    characters = sum(map(len, texts))
    if len(texts) > _MAX_EXAMPLES or characters > _MAX_CHARACTERS:
        raise TeamError(
            f"IntentModel: got {len(texts):,} examples of {characters:,} characters in all; the "
            f"limits are {_MAX_EXAMPLES:,} and {_MAX_CHARACTERS:,}. Learn from a sample, and "
            "give the rest to tune()."
        )


def _source(embeddings: str | PathLike[str]) -> str | Path:
    folder = Path(embeddings).expanduser()
    if folder.is_dir():
        return folder.absolute()
    if isinstance(embeddings, str) and not (folder.is_absolute() or embeddings.startswith(".")):
        return embeddings
    raise TeamError(
        f"IntentModel: embeddings names {str(embeddings)!r}, which is not a folder. "
        "Give a folder that holds tokenizer.json and onnx/model.onnx, or a name on the hub."
    )
