"""Scores a message against each agent's examples.

A score is a blend of two parts. The cosine to the agent's centroid is steady when examples are
few. A kernel ridge regression on word-by-word matches separates agents that are alike, and
copes with an agent that covers many topics. Both are near 0 for unrelated text.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.floating]

# These and the figures in `_default_threshold` were chosen on CLINC150's validation split.
_RIDGE = 0.2
_CENTROID_SHARE = 0.4


class Classifier:
    """Learns from each agent's examples. A text is given as a matrix: a vector for each token."""

    def __init__(self, examples: Sequence[Sequence[Array]]) -> None:
        texts = [text for group in examples for text in group]
        counts = [len(group) for group in examples]
        labels = np.repeat(np.eye(len(counts)), counts, axis=0)
        self._tokens = _unit(np.concatenate(texts))
        self._lengths = np.array([len(text) for text in texts])
        self._starts = self._lengths.cumsum() - self._lengths

        sentences = _unit(np.array([text.mean(axis=0) for text in texts]))
        sums = labels.T @ sentences
        self._centroids = _unit(sums)

        # Best-match similarity can have negative eigenvalues, and one near -_RIDGE would blow
        # up a plain solve.
        values, vectors = np.linalg.eigh(np.array([self._matches(text) for text in texts]))
        inverse = (vectors / (np.abs(values) + _RIDGE)) @ vectors.T
        self._weights = inverse @ labels

        # Each example's score for its own agent, had it been left out. Both parts have a
        # closed form for that.
        own = labels.argmax(axis=1)
        left_out = _blend(
            (_unit(sums[own] - sentences) * sentences).sum(axis=1),
            1 - (self._weights * labels).sum(axis=1) / inverse.diagonal(),
        )
        self.threshold = _default_threshold(counts, left_out)

    def scores(self, text: Array) -> list[float]:
        """One score for each agent, in the order of the examples."""
        cosines = self._centroids @ _unit(text.mean(axis=0))
        return [float(score) for score in _blend(cosines, self._matches(text) @ self._weights)]

    def _matches(self, text: Array) -> Array:
        """How well each token finds a partner, in both directions, for every example."""
        cosines = _unit(text) @ self._tokens.T
        forward = np.maximum.reduceat(cosines, self._starts, axis=1).mean(axis=0)
        backward = np.add.reduceat(cosines.max(axis=0), self._starts) / self._lengths
        matches: Array = ((forward + backward) / 2) ** 2
        return matches


def _default_threshold(counts: Sequence[int], left_out: Array) -> float:
    # More examples raise the scores of messages that belong, and more agents raise the best
    # score that a stray gets by chance.
    by_size = 0.075 * (np.median(counts) / 10) ** 0.41 * (len(counts) / 3) ** 0.28
    # Examples that score low against each other warn that real messages will too.
    by_spread = np.quantile(left_out, 0.05)
    return float(np.clip(min(by_size, by_spread), 0.075, 0.32))


def _blend(cosines: Array, regression: Array) -> Array:
    return _CENTROID_SHARE * cosines + (1 - _CENTROID_SHARE) * regression


def _unit(vectors: Array) -> Array:
    unit: Array = vectors / np.linalg.norm(vectors, axis=-1, keepdims=True).clip(min=1e-6)
    return unit
