"""What a listing says of a conversation, worked out from the events of one append."""

from collections.abc import Sequence
from typing import NamedTuple

from batonpass.core.log.events import Event

TITLE_LENGTH = 80


class Summary(NamedTuple):
    status: str
    """How the last turn ended, or "running" while it is open, whether or not it has crashed."""
    owner: str | None
    """None if these events leave the owner as it was."""
    title: str | None
    """The start of the first user message with any words. A conversation keeps its first title."""
    approval_expires: float | None
    """When the first of the approvals that the last turn left pending expires."""


def summarise(events: Sequence[Event]) -> Summary:
    """The summary after `events`, which are a whole log or any later part of one."""
    owner = events[0].agent if events[0].seq == 1 else None
    title = None
    for event in events:
        if event.type == "user_message":
            title = title or _title(event.text)
        elif event.type == "turn_ended":
            owner = event.owner
        elif event.type == "transferred" and (
            event.position is None or event.kind in ("give_back", "reset")
        ):
            owner = event.target
    last = events[-1]
    if last.type != "turn_ended":
        return Summary("running", owner, title, None)
    times = [approval.expires for approval in last.approvals if approval.expires is not None]
    return Summary(last.status, owner, title, min(times, default=None))


def _title(text: str) -> str | None:
    # PostgreSQL cannot hold a NUL in a text column.
    words = text.replace("\0", " ").split(maxsplit=TITLE_LENGTH)[:TITLE_LENGTH]
    return " ".join(words)[:TITLE_LENGTH] or None
