"""Scores a message against each agent's examples.

A score is a blend of two parts. The cosine to the agent's centroid is steady when examples are
few. A kernel ridge regression on word-by-word matches separates agents that are alike, and
copes with an agent that covers many topics. Both are near 0 for unrelated text.
"""

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np
from numpy.typing import NDArray
from threadpoolctl import ThreadpoolController  # type: ignore[import-untyped]

Array = NDArray[np.floating]

# These and the figures in `_default_threshold` were chosen on CLINC150's validation split.
_RIDGE = 0.2
_CENTROID_SHARE = 0.4

_pools = ThreadpoolController()
_pools_lock = threading.Lock()


@contextmanager
def _one_thread() -> Iterator[None]:
    """On a busy machine, BLAS threads that wait for each other make a product many times slower.

    The setting belongs to the process, so it is changed and put back under a lock.
    """
    with _pools_lock, _pools.limit(limits=1, user_api="blas"):
        yield


class Classifier:
    """Learns from each agent's examples. A text is given as a matrix: a vector for each token."""

    def __init__(self, examples: Sequence[Sequence[Array]]) -> None:
        texts = [text for group in examples for text in group]
        counts = [len(group) for group in examples]
        labels = np.repeat(np.eye(len(counts)), counts, axis=0)
        self._tokens = _unit(np.concatenate(texts))
        self._lengths = np.array([len(text) for text in texts])
        self._starts = self._lengths.cumsum() - self._lengths

        # `eigh` reads only the lower triangle. Rows go in batches of about 256 tokens.
        matches = np.zeros((len(texts), len(texts)), dtype=np.float32)
        for rows in np.array_split(np.arange(len(texts)), 1 + len(self._tokens) // 256):
            start, stop = int(rows[0]), int(rows[-1]) + 1
            with _one_thread():
                matches[start:stop, :stop] = self._matches(texts[start:stop], stop)

        sentences = _unit(np.array([text.mean(axis=0) for text in texts]))
        with _one_thread():
            sums = labels.T @ sentences
            # Best-match similarity can have negative eigenvalues, and one near -_RIDGE would
            # blow up a plain solve.
            values, vectors = np.linalg.eigh(matches)
            inverse = (vectors / (np.abs(values) + _RIDGE)) @ vectors.T
            self._weights = inverse @ labels
        self._centroids = _unit(sums)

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
        with _one_thread():
            cosines = self._centroids @ _unit(text.mean(axis=0))
            regression = self._matches([text], len(self._starts))[0] @ self._weights
        return [float(score) for score in _blend(cosines, regression)]

    def _matches(self, texts: Sequence[Array], count: int) -> Array:
        """How well tokens find partners, both ways, between `texts` and the first examples."""
        starts, lengths = self._starts[:count], self._lengths[:count]
        cosines = _unit(np.concatenate(texts)) @ self._tokens[: lengths.sum()].T
        rows = []
        for block in np.split(cosines, np.cumsum([len(text) for text in texts[:-1]], dtype=int)):
            forward = np.maximum.reduceat(block, starts, axis=1).mean(axis=0)
            backward = np.add.reduceat(block.max(axis=0), starts) / lengths
            rows.append(((forward + backward) / 2) ** 2)
        return np.array(rows)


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
