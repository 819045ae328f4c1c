"""Every reply that a model could give, up to what the rules and patterns can tell apart."""

from collections.abc import Iterator
from itertools import product
from typing import Any, NamedTuple

from batonpass.core.events import Call
from batonpass.core.menu import ASK, Menu
from batonpass.core.messages import TRANSFER_TOOL, ToolCall
from batonpass.core.pattern import Push
from batonpass.core.team import Team
from batonpass.core.text import parse_object
from batonpass.testing.proof.plan import Plan, mistake
from batonpass.testing.samples import ANSWER, sample, transfer_calls, written

INVENTED = "no_such_tool"


class Wish(NamedTuple):
    """A call as written and as vetted. `gated` is what an `approval` function said, if asked."""

    written: ToolCall
    call: Call
    gated: tuple[bool, ...] = ()


Batch = tuple[Wish, ...]


class Replies:
    """The calls open to one agent, and the batches that are tried.

    Only the agent's widest menu is tried. A packet's `allowed_actions`, `enabled`, a validator or
    a hook can only turn a call into a mistake, or into another call of that menu.
    """

    def __init__(self, team: Team, agent: str, menu: Menu, plan: Plan, forked: bool) -> None:
        self._agent, self._menu, self._plan = agent, menu, plan
        self._tools = list(_tools(menu))
        self._controls = [*_transfers(menu), *_actions(menu)]
        self._mistakes = [] if plan.plain else list(_mistakes(team, menu))
        self._held = forked and any(wish.call.gated for wish in self._tools + self._controls)
        self.bounded = not plan.plain or self._held or (plan.joins and bool(self._delegations()))

    def __iter__(self) -> Iterator[Batch]:
        plan = self._plan
        yield from ((wish,) for wish in self._tools + self._controls + self._mistakes)
        if plan.exact:
            for wish, count in product(self._tools + self._delegations(), range(2, plan.calls + 1)):
                yield (wish,) * count
            yield from product(self._tools, self._tools + self._controls)
        elif self.bounded:
            work = self._distinct() if self._held or not plan.plain else []
            for size in range(2, plan.calls + 1):
                yield from self._batches(size, work)

    def _batches(self, size: int, work: list[Wish]) -> Iterator[Batch]:
        controls = self._controls
        if size > 2 and not self._plan.plain:
            work = [wish for wish in work if self._noticed(wish)]
            counted = self._plan.joins or any(m == "a delegation" for _, m in self._plan.noticed)
            controls = self._delegations() if counted else []
        # Tools and mistakes are settled before any transfer, wherever the reply has them.
        for first in range(size + 1):
            yield from product(*[work] * first, *[controls] * (size - first))

    def _distinct(self) -> list[Wish]:
        """Of calls that no rule notices and that the core treats alike, one stands for all."""
        found: dict[Any, Wish] = {}
        for index, wish in enumerate(self._tools + self._mistakes):
            tool = None if wish.call.problem else self._menu.tools[wish.call.name]
            like = tool and (wish.call.gated, tool.transfers, tool.idempotent, not tool.timeout)
            found.setdefault(index if self._noticed(wish) else like, wish)
        return list(found.values())

    def _noticed(self, wish: Wish) -> bool:
        name, noticed = wish.call.name, self._plan.noticed
        if wish.call.problem is None and (self._agent, name) in noticed:
            return True
        # A rejected call ends as a mistaken one does.
        return (
            bool(wish.call.problem or wish.call.gated) and (self._agent, mistake(name)) in noticed
        )

    def _delegations(self) -> list[Wish]:
        edges = self._menu.edges
        moves = ((w, edges[w.call.target].move) for w in self._controls if w.call.target)
        return [wish for wish, move in moves if isinstance(move, Push)]


def _wish(asked: ToolCall, said: tuple[bool, ...] = (), **fields: Any) -> Wish:
    arguments = parse_object(asked.arguments)
    return Wish(asked, Call(id="", name=asked.name, arguments=arguments, **fields), said)


def _tools(menu: Menu) -> Iterator[Wish]:
    for name, tool in menu.tools.items():
        asked = written(name, sample(tool.spec.parameters) or {})
        if callable(tool.approval):
            yield from (_wish(asked, (gated,), gated=gated) for gated in (False, True))
        else:
            yield _wish(asked, gated=bool(tool.approval))


def _transfers(menu: Menu) -> Iterator[Wish]:
    for name, asked in transfer_calls(menu).items():
        gated = menu.edges[name].target.member.approval
        yield _wish(asked, kind="transfer", target=name, gated=gated)


def _actions(menu: Menu) -> Iterator[Wish]:
    for name, action in menu.actions.items():
        for value in action.choices or (ANSWER,):
            kind = "question" if action is ASK else "action"
            yield _wish(written(name, {action.argument: value}), kind=kind, value=value)


def _mistakes(team: Team, menu: Menu) -> Iterator[Wish]:
    """A refused call under each name that the team knows, and under one that it does not."""
    names = [INVENTED, TRANSFER_TOOL, ASK.name]
    for seat in team.seats.values():
        names += [*(seat.agent._tools if seat.agent else ()), *seat.actions]
        names += [edge.tool for edge in seat.edges.values() if edge.tool]
    for name in dict.fromkeys(names):
        asked = ToolCall(name, "{")
        yield Wish(asked, menu.read("", asked)[0])
