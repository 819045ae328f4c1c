"""Generated teams: a plain description, and the real team built from it."""

from dataclasses import dataclass, field
from itertools import count

from hypothesis import strategies as st
from pydantic import BaseModel

import batonpass as bp
import batonpass_patterns as patterns

LED = ("Router", "Supervisor", "Handoff")
WORKFLOWS = ("Sequential", "Parallel", "Loop", "RoundRobin")
NAMES = ("a{}", "Tax Desk {}", "退款{}")
POLICIES = (
    None,
    None,
    None,
    "shared",
    "tools",
    "isolated",
    "window",
    "summary",
    "packet",
    "filter",
)


class Verdict(BaseModel):
    verdict: str


@dataclass
class Node:
    kind: str
    name: str
    members: list = field(default_factory=list)
    options: dict = field(default_factory=dict)
    gated: bool = False
    conditional: bool = False

    def member(self, name):
        return next(member for member in self.members if member.name == name)

    def walk(self):
        yield self
        for member in self.members:
            yield from member.walk()


@st.composite
def teams(draw, depth=3):
    numbers, agents = count(), []

    def chance(one_in):
        return draw(st.integers(1, one_in)) == one_in

    def agent(taken):
        spare = [known for known in agents if known.name not in taken]
        if spare and chance(10):
            again = draw(st.sampled_from(spare))
            return Node("Agent", again.name, options=again.options)
        number = next(numbers)
        options = {
            "number": number,
            "policy": draw(st.sampled_from(POLICIES)),
            "window": draw(st.integers(1, 6)),
            "asks_user": chance(4),
            "output": chance(10),
            "budget": chance(8),
        }
        agents.append(Node("Agent", NAMES[number % 3].format(number), options=options))
        return Node("Agent", agents[-1].name, options=options)

    def node(depth, taken, nest):
        if depth == 0 or not nest:
            return agent(taken)
        kind = draw(st.sampled_from(LED + LED + WORKFLOWS))
        made = Node(kind, f"p{next(numbers)}")
        for index in range(draw(st.integers(2, 3))):
            names = {member.name for member in made.members}
            made.members.append(node(depth - 1, names, chance(6 if index == 0 else 2)))
        if kind in LED and chance(4):
            made.members.append(Node("Human", "operator"))
        names = [member.name for member in made.members]
        made.options = draw(_options(kind, names))
        for member in made.members[1:] if kind in LED else ():
            if member.name != made.options.get("fallback"):
                member.gated, member.conditional = chance(8), chance(8)
        return made

    return node(depth, set(), not chance(20))


def _options(kind, names):
    some = st.none() | st.sampled_from(names)
    others = {
        n: st.lists(st.sampled_from([m for m in names if m != n]), unique=True) for n in names
    }
    until = st.sampled_from([None, lambda outcome: outcome.text.endswith(("0", "5"))])
    return st.fixed_dictionaries(
        {
            "Router": {"fallback": st.none() | st.sampled_from(names[1:])},
            "Supervisor": {
                "mode": st.sampled_from(["transfer", "tool"]),
                "forward": st.sampled_from(["never", "choice", "always"]),
                "concurrency": st.sampled_from([8, 2, 1]),
            },
            "Handoff": {"edges": st.none() | st.fixed_dictionaries({}, optional=others)},
            "Loop": {
                "max_rounds": st.integers(1, 3),
                "until": until,
                "exit_by": some,
                "reply_from": some,
            },
            "RoundRobin": {"rounds": st.integers(1, 2), "until": until},
        }.get(kind, {})
    )


def build(root, make_tools, enabled):
    """`make_tools(node)` gives an agent's tools, and `enabled(ctx)` serves conditional members."""
    agents = {}

    def make(node):
        if node.kind == "Human":
            return bp.Human(node.name)
        if node.kind == "Agent":
            if node.name not in agents:
                agents[node.name] = _agent(node, make_tools(node))
            return agents[node.name]
        members = [
            bp.Member(make(m), approval=m.gated, enabled=enabled if m.conditional else None)
            for m in node.members
        ]
        arguments = (members[0], members[1:]) if node.kind in LED else (members,)
        return getattr(patterns, node.kind)(*arguments, name=node.name, **node.options)

    return make(root)


def _agent(node, tools):
    options = node.options
    context = {
        None: None,
        "shared": bp.Shared(),
        "tools": bp.Shared(tools=True),
        "isolated": bp.Isolated(),
        "window": bp.Window(options["window"]),
        "summary": bp.Summary(after=4, keep=1, instructions="SUMMARISE"),
        "packet": bp.Packet(),
        "filter": lambda event: event.seq % 3 != 0,
    }[options["policy"]]
    return bp.Agent(
        node.name,
        instructions=f"You are {node.name}." if options["number"] % 2 else "",
        tools=tools,
        context=context,
        asks_user=options["asks_user"],
        output=Verdict if options["output"] else None,
        budget=bp.Budget(tokens=30) if options["budget"] else None,
    )
