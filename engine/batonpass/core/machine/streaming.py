"""When an agent's text may reach the user before the reply is whole."""

from collections.abc import Sequence

from batonpass.core.compiled.team import CompiledTeam
from batonpass.core.log import events as ev
from batonpass.core.machine.draft import Draft
from batonpass.core.machine.fold import fold, initial
from batonpass.core.machine.moves import visit_for
from batonpass.core.machine.state import Frame, State
from batonpass.core.team.agent import tools_of
from batonpass.core.team.pattern import knows_who_speaks
from batonpass.core.team.rules import monitor_of


def speaks(team: CompiledTeam, state: State, frame: Frame) -> bool:
    """Whether an answer from `frame` is sure to be the reply, so that it can stream to the user."""
    seat = team.seats[frame.position.path]
    if frame.address.parent or (
        seat.agent and (seat.agent.output is not None or seat.agent.output_to)
    ):
        return False
    if "replied" in team.rules.types and _may_be_refused(team, state, frame):
        return False
    return all(
        knows_who_speaks(pattern) and pattern.speaks(visit_for(team, frame, level))
        for level, pattern in enumerate(seat.patterns)
    )


def _may_be_refused(team: CompiledTeam, state: State, frame: Frame) -> bool:
    hearing = (rule for rule in team.rules if rule.on is None or "replied" in rule.on)
    if any(monitor_of(rule).reads_words for rule in hearing):
        return True
    draft = Draft(team, state, state.at)
    return bool(draft.objection(ev.Replied(**draft.head(frame), text="", author=frame.agent)))


def prefaces_in(team: CompiledTeam, log: Sequence[ev.Event]) -> set[int]:
    """The `seq` of each model's reply whose words beside a call were streamed to the user."""
    state, found = initial(team), set()
    for event in log:
        if event.type == "model_replied" and event.calls and event.text.strip():
            frame = state.frames[event.frame]
            if team.still_has(frame.agent, frame.position) and speaks(team, state, frame):
                found.add(event.seq)
        fold(state, event, team.rules)
    return found


def plain_speakers(team: CompiledTeam) -> frozenset[str]:
    """The agents that can make no call, so that their words are always their answer."""
    unsure = {name for name, agent in team.agents.items() if tools_of(agent) or agent.asks_user}
    for seat in team.seats.values():
        if seat.edges or seat.actions:
            unsure.add(seat.name)
    return frozenset(team.agents.keys() - unsure)
