"""What is left of a transcript's entries once the user takes back a message: deeds, not words."""

from collections.abc import Sequence
from dataclasses import replace

from batonpass.core.log import events as ev
from batonpass.core.log.sight import Audience
from batonpass.views import wording
from batonpass.views.entries import Entry


def without_words(entries: Sequence[Entry], turn: int) -> list[Entry]:
    """`entries` without what was said from `turn` on. Calls, results and a person's reply stay."""
    events = [entry.events[0] for entry in entries]
    answers = {(e.author, e.text) for e in events if e.type == "returned"}
    return [_deeds_of(entry, answers, turn) for entry in entries]


def _deeds_of(entry: Entry, answers: set[tuple[str, str]], turn: int) -> Entry:
    """A delegation is a call, so its task and its answer stay, on both sides."""
    match entry.events[0]:
        case ev.ModelReplied() if entry.batch:
            return _calls_of(entry, turn)
        case ev.HumanReplied() | ev.JobEnded() | ev.Returned() | ev.Transferred(kind="delegation"):
            return entry
        case ev.ModelReplied(agent=agent, text=text) if entry.info.room.callers:
            if (agent, text) in answers:
                return entry
    return _emptied(entry)


def _emptied(entry: Entry) -> Entry:
    return Entry(entry.events, entry.info, Audience(entry.info.room))


def _calls_of(entry: Entry, turn: int) -> Entry:
    """A handover, a question and an action hold only words, and leave with them."""
    batch = entry.batch
    assert batch
    delegated = {event.call for event in batch.events if event.type == "returned"}
    calls = tuple(c for c in batch.reply.calls if c.kind == "tool" or c.id in delegated)
    if not calls:
        return _emptied(entry)
    # A delegation may have begun before the turn, if its member asked the user a question.
    text = batch.reply.text if batch.reply.turn < turn else ""
    # A provider's own state holds the words too.
    reply = batch.reply.model_copy(update={"text": text, "native": None, "calls": calls})
    own = wording.TAKEN_BACK + wording.batch(reply, batch.results, batch.attachments, batch.failed)
    return replace(entry, _own=own, others=())
