"""Several rules as one: what they object to, and how their states follow the log."""

from collections.abc import Collection, Iterable, Iterator
from functools import partial
from typing import Any, NamedTuple

from batonpass.core.compiled.as_calls import OF_VISITS, as_result, as_unanswered, visits_as_calls
from batonpass.core.errors import TeamError, suggest
from batonpass.core.log.events import STORED_TYPES, Call, Event
from batonpass.core.log.writes import StoredData, after_writes
from batonpass.core.messages import UNGUARDABLE
from batonpass.core.team.data import DataModel
from batonpass.core.team.rules import Lock, Monitor, NeedsApproval, Part, Rule, monitor_of
from batonpass.core.text import MAX_ERROR, clip

# `check` judges each step at once, so no rule may depend on when a verdict arrives.
HEARD = tuple(type for type in STORED_TYPES if type != "step_checked")

UNJUDGED = "the rule could not judge this"


class NoDataModel(TeamError):
    """Only `audit` can meet this, since a runner checks its rules when it is built."""


class Objection(NamedTuple):
    rule: str
    message: str
    liftable: bool
    """Whether a person's approval would lift it."""
    error: str | None = None
    """What the rule raised, if it did. That may quote a fact or the data, so no model is told."""

    @property
    def words(self) -> str:
        """What the model is told."""
        return f"Refused by a rule: {self.message}."

    @property
    def in_full(self) -> str:
        """What a developer or an operator is told."""
        return f"{self.message} ({self.error})" if self.error else self.message


class _Audience(NamedTuple):
    """Who hears one kind of event. Most rules hear few, and are spared the others."""

    rules: list[tuple[int, Monitor]]
    judges: list[tuple[int, Monitor]]
    followers: list[tuple[int, Part]]


class RuleSet:
    """Its states are one for each rule, and then one for each part that rules are made of.

    `agents` are the names that stand for an agent, and for no tool or step. A rule that names one
    in place of a tool is shown its visits as calls.
    """

    def __init__(
        self,
        rules: Iterable[object] = (),
        data: DataModel | None = None,
        agents: Collection[str] = (),
    ) -> None:
        self.rules = tuple(map(_checked, rules))
        self.monitors = tuple(map(monitor_of, self.rules))
        self.start = tuple(rule.start for rule in self.rules)
        self._parts: dict[tuple[Part, frozenset[str], int], int] = {}
        """Where the state of each part is, by the part, the types that it hears and its start."""
        self._places = [self._place_parts(rule) for rule in self.rules]
        self.types = frozenset().union(*map(_types_heard, self.rules))
        """The types of event that some rule hears."""
        if "tool_finished" in self.types:
            self.types |= {"job_ended"}
        named = (name for monitor in self.monitors for name in monitor.tools_or_agents())
        self.agents = frozenset(name for name in named if name in agents)
        """The agents that some rule names in place of a tool."""
        if self.agents:
            self.types |= OF_VISITS
        self._data = data
        self._audiences: dict[tuple[str, str | None], _Audience] = {}
        self._tools = {name for rule in self.rules for name in rule.tools}

    def _place_parts(self, rule: Rule[Any]) -> list[int]:
        """Where the state of each part of `rule` is kept. An equal part may be there already."""
        places = []
        for number, part in enumerate(monitor_of(rule).parts()):
            start = rule.start[number]
            key = (part, _types_heard(rule), id(start))
            if key not in self._parts:
                self._parts[key] = len(self.start)
                self.start += (start,)
            places.append(self._parts[key])
        return places

    def __iter__(self) -> Iterator[Rule[Any]]:
        return iter(self.rules)

    def __len__(self) -> int:
        return len(self.rules)

    def objections(
        self, states: tuple[Any, ...], event: Event, data: StoredData, auditing: bool = False
    ) -> Iterator[Objection]:
        """Each rule that `event` would break, but for those that an approval has lifted."""
        if event.type == "job_ended":
            yield from self.objections(states, as_result(event), data, auditing)
        elif event.type == "tool_finished" and event.job:
            event = as_unanswered(event)
        elif self.agents and event.type in OF_VISITS:
            # A visit's end counts before the handover or the reply that ends it is judged.
            for call in visits_as_calls(event, self.agents):
                audience = self._audience_of_visit(call.type, call.tool)
                if call.type == "tool_finished":
                    states = self._followed(audience, states, call)
                elif event.type == "transferred":
                    written = after_writes(data, event.writes)
                    yield from self._judged(audience, states, call, written, auditing)
        yield from self._judged(self._audience_of(event), states, event, data, auditing)

    def _judged(
        self,
        audience: _Audience,
        states: tuple[Any, ...],
        event: Event,
        data: StoredData,
        auditing: bool,
    ) -> Iterator[Objection]:
        read_data, state_at = partial(self._read, data), states.__getitem__
        lifted = list(event.lifted) if event.type == "tool_started" else []
        for index, monitor in audience.judges:
            places = self._places[index]
            state = tuple(map(state_at, places)) if places else states[index]
            try:
                verdict = (monitor.audit if auditing else monitor.judge)(state, event, read_data)
            except NoDataModel:
                raise
            except Exception as error:
                raised = clip(f"{type(error).__name__}: {error}", MAX_ERROR)
                yield Objection(self.rules[index].name, UNJUDGED, False, raised)
                continue
            if verdict is not None:
                name, liftable = self.rules[index].name, isinstance(verdict, NeedsApproval)
                if liftable and name in lifted:
                    lifted.remove(name)  # Another rule may have the same name.
                else:
                    yield Objection(name, verdict.message, liftable)

    def follow(self, states: tuple[Any, ...], event: Event) -> tuple[Any, ...]:
        """The rules' states after `event`."""
        if event.type == "job_ended":
            states = self.follow(states, as_result(event))
        elif event.type == "tool_finished" and event.job:
            event = as_unanswered(event)
        elif self.agents and event.type in OF_VISITS:
            for call in visits_as_calls(event, self.agents):
                audience = self._audience_of_visit(call.type, call.tool)
                states = self._followed(audience, states, call)
        return self._followed(self._audience_of(event), states, event)

    def _followed(
        self, audience: _Audience, states: tuple[Any, ...], event: Event
    ) -> tuple[Any, ...]:
        if not audience.followers:
            return states
        after = list(states)
        for index, monitor in audience.followers:
            after[index] = monitor.follow(states[index], event)
        return tuple(after)

    def locks(self, call: Call) -> list[Lock]:
        """What `call` must have to itself while it is under way."""
        listeners = self._audience("tool_started", call.name).rules
        return [lock for _, monitor in listeners for lock in monitor.locks(call)]

    def may_repeat(self, tool: str) -> bool:
        """Whether `tool` is only a look-up, or one that a rule cannot do without."""
        reads = [only for monitor in self.monitors for only in monitor.only_reads(tool)]
        return (any(reads) and all(reads)) or any(tool in m.waits_for() for m in self.monitors)

    def reads_data(self, tool: str) -> bool:
        """Whether judging a call to `tool` reads the conversation's data."""
        listeners = self._audience("tool_started", tool).rules
        return any(monitor.reads_data(tool) for _, monitor in listeners)

    def withholds_data(
        self, states: tuple[Any, ...], tool: str, lifted: Collection[str]
    ) -> str | None:
        """Why a call of `tool` may not read the data, under the rules that are not `lifted`."""
        for rule, monitor, state in zip(self.rules, self.monitors, states, strict=False):
            if rule.name not in lifted and (why := monitor.withholds_data(state, tool)):
                return why
        return None

    def keeps_result(self, call: Call) -> bool:
        """Whether a rule needs what `call` returns."""
        listeners = self._audience("tool_finished", call.name).rules
        return any(monitor.keeps_result(call) for _, monitor in listeners)

    def _audience_of(self, event: Event) -> _Audience:
        tool = event.tool if event.type == "tool_started" or event.type == "tool_finished" else None
        return self._audiences.get((event.type, tool)) or self._audience(event.type, tool)

    def _audience_of_visit(self, type: str, agent: str) -> _Audience:
        """Only the rules that name `agent`. The others see the real events, and no more."""
        naming = {
            i for i, monitor in enumerate(self.monitors) if agent in monitor.tools_or_agents()
        }
        everyone = self._audience(type, agent)
        return _Audience(
            [],
            [judge for judge in everyone.judges if judge[0] in naming],
            [follower for follower in everyone.followers if follower[0] in naming],
        )

    def _audience(self, type: str, tool: str | None) -> _Audience:
        if tool is not None and tool not in self._tools:
            tool = ""  # A model can invent any number of names, and all unnamed tools are alike.
        if (type, tool) not in self._audiences:
            self._audiences[type, tool] = self._gather(type, tool)
        return self._audiences[type, tool]

    def _gather(self, type: str, tool: str | None) -> _Audience:
        audience = _Audience([], [], [])
        for index, (rule, monitor) in enumerate(zip(self.rules, self.monitors, strict=True)):
            if (rule.on is None or type in rule.on) and (tool is None or monitor.hears(tool)):
                audience.rules.append((index, monitor))
                if tool is None or monitor.judges(tool):
                    audience.judges.append((index, monitor))
                if not self._places[index]:
                    audience.followers.append((index, monitor))
        for (part, types, _), index in self._parts.items():
            if type in types and (tool is None or part.hears(tool)):
                audience.followers.append((index, part))
        return audience

    def _read(self, data: StoredData) -> Any:
        if self._data is None:
            raise NoDataModel("A rule's test takes data. Pass data=YourModel.")
        return self._data.read(data)


def refuse_guards(rules: Iterable[Rule[Any]], provider_tools: Collection[str]) -> None:
    """No event starts a provider's tool, so a rule about its calls would hold whatever happened."""
    for rule in rules:
        for name in provider_tools:
            if name in rule.tools and not monitor_of(rule).only_traces(name):
                raise TeamError(
                    f"Rule {rule.name}: {name!r} is a ProviderTool: {UNGUARDABLE}. It can be a "
                    "source of never_flows. To guard it, guard an agent that alone has it."
                )


def _types_heard(rule: Rule[Any]) -> frozenset[str]:
    return frozenset(HEARD if rule.on is None else rule.on)


def _checked(rule: object) -> Rule[Any]:
    """A rule that listens for an event that does not exist would hold whatever happened."""
    if not isinstance(rule, Rule):
        raise TeamError(f"{rule!r} is not a rule. See batonpass.rules.")
    for name in sorted(set(rule.on or ()) - set(HEARD)):
        hint = suggest(name, HEARD)
        raise TeamError(f"Rule {rule.name}: no stored event has the type {name!r}. {hint}")
    return rule
