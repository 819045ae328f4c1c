"""What a chat client is told. Each field is named here, so nothing new reaches it by default."""

from typing import Any

from batonpass.core.log.events import Event, TurnStatus
from batonpass.core.team.compiled import CompiledTeam
from batonpass.core.team.pattern import Pattern
from batonpass.runtime.result import Result

NOTICES: dict[TurnStatus, str] = {
    "paused": "This is waiting for a person's approval. A new message before then withdraws it.",
    "with_human": "A person has this conversation and will answer you here.",
    "stopped": "Sorry, this could not be finished. Please try again, or put it another way.",
    "cancelled": "This was cancelled before it was finished. Please try again.",
    "failed": "Sorry, something went wrong on our side. Please try again.",
}


def plain_speakers(team: CompiledTeam) -> frozenset[str]:
    """The agents whose text may stream. Another's may be a preface to a call, or be set aside."""
    unsure = {name for name, agent in team.agents.items() if agent._tools or agent.asks_user}
    for seat in team.seats.values():
        if seat.edges or seat.actions or not all(map(_knows_who_speaks, seat.patterns)):
            unsure.add(seat.name)
    return frozenset(team.agents.keys() - unsure)


def _knows_who_speaks(pattern: Pattern) -> bool:
    """An inherited `speaks` knows nothing of a newer `finished`, and would let a draft out."""
    defined = (vars(kind).keys() & {"finished", "speaks"} for kind in type(pattern).__mro__)
    return "speaks" in next(filter(None, defined))


def public_event(event: Event, speakers: frozenset[str]) -> dict[str, Any] | None:
    match event.type:
        case "user_message" | "replied" | "human_replied":
            return {"type": event.type, "text": event.text}
        case "text_delta" if event.to_user and event.agent in speakers:
            return {"type": event.type, "text": event.text}
        case "turn_ended":
            return {"type": event.type, "status": event.status}
    return None


def public_result(result: Result) -> dict[str, Any]:
    return {
        "conversation": result.conversation,
        "status": result.status,
        "reply": result.reply,
        "notice": NOTICES.get(result.status) if result.reply is None else None,
    }
