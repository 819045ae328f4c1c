"""What one pass of the search may leave out, given what is known of the rules and patterns.

A plan rests on the states and events seen so far, so passes are repeated until a whole pass
leaves the plan as it was. A conversation that the plan does not fit would have to reach some new
state or event first, by steps that the plan does fit; the pass would have seen that.

**Plain passes.** The built-in rules count starts, note successes and forbid fixed transfers and
replies. Where control can go never depends on their states, and a success only ever allows more.
So any conversation that breaks one can be rearranged, with the same starts, into one in which

- a reply makes one call, and a tool finishes before anything else happens (a success that came
  after the violation becomes a failure);
- the delegations of one reply come one after another, since a lead can always delegate again;
- a cancellation stands for a crash or a limit, a failure for an unknown outcome, a rejection for
  an expiry, a stopped model call for `steps_per_visit`, and nothing for a mistaken call.

Two things defeat this, and bring back replies of several calls: a pattern that acts on what came
back together, and an approval in a parallel branch, which holds the branch open over a pause.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from batonpass.core.log.events import Event
from batonpass.core.team.compiled import CompiledTeam
from batonpass.core.team.rules import Broken
from batonpass.testing.proof.rule_probe import RuleProbe

# What the calls of a reply can cause before the model is asked again.
OF_CALLS = (
    *("tool_started", "tool_finished", "approval_requested", "approval_decided"),
    *("transfer_refused", "returned"),
)


@dataclass(frozen=True)
class Plan:
    """`calls` bounds a reply. `noticed` holds what some rule reacts to, as `(agent, mark)`.

    An `exact` pass keeps the real limits. It proves nothing, and hunts for what can be replayed.
    """

    plain: bool
    joins: bool
    calls: int
    noticed: frozenset[tuple[str, str]]
    exact: bool = False


def plan_for(
    team: CompiledTeam, probes: Sequence[RuleProbe], plain: bool, joins: bool, least: int | None
) -> Plan:
    calls = least or 2
    noticed: set[tuple[str, str]] = set()
    for probe in probes:
        if probe.built_in:
            for agent in team.agents.values():
                noticed.update(
                    (agent.name, t) for t in probe.original.tools if t in team.tools_of(agent.name)
                )
        if not plain:
            reactions = list(probe.reactions())
            noticed.update((event.agent, _mark(event)) for event, _, _ in reactions)
            calls = calls if probe.built_in else max(calls, _states_in_a_reply(reactions))
    return Plan(plain, joins, calls, frozenset(noticed))


def mistake(tool: str) -> str:
    return f"refused {tool}"


def _mark(event: Event) -> str:
    """The tool that the event is about. No tool's name has a space, so other marks do."""
    if event.type == "tool_finished" and event.status == "refused" and not event.rule:
        return mistake(event.tool)
    if event.type == "returned" or (event.type == "transferred" and event.kind == "delegation"):
        return "a delegation"
    return getattr(event, "tool", "an event")


def _states_in_a_reply(reactions: list[tuple[Event, Any, Any]]) -> int:
    """The most states that one reply's calls can take a rule through.

    Passing n states and then breaking the rule takes n calls; a longer reply repeats a state.
    """
    groups: dict[Any, set[Any]] = {}
    for event, before, after in reactions:
        caused = event.type in OF_CALLS or _mark(event) == "a delegation"
        if caused and not isinstance(after, Broken):
            joined = groups.get(before, {before}) | groups.get(after, {after})
            groups.update(dict.fromkeys(joined, joined))
    return max(map(len, groups.values()), default=1)
