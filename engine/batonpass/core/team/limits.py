"""How much a turn, or one visit, may spend."""

from dataclasses import dataclass, fields

from batonpass.core.errors import TeamError
from batonpass.core.log.records import Tokens


@dataclass(frozen=True, slots=True)
class Limits:
    """Bounds on a whole turn. They never reset on a transfer; a turn past one is `stopped`.

    `steps_per_visit` counts one agent's model calls in one visit; a member past it returns to
    its lead. `tokens` and `cost` are checked between calls, so the last call can overshoot.
    `cost` needs the runner's `prices`.
    """

    model_calls: int = 50
    transfers: int = 25
    tool_calls: int = 100
    steps_per_visit: int = 15
    visits_per_agent: int | None = None
    seconds: float | None = None
    tokens: int | None = None
    cost: float | None = None

    def __post_init__(self) -> None:
        _check(self, may_be_zero=("transfers", "tool_calls"))


@dataclass(frozen=True, slots=True)
class Budget:
    """Bounds on one visit by an agent, with all that it delegates. A member past one returns."""

    seconds: float | None = None
    tokens: int | None = None
    cost: float | None = None

    def __post_init__(self) -> None:
        _check(self, may_be_zero=())


@dataclass(frozen=True, slots=True)
class Price:
    """What a model charges for a million tokens. `cached` and `cache_write` default to `input`."""

    input: float
    output: float
    cached: float | None = None
    cache_write: float | None = None

    def __post_init__(self) -> None:
        _check(self, may_be_zero=("input", "output", "cached", "cache_write"))


def cost_of(used: Tokens, price: Price) -> float:
    cached = price.input if price.cached is None else price.cached
    written = price.input if price.cache_write is None else price.cache_write
    return (
        (used.input - used.cached - used.cache_write) * price.input
        + used.cached * cached
        + used.cache_write * written
        + used.output * price.output
    ) / 1e6


def _check(bounds: Limits | Budget | Price, may_be_zero: tuple[str, ...]) -> None:
    for field in fields(bounds):
        value = getattr(bounds, field.name)
        if value is None and field.default is None:
            continue
        zero = field.name in may_be_zero
        if not (isinstance(value, int | float) and 0 <= value < float("inf") and (value or zero)):
            raise TeamError(
                f"{type(bounds).__name__}: {field.name} must be a number "
                f"{'from 0 up' if zero else 'above 0'}, not {value!r}."
            )
