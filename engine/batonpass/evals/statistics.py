"""pass^k, and the paired bootstrap."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import comb
from random import Random
from statistics import fmean

RESAMPLES = 4000


@dataclass(frozen=True, slots=True)
class Difference:
    """The `mean` difference between two teams on a case. Its 95% interval is `low` to `high`."""

    mean: float
    low: float
    high: float


def pass_hat_k(passes: Sequence[int], repeats: int, k: int) -> float:
    """The chance that a case passes `k` times out of `k`, from each case's passes in `repeats`."""
    return fmean(comb(count, k) / comb(repeats, k) for count in passes)


def paired_bootstrap(ours: Sequence[float], theirs: Sequence[float], seed: int) -> Difference:
    """`ours` less `theirs`, case by case. Cases are resampled whole, so pairs stay together."""
    gaps = [a - b for a, b in zip(ours, theirs, strict=True)]
    if min(gaps) == max(gaps):
        return Difference(gaps[0], gaps[0], gaps[0])
    draw, tail = Random(seed).choices, RESAMPLES // 40
    means = sorted(fmean(draw(gaps, k=len(gaps))) for _ in range(RESAMPLES))
    # A rounding error just below zero would read as "clearly worse". Adding 0.0 turns -0.0 to 0.0.
    return Difference(*(round(x, 12) + 0.0 for x in (fmean(gaps), means[tail], means[-tail - 1])))
