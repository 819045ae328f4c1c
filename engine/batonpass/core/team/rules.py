"""A rule is a state machine over events. The same one is enforced, checked and audited."""

from collections.abc import Callable, Collection, Hashable, Iterable, Mapping
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, Generic, NamedTuple, Protocol, TypeVar

from batonpass.core.log.events import Call, Event
from batonpass.core.team.tools import Tool

S = TypeVar("S", covariant=True)  # It is covariant so that a list can hold any rules.


@dataclass(frozen=True, slots=True)
class Broken:
    """What a rule's `step` returns for an event that breaks it. The model is told `message`."""

    message: str


@dataclass(frozen=True, slots=True)
class NeedsApproval(Broken):
    """The call breaks the rule, unless a person approves of that."""


@dataclass(frozen=True, eq=False)
class Rule(Generic[S]):
    """A rule about what may happen in a conversation.

    Args:
        name: Shown in refusals and reports.
        start: The state before the first event. For a proof, states are hashable and few.
        step: A pure function from a state and an event to the next state, or to `Broken`.
        on: The event types that `step` is given; all by default.
        tools: The tools that it names, so that a typo is caught. It does not filter events.
        agents: The agents that it names, likewise.
    """

    name: str
    _: KW_ONLY
    start: S = field(repr=False)
    step: Callable[[S, Event], S | Broken] = field(repr=False)
    on: Collection[str] | None = field(default=None, repr=False)
    tools: Collection[str] = field(default=(), repr=False)
    agents: Collection[str] = field(default=(), repr=False)

    def __post_init__(self) -> None:
        for name in ("on", "tools", "agents"):
            if isinstance(names := getattr(self, name), str):
                object.__setattr__(self, name, (names,))


class Lock(NamedTuple):
    """Calls that hold the same lock run one at a time, in the order in which they were made."""

    resource: Hashable
    key: Hashable | None
    """The part of the resource that is locked, or None for all of it."""

    def excludes(self, other: "Lock") -> bool:
        overlap = self.key is None or other.key is None or self.key == other.key
        return overlap and self.resource == other.resource


class Part(Protocol):
    """Keeps a state that several rules may need. Of equal parts, the engine runs only one."""

    def hears(self, tool: str) -> bool: ...

    def follow(self, state: Any, event: Event) -> Any: ...


class Monitor:
    """A rule as the engine runs it. A built-in rule's `step` is a monitor."""

    reads_words = False
    """Whether its verdict on a reply may depend on the text, which then cannot stream."""

    def judge(self, state: Any, event: Event, read_data: Callable[[], Any]) -> Broken | None:
        """How `event` would break the rule. If this raises, the rule counts as broken."""
        raise NotImplementedError

    def follow(self, state: Any, event: Event) -> Any:
        """The state once `event` has happened, whether or not it broke the rule."""
        return state

    def __call__(self, state: Any, event: Event) -> Any:
        return self.judge(state, event, _no_data) or self.follow(state, event)

    def hears(self, tool: str) -> bool:
        """Whether events about `tool` can matter. It is "" for a tool that no rule names."""
        return True

    def judges(self, tool: str) -> bool:
        """Whether it may object to an event about `tool`, which it hears."""
        return True

    def parts(self) -> tuple[Part, ...]:
        """If its state is a tuple of the states of parts, those parts."""
        return ()

    def locks(self, call: Call) -> Iterable[Lock]:
        return ()

    def reads_data(self, tool: str) -> bool:
        return False

    def keeps_result(self, call: Call) -> bool:
        return False

    def check(self, tools: Mapping[str, list[Tool[..., Any]]], has_data: bool) -> None:
        """Raise `ValueError` if the rule cannot work with a team's tools, which are by name."""


class StepMonitor(Monitor):
    """Runs a rule that a user wrote. An event that breaks it leaves its state as it was."""

    reads_words = True

    def __init__(self, step: Callable[[Any, Event], Any]) -> None:
        self._step = step

    def judge(self, state: Any, event: Event, read_data: Callable[[], Any]) -> Broken | None:
        after = self._step(state, event)
        return Broken(after.message) if isinstance(after, Broken) else None

    def follow(self, state: Any, event: Event) -> Any:
        try:
            after = self._step(state, event)
        except Exception:
            return state
        return state if isinstance(after, Broken) else after


def monitor_of(rule: Rule[Any]) -> Monitor:
    return rule.step if isinstance(rule.step, Monitor) else StepMonitor(rule.step)


def _no_data() -> Any:
    raise TypeError("A rule that takes data cannot be stepped from inside another rule.")
