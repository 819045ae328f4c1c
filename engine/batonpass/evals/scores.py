"""One team's figures, counted from its trials' events."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import ceil
from statistics import fmean, median
from typing import Literal, TypeAlias

from batonpass.core.log import events as ev
from batonpass.evals.statistics import Difference, pass_hat_k
from batonpass.evals.trial import Trial

Basis: TypeAlias = Literal["cost", "tokens", "model_calls"]


@dataclass(frozen=True, slots=True)
class Score:
    """How one team did. Counts and cost are totals over one repeat: the mean of the repeats.

    Tokens and cost are None unless every model reply reported them.
    """

    name: str
    """The team's name."""
    pass_rate: float
    """The share of its trials that passed."""
    pass_k: tuple[float, ...]
    """`pass_k[k - 1]` is pass^k, the chance that a case passes k times running."""
    model_calls: float
    """The model calls that it made."""
    transfers: float
    """The transfers that it made."""
    input_tokens: float | None
    """The tokens that its models read."""
    output_tokens: float | None
    """The tokens that they wrote."""
    tokens: float | None
    """Both together."""
    cost: float | None
    """What they cost, at the runner's `prices`."""
    latency_median: float
    """The median time of a turn, in seconds."""
    latency_p95: float
    """The time within which 95% of turns ended."""
    token_multiple: float | None = None
    """Its tokens, over those of the first team that has a single agent."""
    pass_difference: Difference | None = None
    """How its pass rate on a case differs from the `best` team's."""
    spend_difference: Difference | None = None
    """How its spending on a case differs, in the comparison's `basis`."""
    clearly_worse: bool = False
    """Whether the cases show that it passes less often than the `best` team."""

    def spend(self, basis: Basis) -> float:
        """The figure that `basis` names, which is known for every team of a comparison."""
        return float(getattr(self, basis))


def score(name: str, by_case: Sequence[Sequence[Trial]]) -> Score:
    """`by_case` holds the same number of repeats for each case."""
    repeats = len(by_case[0])
    trials = [trial for repeated in by_case for trial in repeated]
    events = [event for trial in trials for event in trial.events]
    replies = [e for e in events if isinstance(e, ev.ModelReplied | ev.Summarised)]
    used = [e.usage for e in events if isinstance(e, ev.ModelEvent) and e.usage]
    # A team that called no model, such as one of steps, is known to have spent nothing.
    known = bool(replies) or not _spent(events, "model_calls")
    counted = known and all(reply.usage for reply in replies)
    priced = known and all(reply.cost is not None for reply in replies)
    passes = [sum(trial.passed for trial in repeated) for repeated in by_case]
    seconds = sorted(second for trial in trials for second in trial.seconds)

    def per_repeat(total: float) -> float:
        """The mean over the repeats. A whole number stays an int, so that it prints as one."""
        is_whole = isinstance(total, int) and total % repeats == 0
        return total // repeats if is_whole else total / repeats

    return Score(
        name,
        pass_rate=sum(passes) / len(trials),
        pass_k=tuple(pass_hat_k(passes, repeats, k) for k in range(1, repeats + 1)),
        model_calls=per_repeat(_spent(events, "model_calls")),
        transfers=per_repeat(sum(event.type == "transferred" for event in events)),
        input_tokens=per_repeat(sum(tokens.input for tokens in used)) if counted else None,
        output_tokens=per_repeat(sum(tokens.output for tokens in used)) if counted else None,
        tokens=per_repeat(_spent(events, "tokens")) if counted else None,
        cost=per_repeat(_spent(events, "cost")) if priced else None,
        latency_median=median(seconds),
        latency_p95=seconds[ceil(0.95 * len(seconds)) - 1],
    )


def per_case(by_case: Sequence[Sequence[Trial]], what: Basis | Literal["passed"]) -> list[float]:
    """For each case, the mean over its repeats."""
    return [
        fmean(trial.passed if what == "passed" else _spent(trial.events, what) for trial in trials)
        for trials in by_case
    ]


def _spent(events: Sequence[ev.Event], basis: Basis) -> float:
    if basis == "model_calls":
        return sum(event.type == "model_called" for event in events)
    billed = [event for event in events if isinstance(event, ev.ModelEvent)]
    if basis == "cost":
        return sum(event.cost or 0.0 for event in billed)
    return sum(event.usage.input + event.usage.output for event in billed if event.usage)
