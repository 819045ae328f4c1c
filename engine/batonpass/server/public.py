"""What a chat client is told. Each field is named here, so nothing new reaches it by default."""

from typing import Any

from batonpass.core.log.events import Event, TurnStatus
from batonpass.runtime.result import Result

NOTICES: dict[TurnStatus, str] = {
    "paused": "This is waiting for a person's approval. A new message before then withdraws it.",
    "with_human": "A person has this conversation and will answer you here.",
    "stopped": "Sorry, this could not be finished. Please try again, or put it another way.",
    "cancelled": "This was cancelled before it was finished. Please try again.",
    "failed": "Sorry, something went wrong on our side. Please try again.",
}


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
