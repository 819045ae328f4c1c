"""A team as the engine uses it: every place that an agent can be in, and the edges from there."""

from __future__ import annotations

import copy
import hashlib
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from batonpass.core.compiled.environment import COLLECTED, Environment
from batonpass.core.compiled.rule_set import RuleSet, refuse_guards
from batonpass.core.compiled.seats import Edge, OfferedAction, Path, Seat
from batonpass.core.errors import TeamError, suggest
from batonpass.core.log.events import Position
from batonpass.core.team.agent import Agent, Human, provider_tools_of, tools_of
from batonpass.core.team.data import DataModel
from batonpass.core.team.limits import Limits
from batonpass.core.team.pattern import (
    Fork,
    Member,
    Pattern,
    Push,
    Replace,
)
from batonpass.core.team.rules import Rule, monitor_of
from batonpass.core.team.steps import CodeStep
from batonpass.core.team.tools import Tool, check_tool_name
from batonpass.core.tools.output import read_collected, read_output

MAX_DEPTH = 32
ASK_TOOL = "ask_user"


class CompiledTeam:
    """Everything that `decide` needs besides the state. Building one checks that it can work."""

    def __init__(
        self,
        root: Agent | Pattern,
        limits: Limits,
        rules: Iterable[Rule[Any]] = (),
        approval_expiry: float | None = None,
        data: DataModel | None = None,
    ) -> None:
        if not isinstance(root, Agent | Pattern):
            raise TeamError(f"{root!r} is not a team. Pass an Agent, or a pattern such as Handoff.")
        self.name = root.name
        self.limits = limits
        self.approval_expiry = approval_expiry
        self.data = data
        self.environment = Environment()
        self._surroundings: dict[str, str] = {}
        self._moves_hashes: dict[int, str] = {}  # by the `id` of each pattern
        self.seats: dict[Path, Seat] = {}
        self.agents: dict[str, Agent] = {}
        self.humans: dict[str, Seat] = {}
        self.owners: dict[Path, Seat] = {}
        """The seats that can get a user's message."""
        self.entry = self._seat((), Member(root), (), owner=True).entry
        self.owners.setdefault(self.entry.path, self.entry)  # Only here may a step get a message.
        for seat in self.seats.values():
            seat.next_turn = self._next_turn(seat)
            if seat.agent:
                self._connect(seat, seat.agent)
        self.tools = tuple(dict.fromkeys(n for a in self.agents.values() for n in tools_of(a)))
        self.provider_tools = tuple(
            dict.fromkeys(name for a in self.agents.values() for name in provider_tools_of(a))
        )
        self.steps = tuple(name for name, a in self.agents.items() if isinstance(a, CodeStep))
        self.plain_agents = frozenset(self.agents.keys() - set(self.tools))
        """The agents that a rule can name in place of a tool. A tool's name means the tool."""
        self.rules = RuleSet(rules, data, self.plain_agents)
        for seat in self.seats.values():
            if seat.agent and seat.name in self.tools and not seat.position.step:
                seat.position = seat.position.model_copy(update={"namesake": True})
        self.conditional = any(
            seat.member.enabled or any(tool.enabled for tool in seat.tools.values())
            for seat in self.seats.values()
        )
        self.budgeted = any(agent.budget for agent in self.agents.values())
        self.metered = any((limits.seconds, limits.tokens, limits.cost))
        self._check_tool_transfers()
        self._check_output_fields()
        self.check_rules(self.rules)

    def copy(
        self, environment: Environment, cast: Callable[[Agent], Agent], rules: RuleSet
    ) -> CompiledTeam:
        """The same seats and edges in another environment, with `rules` and each `cast(agent)`."""
        team = copy.copy(self)
        team.environment, team.rules = environment, rules
        team.agents = {name: cast(agent) for name, agent in self.agents.items()}
        seats: dict[Path, Seat] = {}
        team.seats = seats
        for path, old in self.seats.items():
            agent = old.agent and team.agents[old.name]
            seats[path] = Seat(path, old.member, old.patterns, agent, old.position, seats)
        for path, old in self.seats.items():
            new = seats[path]
            new.entry, new.next_turn = seats[old.entry.path], seats[old.next_turn.path]
            new.edges = {n: replace(e, target=seats[e.target.path]) for n, e in old.edges.items()}
            new.actions = old.actions
        team.humans = {name: seats[old.path] for name, old in self.humans.items()}
        team.owners = {path: seats[path] for path in self.owners}
        team.entry = seats[self.entry.path]
        return team

    def tools_of(self, agent: str) -> Mapping[str, Tool[..., Any]]:
        return tools_of(self.agents[agent])

    def owner_among(self, senders: Sequence[Path]) -> Seat:
        """Who gets the next message in place of a step: its last sender, or else the entry."""
        for path in reversed(senders):
            seat = self.seats.get(path)
            if seat and not seat.next_turn.position.step:
                return seat.next_turn
        return self.entry

    def still_has(self, agent: str, position: Position) -> bool:
        """Whether the team still has the place at which a stored visit by `agent` stood."""
        seat = self.seats.get(position.path)
        return (
            seat is not None
            and seat.name == agent
            and not seat.human
            and (seat.agent is None) == bool(position.branches)
            and seat.position.step == position.step
        )

    def surroundings(self, step: str) -> str:
        """A hash of each place at which `step` stands, and of the patterns' own moves around it."""
        if step not in self._surroundings:
            seats = (seat for seat in self.seats.values() if seat.name == step and seat.agent)
            places = sorted((s.path, list(map(self._moves_hash, s.patterns))) for s in seats)
            self._surroundings[step] = _short_hash(places)
        return self._surroundings[step]

    def _moves_hash(self, pattern: Pattern) -> str:
        if id(pattern) not in self._moves_hashes:
            self._moves_hashes[id(pattern)] = _short_hash(_own_moves(pattern))
        return self._moves_hashes[id(pattern)]

    def output(self, author: str, text: str) -> Any:
        """`text` as the `output` type of its author, if it has one and the text is of it."""
        try:
            if agent := self.agents.get(author):
                return None if agent.output is None else read_output(agent.output, text)
            if f"{author} ".startswith(COLLECTED):
                return read_collected(self._outputs_of(author.removeprefix(COLLECTED)), text)
        except ValueError:
            pass
        return None

    def _outputs_of(self, members: str) -> list[Any]:
        """The `output` types found within `members`, as `Visit.collect` names them."""
        names = {members, *members.split(" or ")}
        within = (seat.agent for seat in self.seats.values() if names.intersection(seat.path))
        # The last member of a workflow is the likeliest to have given its answer.
        return [a.output for a in reversed(list(within)) if a and a.output not in (None, Any)]

    def edge(self, seat: Seat, name: str, by_tool: bool) -> Edge | None:
        """The way from `seat` to `name`. A tool can also reach any person of the team."""
        if name not in seat.edges and by_tool and name in self.humans:
            return Edge(len(seat.path), Replace(name, "handoff"), self.humans[name])
        return seat.edges.get(name)

    def check_rules(self, rules: Iterable[Rule[Any]]) -> None:
        """A rule about a name that the team lacks would hold whatever happened, so refuse it."""
        tools: dict[str, list[Tool[..., Any]]] = {}
        for tool in (tool for agent in self.agents for tool in self.tools_of(agent).values()):
            tools.setdefault(tool.name, []).append(tool)
        agents = {seat.name for seat in self.seats.values() if not _is_container(seat)}
        for rule in rules:
            refuse_guards([rule], self.provider_tools)
            either = set(monitor_of(rule).tools_or_agents())
            for kind, names, known in (
                ("tool", set(rule.tools) - either, {*tools, *self.provider_tools}),
                ("tool", either, {*tools, *self.plain_agents}),
                ("agent", rule.agents, agents),
            ):
                for name in sorted(set(names) - known):
                    hint = suggest(name, sorted(known))
                    raise TeamError(f"Rule {rule.name}: the team has no {kind} {name!r}. {hint}")
            try:
                monitor_of(rule).check(tools, has_data=self.data is not None)
                monitor_of(rule).check_agents(self.agents)
            except ValueError as error:
                raise TeamError(f"Rule {rule.name}: {error}") from None

    def _check_output_fields(self) -> None:
        for agent in self.agents.values():
            field = agent.output_to
            if field is not None and field not in (self.data.fields if self.data else ()):
                fix = suggest(field, self.data.fields) if self.data else "Pass Runner(data=Model)."
                raise TeamError(f"Agent {agent.name!r}: the data has no field {field!r}. {fix}")

    def _seat(self, path: Path, member: Member, around: tuple[Pattern, ...], owner: bool) -> Seat:
        if len(path) > MAX_DEPTH:
            raise TeamError(f"Patterns nest over {MAX_DEPTH} deep at {path[-1]!r}. Flatten them.")
        who = member.who
        agent = who if isinstance(who, Agent) else None
        position = Position(path=path, step=isinstance(who, CodeStep))
        seat = self.seats[path] = Seat(path, member, around, agent, position, self.seats)
        seat.entry = seat
        if isinstance(who, Pattern):
            seat.patterns = (*around, who)
            self._seat_members(seat, who, owner)
        else:
            known = self.agents.get(who.name) or (self.humans.get(who.name) and Human)
            if known not in (None, agent or Human):
                raise TeamError(f"Two different members are named {who.name!r}. Rename one.")
            if agent:
                self.agents[who.name] = agent
            else:
                self.humans.setdefault(who.name, seat)
        if owner and seat.entry is seat and not seat.human and not position.step:
            self.owners[path] = seat
        return seat

    def _seat_members(self, seat: Seat, pattern: Pattern, owner: bool) -> None:
        start = pattern.start()
        first = [name for name, _ in branches(start)] if isinstance(start, Fork) else [start]
        moves: list[Push | Replace]
        if pattern._connects_all():
            moves = [Replace(name, "handoff") for name in pattern.members]
        else:
            moves = [move for name in pattern.members for move in pattern.transfers(name)]
        later = [after for name in pattern.members for after in pattern.successors(name)]
        for name in (*first, *later, *(move.member for move in moves)):
            pattern.require("a move", name)
        for name in first:
            if isinstance(pattern.members[name].who, Human):
                pattern.refuse(f"it cannot start with the person {name!r}. Start with an agent.")
        for name in (*later, *(first if isinstance(start, Fork) else ())):
            if pattern.members[name].approval or pattern.members[name].enabled:
                pattern.refuse(
                    f"it moves to {name!r} by itself, so approval= and enabled= could not hold. "
                    "Remove them, and gate that member's tools instead."
                )
        # A turn never opens with a member that owes a return, or in the middle of a workflow.
        openers = {*first, *map(pattern.next_turn, pattern.members)}
        openers.update(move.member for move in moves if isinstance(move, Replace))
        for name, member in pattern.members.items():
            can_own = owner and name in openers and not isinstance(start, Fork)
            self._seat((*seat.path, name), member, seat.patterns, can_own)
        if isinstance(start, Fork):
            if not first:
                pattern.refuse("it forks to nobody. Name one or more members.")
            memory = (*[None] * len(seat.path), start.state)
            seat.position = fork_position(seat.path, memory, start)
        else:
            seat.entry = self.seats[(*seat.path, start)].entry

    def _next_turn(self, seat: Seat) -> Seat:
        for level, pattern in enumerate(seat.patterns):
            around = self.seats[seat.path[:level]]
            if around.entry is around or around is seat:
                return around.entry
            name = pattern.require("next_turn", pattern.next_turn(seat.path[level]))
            if name != seat.path[level]:
                return self.seats[(*around.path, name)].entry
        return seat

    def _connect(self, seat: Seat, agent: Agent) -> None:
        for level in reversed(range(len(seat.path))):
            pattern, name = seat.patterns[level], seat.path[level]
            seat.levels += (level,)
            for action in pattern.actions(name):
                check_tool_name(action.name)
                seat.actions.setdefault(action.name, OfferedAction(level, action))
            if not pattern.leads(name) or self.seats[seat.path[:level]].position.branches:
                break
        names = [*seat.tool_names, *seat.actions, *[ASK_TOOL] * agent.asks_user]
        if not all(seat.patterns[level]._connects_all() for level in seat.levels):
            names += [edge.tool for edge in seat.edges.values() if edge.tool]
        for name in sorted(name for name, count in Counter(names).items() if count > 1):
            raise TeamError(
                f"Agent {agent.name!r} would have two tools named {name!r}. Rename one with "
                "tool(name=...) or Member(..., tool_name=...)."
            )

    def _check_tool_transfers(self) -> None:
        senders = {
            name: agent
            for name, agent in self.agents.items()
            if any(tool.transfers for tool in tools_of(agent).values())
        }
        reach = {name: dict.fromkeys(self.humans) for name in senders}
        for seat in self.seats.values():
            if seat.agent and seat.name in senders:
                reach[seat.name].update(dict.fromkeys(seat.edges))
        for agent in senders.values():
            for tool in tools_of(agent).values():
                for name in sorted(set(tool.transfers) - set(reach[agent.name])):
                    raise TeamError(
                        f"Tool {tool.name!r} transfers to {name!r}, which is neither a target of "
                        f"{agent.name!r} nor a Human of the team. "
                        + suggest(name, reach[agent.name])
                    )


def branches(fork: Fork) -> tuple[tuple[str, str | None], ...]:
    return tuple((m, None) if isinstance(m, str) else (m[0], m[1]) for m in fork.members)


def fork_position(path: Path, memory: tuple[Any, ...], fork: Fork) -> Position:
    return Position(
        path=path,
        memory=memory,
        branches=branches(fork),
        concurrency=fork.concurrency,
        isolated=bool(fork.isolated),
    )


def _own_moves(pattern: Pattern) -> object:
    """Where `pattern` starts, and where it may go on to by itself."""
    start = pattern.start()
    moves = sorted((name, after) for name in pattern.members for after in pattern.successors(name))
    return sorted(name for name, _ in branches(start)) if isinstance(start, Fork) else start, moves


def _short_hash(value: object) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()[:8]


def _is_container(seat: Seat) -> bool:
    """Whether the seat is a pattern that control only passes through."""
    return seat.entry is not seat
