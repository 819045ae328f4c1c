"""A rule is a state machine over events. The same one is enforced, checked and audited."""

import inspect
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping
from copy import deepcopy
from dataclasses import KW_ONLY, dataclass, field
from enum import Enum
from types import NoneType
from typing import Any, Generic, NamedTuple, Protocol, TypeVar

from batonpass.core.errors import TeamError
from batonpass.core.log.events import Call, Event
from batonpass.core.team.agent import Agent
from batonpass.core.team.tools import Tool
from batonpass.core.tools.signature import is_lazy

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
        step: A plain function from a state and an event to the next state, or to `Broken`. It gets
            its own copy of the state.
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
        if not callable(self.step) or is_lazy(self.step):
            raise TeamError(
                f"Rule {self.name}: step must be a plain function, not async and no generator."
            )
        try:
            _own_copy(self.start)
        except Exception as error:
            raise TeamError(f"Rule {self.name}: its start cannot be copied ({error}).") from None


class Lock(NamedTuple):
    """Calls that hold the same lock run one at a time, in the order in which they were made."""

    resource: Hashable
    key: Hashable | None
    """The part of the resource that is locked, or None for all of it."""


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

    def audit(self, state: Any, event: Event, read_data: Callable[[], Any]) -> Broken | None:
        """How `event`, which has happened, broke the rule. A mere doubt is no violation."""
        return self.judge(state, event, read_data)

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

    def tools_or_agents(self) -> tuple[str, ...]:
        """Those of its tools' names that may be an agent's. It is shown such visits as calls."""
        return ()

    def only_traces(self, tool: str) -> bool:
        """Whether it only follows the text of `tool`, which may then be a provider's."""
        return False

    def parts(self) -> tuple[Part, ...]:
        """If its state is a tuple of the states of parts, those parts."""
        return ()

    def locks(self, call: Call) -> Iterable[Lock]:
        return ()

    def only_reads(self, tool: str) -> Iterable[bool]:
        """For each fact that `tool` gives, whether it is that fact's look-up."""
        return ()

    def waits_for(self) -> tuple[str, ...]:
        """The tools that it may demand a success of."""
        return ()

    def reads_data(self, tool: str) -> bool:
        return False

    def withholds_data(self, state: Any, tool: str) -> str | None:
        """Why a call of `tool` may not read the data, if it may not."""
        return None

    def keeps_result(self, call: Call) -> bool:
        return False

    def check(self, tools: Mapping[str, list[Tool[..., Any]]], has_data: bool) -> None:
        """Raise `ValueError` if the rule cannot work with a team's tools, which are by name."""

    def check_agents(self, agents: Mapping[str, Agent]) -> None:
        """Raise `ValueError` if the rule cannot work with a team's agents and steps."""


class StepMonitor(Monitor):
    """Runs a rule that a user wrote. An event that breaks it leaves its state as it was."""

    reads_words = True

    def __init__(self, step: Callable[[Any, Event], Any]) -> None:
        self._step = step

    def judge(self, state: Any, event: Event, read_data: Callable[[], Any]) -> Broken | None:
        after = take_step(self._step, state, event)
        return Broken(after.message) if isinstance(after, Broken) else None

    def follow(self, state: Any, event: Event) -> Any:
        try:
            after = take_step(self._step, state, event)
        except Exception:
            return state
        return state if isinstance(after, Broken) else after


def take_step(step: Callable[[Any, Event], Any], state: Any, event: Event) -> Any:
    """What a user's `step` gives. Whatever it does to its state, `state` stays as it is."""
    after = step(_own_copy(state), event)
    if inspect.isawaitable(after) or isinstance(after, Exception) or after is Broken:
        raise TypeError(f"its step must return a state or Broken(...), not {_kind_of(after)}")
    return after


def yes_or_no(who: str, answer: object) -> bool:
    """Raises `TypeError` unless `answer` is a bool. To Python, a reason for refusing is true."""
    if not isinstance(answer, bool):
        raise TypeError(f"{who} must return True or False, not {_kind_of(answer)}")
    return answer


def _kind_of(value: object) -> str:
    if inspect.iscoroutine(value):
        value.close()  # Python would warn that it was never awaited.
    kind = type(value)
    name = kind.__name__ if kind.__module__ == "builtins" else f"{kind.__module__}.{kind.__name__}"
    return "None" if value is None else f"a {name}"


def _own_copy(state: Any) -> Any:
    return state if _is_constant(state) else deepcopy(state)


def _is_constant(state: object) -> bool:
    """A bare `object()` is among these, since a copy of a sentinel would be another one."""
    if isinstance(state, tuple | frozenset):
        return all(map(_is_constant, state))
    return type(state) in (NoneType, bool, int, float, str, object) or isinstance(state, Enum)


def monitor_of(rule: Rule[Any]) -> Monitor:
    return rule.step if isinstance(rule.step, Monitor) else StepMonitor(rule.step)


def _no_data() -> Any:
    raise TypeError("A rule that takes data cannot be stepped from inside another rule.")
