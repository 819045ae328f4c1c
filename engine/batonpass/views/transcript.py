"""The log as a list of entries, each of which an agent is shown whole or not at all.

An entry says who made it, how it reads to them and how it reads to others. A reply's calls
become an entry only once all have results, so no view can hold a call without its result.
"""

from __future__ import annotations

from dataclasses import dataclass, field

from batonpass.core import events as ev
from batonpass.core.finish import no_answer
from batonpass.core.messages import Message
from batonpass.views import wording


@dataclass(slots=True, eq=False)
class Place:
    """What a view needs to know of a frame."""

    opener: ev.UserMessage | ev.Resumed | ev.Transferred | None
    start: int  # index of the first entry made after it opened
    user: Entry | None  # the user's message at that time
    caller: Place | None = None
    callers: tuple[str, ...] = ()  # they get the outcome as a result, and nothing else
    scope: ev.Transferred | None = None  # the isolated call that it lies in
    lanes: tuple[int, ...] = ()  # the parallel branches that it lies in


@dataclass(slots=True, eq=False)
class Entry:
    events: tuple[ev.Event, ...]
    place: Place
    agent: str | None = None
    own: tuple[Message, ...] = ()
    others: tuple[Message, ...] = ()
    hidden: tuple[str, ...] = ()
    public: bool = False  # the user wrote it or was sent it

    @property
    def seq(self) -> int:
        return self.events[-1].seq

    @property
    def from_user(self) -> bool:
        return self.events[0].type == "user_message"


@dataclass(slots=True)
class _Batch:
    reply: ev.ModelReplied
    events: list[ev.Event]
    results: dict[str, str] = field(default_factory=dict)


class Transcript:
    def __init__(self) -> None:
        self.entries: list[Entry] = []
        self.places: dict[int, Place] = {}
        self.received: dict[str, Place] = {}  # each agent's latest visit that a transfer opened
        self.summaries: dict[str, ev.Summarised] = {}
        self.user: Entry | None = None
        self._batches: dict[str, _Batch] = {}  # by the id of each open call
        self._nowhere = Place(None, 0, None)

    def add(self, event: ev.Event) -> None:
        place = self.places.get(event.frame, self._nowhere)
        match event.type:
            case "model_replied" if event.calls:
                batch = _Batch(event, [event])
                self._batches.update((call.id, batch) for call in event.calls)
            case "model_replied" if event.text.strip():
                own = (Message("assistant", event.text, native=event.native),)
                self.entries.append(Entry((event,), place, event.agent, own))
            case "tool_finished" if event.transfer:
                self._batches[event.call].events.append(event)
            case "tool_finished":
                self._result(event, event.call, event.result)
            case "transferred":
                self._transferred(event, place)
            case "returned":
                self._returned(event, place)
            case "user_message":
                if event.position:
                    self.places[event.seq] = place = Place(event, len(self.entries) + 1, None)
                message = Message("user", event.text, attachments=event.attachments)
                self.user = Entry((event,), place, others=(message,), public=True)
                place.user = place.user or self.user
                self.entries.append(self.user)
            case "resumed" if event.position:
                self.places[event.seq] = Place(event, len(self.entries), self.user)
            case "replied":
                self._replied(event, place)
            case "human_replied":
                said = wording.words(f"{event.agent}, a person, said to the user", event.text)
                self.entries.append(Entry((event,), place, others=said, public=True))
            case "retried":
                self.entries.append(Entry((event,), place, event.agent, wording.note(event.note)))
            case "transfer_refused":
                self._result(event, event.call, f"No transfer to {event.target}. {event.reason}")
            case "acted":
                self._result(event, event.call, "Done.")
            case "summarised":
                self.summaries[event.agent] = event
            case "turn_ended" if event.position:
                self.places.clear()

    def _transferred(self, event: ev.Transferred, source: Place) -> None:
        returns = event.kind in ("delegation", "branch")
        if not returns:
            self._result(event, event.call, f"Transferred to {event.target}.")
        if event.answer:
            said = wording.words(f"{event.source} answered", event.answer)
            hidden = (event.source, *source.callers)
            self.entries.append(Entry((event,), source, others=said, hidden=hidden))
        if not event.position or not event.frame:
            return
        self.places[event.seq] = self.received[event.target] = place = Place(
            event,
            len(self.entries) + 1,
            self.user,
            source if returns else source.caller,
            (*source.callers, event.source) if event.kind == "delegation" else source.callers,
            event if event.isolated else source.scope,
            (*source.lanes, event.seq) if event.parallel else source.lanes,
        )
        receiver = None if event.position.branches else event.target
        self.entries.append(Entry((event,), place, receiver, wording.arrival(event, event.task)))

    def _returned(self, event: ev.Returned, place: Place) -> None:
        if not event.call or not place.caller:
            return  # A branch's answer is its pattern's to hand on.
        self._result(
            event, event.call, event.text if event.ok else no_answer(event.status, event.text)
        )
        if event.ok:
            said = wording.words(f"{event.source} answered {event.target}", event.text)
            hidden = (event.source, event.author, *place.callers)
            self.entries.append(Entry((event,), place.caller, others=said, hidden=hidden))

    def _replied(self, event: ev.Replied, place: Place) -> None:
        self._result(event, event.call, "The question was sent to the user.")
        own: tuple[Message, ...] = ()
        if event.author != event.agent:
            own = wording.note(f"The answer from {event.author} went to the user word for word.")
        said = wording.words(f"{event.agent} said to the user", event.text)
        self.entries.append(Entry((event,), place, event.agent, own, said, public=True))

    def _result(self, event: ev.Event, call: str | None, text: str) -> None:
        if call is None:
            return
        batch = self._batches.pop(call)
        batch.results[call] = text
        batch.events.append(event)
        reply = batch.reply
        if len(batch.results) == len(reply.calls):
            place = self.places[reply.frame]
            own = wording.batch(reply, batch.results)
            said = wording.words(f"{reply.agent} said", reply.text) if reply.text else ()
            entry = Entry(tuple(batch.events), place, reply.agent, own, said, place.callers)
            self.entries.append(entry)
