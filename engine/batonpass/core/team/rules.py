"""A rule is a finite state machine over events. The same one is enforced, checked and audited."""

from collections.abc import Callable, Collection, Iterable
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, Generic, TypeAlias, TypeVar

from batonpass.core.errors import TeamError, suggest
from batonpass.core.log.events import STORED_TYPES, Event

S = TypeVar("S", covariant=True)  # so that rules with different states share a list type


@dataclass(frozen=True, slots=True)
class Broken:
    """What a rule's `step` returns for an event that breaks it. The model is told `message`."""

    message: str


@dataclass(frozen=True, eq=False)
class Rule(Generic[S]):
    """A control-flow rule.

    Args:
        name: Shown in refusals and reports.
        start: The state before the first event. States are hashable, and few.
        step: A pure function from a state and an event to the next state, or to `Broken`.
        on: The event types that `step` is given; all by default.
        tools: The tools that it names, so that a typo is caught.
        agents: The agents that it names, likewise.
    """

    name: str
    _: KW_ONLY
    start: S = field(repr=False)
    step: Callable[[S, Event], S | Broken] = field(repr=False)
    on: Collection[str] | None = field(default=None, repr=False)
    tools: Collection[str] = field(default=(), repr=False)
    agents: Collection[str] = field(default=(), repr=False)
    # True for the built-in rules, which read no text and no arguments.
    _blind: bool = field(default=False, repr=False)

    def __post_init__(self) -> None:
        for name in ("on", "tools", "agents"):
            if isinstance(names := getattr(self, name), str):
                object.__setattr__(self, name, (names,))


Rules: TypeAlias = tuple[Rule[Any], ...]


def checked_rules(rules: Iterable[object]) -> Rules:
    """A rule that listens for an event that does not exist would hold whatever happened."""
    found = []
    for rule in rules:
        if not isinstance(rule, Rule):
            raise TeamError(f"{rule!r} is not a rule. See batonpass.rules.")
        for name in sorted(set(rule.on or ()) - set(STORED_TYPES)):
            hint = suggest(name, STORED_TYPES)
            raise TeamError(f"Rule {rule.name}: no stored event has the type {name!r}. {hint}")
        found.append(rule)
    return tuple(found)


def step(rule: Rule[Any], state: Any, event: Event) -> Any:
    """The rule's next state, or `Broken`. A rule that raises counts as broken."""
    if rule.on is not None and event.type not in rule.on:
        return state
    try:
        return rule.step(state, event)
    except Exception as error:
        return Broken(f"the rule could not judge this ({type(error).__name__}: {error})")


def follow(rules: Rules, states: tuple[Any, ...], event: Event) -> tuple[Any, ...]:
    """The rules' states after `event`. A rule that it breaks stays where it was."""
    stepped = (step(rule, state, event) for rule, state in zip(rules, states, strict=True))
    return tuple(
        old if isinstance(new, Broken) else new for old, new in zip(states, stepped, strict=True)
    )
