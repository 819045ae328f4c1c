"""Several rules as one: what they object to, and how their states follow the log."""

from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any, NamedTuple

from batonpass.core.errors import TeamError, suggest
from batonpass.core.log.events import STORED_TYPES, Call, Event
from batonpass.core.log.writes import StoredData
from batonpass.core.team.data import DataModel
from batonpass.core.team.rules import Broken, Lock, Monitor, NeedsApproval, Rule, monitor_of


class NoDataModel(TeamError):
    """Only `audit` can meet this, since a runner checks its rules when it is built."""


class Objection(NamedTuple):
    rule: str
    message: str
    liftable: bool
    """Whether a person's approval would lift it."""

    @property
    def words(self) -> str:
        """What the model is told."""
        return f"Refused by a rule: {self.message}."


class RuleSet:
    def __init__(self, rules: Iterable[object] = (), data: DataModel | None = None) -> None:
        self.rules = tuple(map(_checked, rules))
        self.monitors = tuple(map(monitor_of, self.rules))
        self.start = tuple(rule.start for rule in self.rules)
        self._data = data
        self._listeners: dict[tuple[str, str | None], list[tuple[int, Monitor]]] = {}
        self._tools = {name for rule in self.rules for name in rule.tools}

    def __iter__(self) -> Iterator[Rule[Any]]:
        return iter(self.rules)

    def __len__(self) -> int:
        return len(self.rules)

    def objections(
        self, states: tuple[Any, ...], event: Event, data: StoredData
    ) -> Iterator[Objection]:
        """Each rule that `event` would break, but for those that an approval has lifted."""
        read_data = partial(self._read, data)
        lifted = list(event.lifted) if event.type == "tool_started" else []
        for index, monitor in self._listeners_to(event):
            try:
                verdict = monitor.judge(states[index], event, read_data)
            except NoDataModel:
                raise
            except Exception as error:
                verdict = Broken(f"the rule could not judge this ({type(error).__name__}: {error})")
            if verdict is not None:
                name, liftable = self.rules[index].name, isinstance(verdict, NeedsApproval)
                if liftable and name in lifted:
                    lifted.remove(name)  # Another rule may have the same name.
                else:
                    yield Objection(name, verdict.message, liftable)

    def follow(self, states: tuple[Any, ...], event: Event) -> tuple[Any, ...]:
        """The rules' states after `event`."""
        listeners = self._listeners_to(event)
        if not listeners:
            return states
        after = list(states)
        for index, monitor in listeners:
            after[index] = monitor.follow(states[index], event)
        return tuple(after)

    def locks(self, call: Call, external: bool) -> list[Lock]:
        """What `call` must have to itself while it is under way."""
        listeners = self._hearing("tool_started", call.name)
        locks = [lock for _, monitor in listeners for lock in monitor.locks(call)]
        if external:
            # Nobody can know which of two listed calls will be answered, so both might pass.
            named = (i for i, _ in listeners if call.name in (self.rules[i].tools or [call.name]))
            locks += [Lock(index, None) for index in named]
        return locks

    def reads_data(self, tool: str) -> bool:
        """Whether judging a call to `tool` reads the conversation's data."""
        return any(monitor.reads_data(tool) for _, monitor in self._hearing("tool_started", tool))

    def keeps_result(self, call: Call) -> bool:
        """Whether a rule needs what `call` returns."""
        listeners = self._hearing("tool_finished", call.name)
        return any(monitor.keeps_result(call) for _, monitor in listeners)

    def _listeners_to(self, event: Event) -> list[tuple[int, Monitor]]:
        if event.type == "tool_started" or event.type == "tool_finished":
            return self._hearing(event.type, event.tool)
        return self._hearing(event.type, None)

    def _hearing(self, type: str, tool: str | None) -> list[tuple[int, Monitor]]:
        """The rules that hear such an event. Most hear few, so this spares them the others."""
        if tool is not None and tool not in self._tools:
            tool = ""  # A model can invent any number of names, and all unnamed tools are alike.
        if (type, tool) not in self._listeners:
            self._listeners[type, tool] = [
                (index, monitor)
                for index, (rule, monitor) in enumerate(zip(self.rules, self.monitors, strict=True))
                if (rule.on is None or type in rule.on) and (tool is None or monitor.hears(tool))
            ]
        return self._listeners[type, tool]

    def _read(self, data: StoredData) -> Any:
        if self._data is None:
            raise NoDataModel("A rule's test takes data. Pass data=YourModel.")
        return self._data.read(data)


def _checked(rule: object) -> Rule[Any]:
    """A rule that listens for an event that does not exist would hold whatever happened."""
    if not isinstance(rule, Rule):
        raise TeamError(f"{rule!r} is not a rule. See batonpass.rules.")
    for name in sorted(set(rule.on or ()) - set(STORED_TYPES)):
        hint = suggest(name, STORED_TYPES)
        raise TeamError(f"Rule {rule.name}: no stored event has the type {name!r}. {hint}")
    return rule
