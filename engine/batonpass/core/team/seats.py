"""The places of a compiled team, and the edges between them."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from batonpass.core.log.events import Position
from batonpass.core.team.agent import Agent, Human, tools_of
from batonpass.core.team.context import Packet
from batonpass.core.team.pattern import Action, Member, Pattern, Push, Replace
from batonpass.core.team.tools import Tool

Path = tuple[str, ...]


class OfferedAction(NamedTuple):
    level: int
    """How many levels below the root the pattern lies that offers it."""
    action: Action


@dataclass(eq=False, slots=True)
class Seat:
    """One place in the team. An agent that stands in two places has two seats."""

    path: Path
    member: Member
    patterns: tuple[Pattern, ...]
    """The patterns around it, outermost first. A pattern's own seat has itself last."""
    agent: Agent | None
    position: Position
    """How a visit opens here."""
    entry: Seat = field(init=False)
    """Where control lands when it arrives here: the seat itself, or a pattern's first agent."""
    next_turn: Seat = field(init=False)
    """Who gets the next message, if the turn ends here."""
    edges: dict[str, Edge] = field(default_factory=dict)
    actions: dict[str, OfferedAction] = field(default_factory=dict)
    menus: dict[object, Any] = field(default_factory=dict)
    """The menus built so far, which `machine.menu` keeps here."""
    name: str = field(init=False)
    human: bool = field(init=False)

    def __post_init__(self) -> None:
        self.name = self.member.who.name
        self.human = isinstance(self.member.who, Human)

    @property
    def tools(self) -> Mapping[str, Tool[..., Any]]:
        return tools_of(self.agent) if self.agent else {}


@dataclass(frozen=True, slots=True)
class Edge:
    """A transfer that a model or a tool may ask for."""

    level: int
    """How many levels below the root the pattern lies that offers it."""
    move: Push | Replace
    target: Seat
    tool: str | None = None
    """Its name, if the model is shown it as a tool of its own."""

    @property
    def packet(self) -> Packet | None:
        agent = self.target.entry.agent
        return agent.context if agent and isinstance(agent.context, Packet) else None

    @property
    def returns(self) -> bool:
        """Whether control comes back. A person keeps it, however they were reached."""
        return isinstance(self.move, Push) and not self.target.human

    @property
    def concurrency(self) -> int:
        return self.move.concurrency if isinstance(self.move, Push) and self.returns else 1

    @property
    def kind(self) -> Literal["delegation", "handoff", "route", "fallback"]:
        if isinstance(self.move, Push):
            return "delegation" if self.returns else "handoff"
        return "handoff" if self.move.kind == "step" else self.move.kind
