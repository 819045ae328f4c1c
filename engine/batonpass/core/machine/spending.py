"""When a limit, a budget or a cycle keeps a frame from going on."""

from batonpass.core.log import events as ev
from batonpass.core.machine.state import Frame, State
from batonpass.core.team.compiled import CompiledTeam
from batonpass.core.team.limits import overspent

IDLE_CALLS = 7
REPEATS = 4


def turn_overspent(team: CompiledTeam, state: State) -> str | None:
    spent = overspent(team.limits, state.clock - state.began, state.tokens, state.cost)
    return spent and reached(spent)


def visit_overspent(team: CompiledTeam, state: State, frame: Frame) -> tuple[Frame, str] | None:
    """The outermost visit around `frame` that has used up its budget, and the reason."""
    for visit in reversed(state.lineage(frame)):
        agent = team.seats[visit.position.path].agent
        if agent and agent.budget:
            spent = overspent(agent.budget, state.clock - visit.began, visit.tokens, visit.cost)
            if spent:
                return visit, f"{visit.agent} used up its budget ({spent})"
    return None


def seconds_left(team: CompiledTeam, state: State, frame: Frame) -> float | None:
    """How long an effect in `frame` may take before the turn or a visit is out of time."""
    ends = [] if team.limits.seconds is None else [state.began + team.limits.seconds]
    for visit in state.lineage(frame) if team.budgeted else ():
        agent = team.seats[visit.position.path].agent
        if agent and agent.budget and agent.budget.seconds is not None:
            ends.append(visit.began + agent.budget.seconds)
    return min(ends) - state.clock if ends else None


def transfer_barred(
    team: CompiledTeam, state: State, frame: Frame, event: ev.Transferred
) -> str | None:
    """Why the turn must stop instead of making this transfer: a cycle or too many visits."""
    if state.idle >= IDLE_CALLS and event.call:
        edge = (event.source, event.target)
        if event.kind != "delegation" and edge in frame.handoffs:
            ring = frame.handoffs[len(frame.handoffs) - 1 - frame.handoffs[::-1].index(edge) :]
            return f"cycle: {' → '.join(source for source, _ in ring)} → {event.source}"
        same = (event.target, event.task, event.packet) == frame.delegation
        if event.kind == "delegation" and same and frame.repeats + 1 >= REPEATS:
            return f"cycle: {event.source} → {event.target} → {event.source}, with the same task"
    most = team.limits.visits_per_agent
    if most is not None and state.visits.count(event.target) >= most:
        return f"{reached(f'visits_per_agent={most}')} for {event.target}"
    return None


def reached(limit: str) -> str:
    return f"the limit {limit} was reached"
