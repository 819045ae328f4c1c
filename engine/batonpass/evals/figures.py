"""The figures of a comparison, which its tables, plot and report are drawn from."""

from dataclasses import dataclass, field

from batonpass.evals.scores import Basis, Score
from batonpass.evals.trial import Trial

BASIS_IN_WORDS = {"cost": "cost", "tokens": "tokens", "model_calls": "model calls"}


@dataclass(frozen=True)
class Figures:
    """The fields of a `Comparison`, which documents them."""

    teams: tuple[Score, ...]
    cases: int
    planned: int
    repeats: int
    seed: int
    basis: Basis
    best: str | None
    recommended: str | None
    too_few: bool
    verdict: str
    notes: tuple[str, ...]
    trials: tuple[Trial, ...] = field(repr=False)

    @property
    def interrupted(self) -> bool:
        """Whether some cases were not finished."""
        return self.cases < self.planned
